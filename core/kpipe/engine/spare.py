"""Finds out that a KIP-848 member has joined. The client tells only one that gets a partition."""

from math import inf
from typing import Any

# Partitions can come two heartbeats after the join, and Kafka's default interval is 5 s.
_PATIENCE_SECONDS = 10.0


class SpareWatch:
    """Make it before the consumer subscribes."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._before_joining = consumer.consumer_group_metadata()  # which holds its epoch
        self._spare_at = inf

    def is_spare(self, now: float) -> bool:
        """For a consumer with no partition: whether it has been a member for a while."""
        if (
            self._spare_at == inf
            and self._consumer.consumer_group_metadata() != self._before_joining
        ):
            self._spare_at = now + _PATIENCE_SECONDS
        return now >= self._spare_at
