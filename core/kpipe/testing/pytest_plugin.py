"""The fixtures that installing kpipe gives to pytest."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kpipe.testing.broker import Broker


@pytest.fixture
def kpipe_broker() -> Iterator["Broker"]:
    """An empty embedded Kafka broker for this test: a `kpipe.testing.Broker`."""
    from kpipe.testing.broker import Broker

    with Broker() as broker:
        yield broker
