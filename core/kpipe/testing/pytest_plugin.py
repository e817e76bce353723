"""The fixtures that installing kpipe gives to pytest."""

from collections.abc import Iterator

import pytest

from kpipe import testing  # not its names: pytest reads every name here, which would load them


@pytest.fixture
def kpipe_broker() -> Iterator[testing.Broker]:
    """An empty embedded Kafka broker for this test: a `kpipe.testing.Broker`."""
    with testing.Broker() as broker:
        yield broker
