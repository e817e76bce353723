"""The object that `with_metrics` and `with_tracer` build."""

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from kpipe import ConfigError, Handle
from kpipe_otel.metrics import Watch
from kpipe_otel.tracing import Tracer


class OpenTelemetry(Tracer):
    """A provider that is not given is chosen when a run starts, which may be after a fork."""

    def __init__(
        self, meter_provider: MeterProvider | None, tracer_provider: TracerProvider | None
    ) -> None:
        for option, given, kind in (
            ("meter_provider", meter_provider, MeterProvider),
            ("tracer_provider", tracer_provider, TracerProvider),
        ):
            if given is not None and not isinstance(given, kind):
                raise ConfigError(f"{option} is a {kind.__name__}, not a {type(given).__name__}.")
        super().__init__(tracer_provider)
        self._meter_provider = meter_provider

    def watch(self, handle: Handle) -> Watch:
        return Watch(handle, self._meter_provider)
