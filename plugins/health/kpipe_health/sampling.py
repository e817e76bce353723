"""Reads the catalog's metrics from a run, when somebody asks for them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from time import monotonic
from typing import get_args

from kpipe import Handle
from kpipe.producer import producers_of
from kpipe.schemas import SchemaResolver
from kpipe.status import Health, State

Labels = tuple[tuple[str, str], ...]
Samples = Mapping[tuple[str, Labels], float]
"""Values by the metric's name and the labels."""

BOUNDS = (1e-5, 1e-4, 5e-4, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
"""The upper ends of the duration's buckets, in seconds. One more bucket has no end."""

_DEAD_LETTER_WRITER = "the dead-letter writer"


class Sampler:
    """Make it before the run enters its sinks."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.labels: Labels = (("pipeline", handle.plan.name), ("group", handle.plan.group))
        self.counts = [0] * (len(BOUNDS) + 1)  # of attempts, by bucket
        self.sums = [0.0] * (len(BOUNDS) + 1)
        self._since = monotonic()

    def record_duration(self, seconds: float, records: int) -> None:
        # No lock: under the GIL, no thread runs between the two halves of these `+=`.
        bucket = bisect_left(BOUNDS, seconds)
        self.counts[bucket] += records
        self.sums[bucket] += seconds * records

    def samples(self, health: Health) -> Samples:
        totals = [(name, (), value) for name, value in self._totals().items()]
        return {
            (f"kpipe.{name}", self.labels + labels): value
            for name, labels, value in (*totals, *_of_health(health))
        }

    def _totals(self) -> dict[str, float]:
        now, plan = self.handle.metrics(), self.handle.plan
        producers = producers_of(plan.problems.report, self._since)
        writers = [producer for producer in producers if producer.name == _DEAD_LETTER_WRITER]
        sinks = [producer for producer in producers if producer not in writers]
        resources = {id(r): r for route in plan.routes for r in route.reading.resources()}
        caches = [r.cache_stats() for r in resources.values() if isinstance(r, SchemaResolver)]
        return {
            "consumer.messages.received": now.messages_received,
            "consumer.messages.processed": now.messages_processed,
            "consumer.messages.errors": now.processing_errors,
            "consumer.messages.retries": now.retries,
            "consumer.messages.inflight": now.in_flight,
            "consumer.processing.attempts": sum(self.counts),
            "consumer.processing.time": sum(self.sums),
            "consumer.backpressure.pauses": now.backpressure_pause_count,
            "consumer.backpressure.time": now.backpressure_time_ms / 1000,
            "consumer.circuit_breaker.trips": now.circuit_breaker_trips,
            "consumer.circuit_breaker.state_changes": now.circuit_breaker_state_changes,
            "consumer.circuit_breaker.time_open": now.circuit_breaker_time_open_ms / 1000,
            "consumer.circuit_breaker.open": int(now.circuit_breaker_state != "closed"),
            "consumer.offset_gaps": now.offset_gaps,
            "consumer.workers": now.workers,
            "consumer.concurrency": now.concurrency,
            "producer.messages.sent": sum(producer.sent for producer in sinks),
            "producer.messages.failed": sum(producer.failed for producer in sinks),
            "producer.dlq.sent": sum(producer.sent for producer in writers),
            "producer.dlq.failed": sum(producer.failed for producer in writers),
            "pipeline.passed": now.messages_processed,
            "pipeline.filtered": now.messages_filtered,
            "pipeline.failed": now.dead_lettered + now.messages_skipped,
            "schema_registry.cache.hits": sum(cache.hits for cache in caches),
            "schema_registry.cache.misses": sum(cache.misses for cache in caches),
            "schema_registry.cache.size": sum(cache.size for cache in caches),
        }


def _of_health(health: Health) -> Iterator[tuple[str, Labels, float]]:
    for state in get_args(State):
        yield "consumer.state", (("state", state),), int(state == health.state)
    paused = Counter(reason for one in health.partitions for reason in one.paused_by)
    for reason in {"user", "backpressure", "circuit breaker", *paused}:
        yield "consumer.paused", (("reason", reason),), paused[reason]
    for one in health.partitions:
        topic, number = one.partition
        place = ("topic", topic), ("partition", str(number))
        if one.lag is not None:
            yield "consumer.lag", place, one.lag
        yield "consumer.oldest_unsettled.age", place, one.oldest.age_seconds if one.oldest else 0.0


def added(parts: Iterable[Samples]) -> Samples:
    """Two runs may have the same labels, and a series must not appear twice."""
    total: dict[tuple[str, Labels], float] = {}
    for part in parts:
        for series, value in part.items():
            total[series] = total.get(series, 0) + value
    return total
