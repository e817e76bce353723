"""Every metric that kpipe exports, whether it is scraped or sent by OpenTelemetry."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    unit: str
    description: str

    @property
    def prometheus_name(self) -> str:
        """What a collector makes of the name too, so that one dashboard serves both ways."""
        unit = "_seconds" if self.unit == "s" else ""
        return self.name.replace(".", "_") + unit + ("_total" if self.kind == "counter" else "")


DURATION = Metric(
    "kpipe.consumer.processing.duration", "histogram", "s", "How long an attempt at a record takes"
)

_COUNTERS = [
    ("consumer.messages.received", "{record}", "Records taken from Kafka"),
    ("consumer.messages.processed", "{record}", "Records that the sink has confirmed"),
    ("consumer.messages.errors", "{attempt}", "Attempts that failed, outages included"),
    ("consumer.messages.retries", "{attempt}", "Retries used"),
    ("consumer.processing.attempts", "{attempt}", "Attempts that were timed"),
    ("consumer.processing.time", "s", "Time inside attempts, over all workers"),
    ("consumer.backpressure.pauses", "{pause}", "Times that backpressure stopped intake"),
    ("consumer.backpressure.time", "s", "Time for which backpressure stopped intake"),
    ("consumer.circuit_breaker.trips", "{trip}", "Times that the circuit breaker opened"),
    ("consumer.circuit_breaker.state_changes", "{change}", "Changes of the breaker's state"),
    ("consumer.circuit_breaker.time_open", "s", "Time for which the breaker was open"),
    ("consumer.offset_gaps", "{gap}", "Times that the next record was gone from the log"),
    ("producer.messages.sent", "{record}", "Output records that the broker acknowledged"),
    ("producer.messages.failed", "{record}", "Writes of output records that were refused"),
    ("producer.dlq.sent", "{record}", "Dead letters that the broker acknowledged"),
    ("producer.dlq.failed", "{record}", "Writes of dead letters that were refused"),
    ("pipeline.passed", "{record}", "Records that settled in the sink"),
    ("pipeline.filtered", "{record}", "Records that settled by being filtered"),
    ("pipeline.failed", "{record}", "Records that settled by being dead-lettered or skipped"),
    ("schema_registry.cache.hits", "{lookup}", "Schema look-ups answered from memory"),
    ("schema_registry.cache.misses", "{lookup}", "Schema look-ups that went to the registry"),
]
_GAUGES = [
    ("consumer.messages.inflight", "{record}", "Records taken and not yet settled"),
    ("consumer.lag", "{record}", "A partition's records that are not settled, fetched or not"),
    ("consumer.oldest_unsettled.age", "s", "Age of the record that a partition's commit waits for"),
    ("consumer.paused", "{partition}", "Partitions that are paused, for each reason"),
    ("consumer.state", "{consumer}", "1 for the state that the consumer is in, else 0"),
    ("consumer.workers", "{worker}", "Workers that are awake"),
    ("consumer.concurrency", "{worker}", "The limit on workers"),
    ("consumer.circuit_breaker.open", "{breaker}", "1 while the breaker is open or half open"),
    ("schema_registry.cache.size", "{answer}", "Answers of the registry that are held"),
]

METRICS = {
    metric.name: metric
    for metric in (
        *(Metric(f"kpipe.{name}", "counter", unit, text) for name, unit, text in _COUNTERS),
        *(Metric(f"kpipe.{name}", "gauge", unit, text) for name, unit, text in _GAUGES),
        DURATION,
    )
}
