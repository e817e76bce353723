"""The fixtures that installing kpipe gives to pytest."""

from collections.abc import Iterator

import pytest

from kpipe import testing


# pytest reads every name and annotation here, which would load a lazy import of `Broker`.
@pytest.fixture
def kpipe_broker() -> "Iterator[testing.Broker]":  # noqa: UP037
    """An empty embedded Kafka broker for this test: a `kpipe.testing.Broker`."""
    with testing.Broker() as broker:
        yield broker
