import pytest

import kpipe


@pytest.fixture
def numbers(kafka):
    """A stream of `count` numbers over ten keys."""

    def make(count=20, partitions=1, values=None):
        topic = kafka.topic(partitions)
        kafka.produce(topic, values or range(count), key=lambda n: f"k{(n or 0) % 10}")
        return kpipe.json(topic, kafka.config())

    return make
