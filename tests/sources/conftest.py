import pytest

from tests.formats.conftest import real_registry, shop, stand_in

__all__ = ["real_registry", "shop", "stand_in"]


@pytest.fixture
def topic_of(kafka):
    """Makes a topic that holds these values."""

    def make(values, **options):
        topic = kafka.topic()
        kafka.produce(topic, values, **options)
        return topic

    return make
