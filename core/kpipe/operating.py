"""The `with_*` methods for watching and steering a pipeline."""

from collections.abc import Callable
from typing import Any, Self

from kpipe.arguments import Duration, positive_count, seconds
from kpipe.errors import ConfigError
from kpipe.functions import check_function
from kpipe.instruments import Instrument, Tracer
from kpipe.plugins import resolve
from kpipe.settings import Settable
from kpipe.status import Metrics


class OperatingOptions(Settable):
    def with_metrics(self, instrument: str | Instrument = "otel", **options: Any) -> Self:
        """Adds an instrument: a plugin's name with its options, or an object."""
        built = resolve("instruments", instrument, **options)
        if hasattr(built, "get_meter") and not hasattr(built, "watch"):
            raise ConfigError("Give a provider by name: with_metrics(meter_provider=provider).")
        if not hasattr(built, "watch"):
            raise ConfigError(f"An instrument has a method watch, and {built!r} has not.")
        return self._set(instruments=(built,))

    def with_tracer(self, tracer: str | Tracer = "otel", **options: Any) -> Self:
        """Runs each record in a span, and passes its context on to Kafka output."""
        built = resolve("instruments", tracer, **options)
        if hasattr(built, "get_tracer") and not hasattr(built, "trace"):
            raise ConfigError("Give a provider by name: with_tracer(tracer_provider=provider).")
        if not (hasattr(built, "trace") and hasattr(built, "batch")):
            raise ConfigError(f"A tracer has methods trace and batch, and {built!r} has not.")
        return self._set(tracer=built)

    def with_metrics_reporter(
        self, fn: Callable[[Metrics], object] | None = None, *, interval: Duration = 30
    ) -> Self:
        """Hands `fn` the metrics every `interval`, and at the end. With no `fn` they are logged."""
        if fn is not None:
            check_function("with_metrics_reporter", fn)
        return self._set(reporters=((fn, seconds("The reporter's interval", interval)),))

    def with_health_server(self, port: int = 8080, *, host: str = "127.0.0.1") -> Self:
        """Serves /health, /ready, /status and /metrics while the pipeline runs."""
        return self.with_metrics("health", port=port, host=host)

    def with_admin(self, *, topic: str | None = None, **options: Any) -> Self:
        """Publishes this instance's state on the admin topic, and obeys signed commands from it."""
        return self.with_metrics("admin", topic=topic, **options)

    def with_worker_balancer(self, *, total: int, minimum: int, maximum: int) -> Self:
        """Keeps the concurrency at this instance's share of the group's lag, times `total`."""
        return self.with_metrics("worker-balancer", total=total, minimum=minimum, maximum=maximum)

    def with_lag_throttle(self, group: str, *, above: int, delay: Duration) -> Self:
        """Rests for `delay` after each polled batch, while `group` lags by more than `above`."""
        positive_count("with_lag_throttle's above", above, zero=True)
        rest = seconds("with_lag_throttle's delay", delay)
        return self.with_metrics("lag-throttle", group=group, above=above, delay=rest)
