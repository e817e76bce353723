"""Hands a run's figures to OpenTelemetry when it exports, so that records pay nothing for it."""

import random
import threading
from functools import partial
from time import monotonic
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, Meter, MeterProvider, Observation

from kpipe import Handle
from kpipe_health.catalog import DURATION, METRICS
from kpipe_health.sampling import BOUNDS, Sampler, Samples, added
from kpipe_otel import providers

# The SDK takes a histogram's observations one at a time, at several microseconds each.
_OBSERVATIONS_A_SECOND = 1_000
_FEWEST_OBSERVATIONS = 5_000


class Watch:
    def __init__(self, handle: Handle, provider: MeterProvider | None) -> None:
        self.sampler = Sampler(handle)
        self.record_duration = self.sampler.record_duration
        self._given = provider
        self._passed_on = [(0, 0.0)] * len(self.sampler.counts)
        self._passed_at = monotonic()

    def __enter__(self) -> None:
        self._provider = self._given or providers.meter_provider()
        with _lock:
            if self._provider not in _bridges:
                _bridges[self._provider] = _Bridge(self._provider.get_meter("kpipe"))
            self._bridge = _bridges[self._provider]
        self._bridge.add(self)

    def __exit__(self, *_: object) -> None:
        self._bridge.retire(self)
        providers.flush(self._provider)

    def samples(self) -> Samples:
        return self.sampler.samples(self.sampler.handle.health())

    def pass_durations_on(self, histogram: Histogram) -> None:
        """Records each new attempt at the mean of its bucket, which keeps buckets, count and sum
        exact. Beyond the allowance, every bucket is thinned by the same factor."""
        totals, now = list(zip(self.sampler.counts, self.sampler.sums, strict=True)), monotonic()
        new = [(a - b, s - t) for (a, s), (b, t) in zip(totals, self._passed_on, strict=True)]
        allowance = max(_FEWEST_OBSERVATIONS, (now - self._passed_at) * _OBSERVATIONS_A_SECOND)
        self._passed_on, self._passed_at = totals, now
        share = allowance / max(allowance, sum(count for count, _ in new))
        labels = dict(self.sampler.labels)
        for count, seconds in new:
            for _ in range(int(count * share + random.random())):
                histogram.record(seconds / count, labels)


class _Bridge:
    """One for each provider, as a meter keeps only the first callbacks for a name, for good."""

    def __init__(self, meter: Meter) -> None:
        self._lock = threading.Lock()
        self._watches: list[Watch] = []
        self._retired: Samples = {}  # so that counters never fall when a pipeline runs again
        self._unread: dict[str, list[Observation]] = {}
        self._histogram = meter.create_histogram(
            DURATION.name,
            DURATION.unit,
            DURATION.description,
            explicit_bucket_boundaries_advisory=BOUNDS,
        )
        for name, kind, unit, description in METRICS.values():
            if kind == "counter":
                meter.create_observable_counter(
                    name, [partial(self._read, name)], unit, description
                )
            elif kind == "gauge":
                meter.create_observable_gauge(name, [partial(self._read, name)], unit, description)

    def add(self, watch: Watch) -> None:
        with self._lock:
            self._watches.append(watch)
            self._unread = {}

    def retire(self, watch: Watch) -> None:
        with self._lock:
            watch.pass_durations_on(self._histogram)
            counters = {k: v for k, v in watch.samples().items() if METRICS[k[0]].kind == "counter"}
            self._retired = added([self._retired, counters])
            self._watches.remove(watch)
            self._unread = {}

    def _read(self, name: str, options: CallbackOptions) -> list[Observation]:
        """One look at the runs serves all the callbacks of an export."""
        with self._lock:
            if name not in self._unread or monotonic() > self._fresh_until:
                self._look()
            return self._unread.pop(name)

    def _look(self) -> None:
        for watch in self._watches:
            watch.pass_durations_on(self._histogram)
        samples = added([self._retired, *(watch.samples() for watch in self._watches)])
        self._unread = {name: [] for name in METRICS}
        for (name, labels), value in samples.items():
            self._unread[name].append(Observation(value, dict(labels)))
        self._fresh_until: float = monotonic() + 0.1


_bridges: WeakKeyDictionary[MeterProvider, _Bridge] = WeakKeyDictionary()
_lock = threading.Lock()
