"""The offset store "kafka"."""

from collections.abc import Callable, Mapping

import kpipe
lazy from kpipe_kafka_offsets.store import KafkaStore


def kafka_store(*, settled_ranges: bool = True) -> kpipe.OffsetStore:
    """Keeps positions as the consumer group's commits, and settled ranges in their metadata."""
    return KafkaStore(settled_ranges)


@kpipe.hookimpl
def kpipe_offset_stores() -> Mapping[str, Callable[..., kpipe.OffsetStore]]:
    return {"kafka": kafka_store}
