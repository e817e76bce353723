"""The application's global providers, or else ones made from the standard OTEL_* variables."""

import logging
import os
import threading
import uuid
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from kpipe import ConfigError

log = logging.getLogger("kpipe")

_FLUSH_SECONDS = 2.0
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_lock = threading.Lock()


def meter_provider() -> metrics.MeterProvider:
    with _lock:
        # The API exports no name for the class that stands in until a provider is set.
        if type(metrics.get_meter_provider()).__name__ == "_ProxyMeterProvider":
            readers = [
                one if isinstance(one, MetricReader) else PeriodicExportingMetricReader(one)
                for one in _exporters("metrics")
            ]
            resource = _resource(os.getpid())
            metrics.set_meter_provider(MeterProvider(readers, resource, shutdown_on_exit=False))
        return metrics.get_meter_provider()


def tracer_provider() -> trace.TracerProvider:
    with _lock:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            made = TracerProvider(resource=_resource(os.getpid()), shutdown_on_exit=False)
            for exporter in _exporters("traces"):
                made.add_span_processor(BatchSpanProcessor(exporter))
            trace.set_tracer_provider(made)
        return trace.get_tracer_provider()


def flush(provider: object) -> None:
    """An exporter's retries ignore the flush's timeout, and must not hold up a stop."""
    if force_flush := getattr(provider, "force_flush", None):
        flushing = threading.Thread(target=force_flush, name="kpipe-otel-flush", daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("OpenTelemetry's last export did not end within %g s.", _FLUSH_SECONDS)


@cache
def _resource(pid: int) -> Resource:
    """Each process needs its own id, or the series of two workers would overwrite each other."""
    named = SERVICE_INSTANCE_ID in OTELResourceDetector().detect().attributes
    return Resource.create({} if named else {SERVICE_INSTANCE_ID: str(uuid.uuid4())})


def _exporters(signal: str) -> list[Any]:
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    offered = entry_points(group=f"opentelemetry_{signal}_exporter")
    names = [name.strip().lower() for name in (os.environ.get(variable) or "otlp").split(",")]
    names = [_otlp(signal) if name == "otlp" else name for name in names if name != "none"]
    if missing := [name for name in names if name not in offered.names]:
        raise ConfigError(
            f"{variable} asks for the exporter {missing[0]!r}. Install its package, or choose "
            f"from: {', '.join(sorted({'otlp', 'none', *offered.names}))}."
        )
    return [offered[name].load()() for name in names]


def _otlp(signal: str) -> str:
    for variable in f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL":
        if protocol := os.environ.get(variable):
            if protocol not in _OTLP:
                raise ConfigError(f"{variable} is {' or '.join(_OTLP)}, not {protocol!r}.")
            return _OTLP[protocol]
    return _OTLP["http/protobuf"]
