"""OpenTelemetry metrics and tracing."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_otel.instrument import OpenTelemetry


def _otel(meter_provider: Any = None, tracer_provider: Any = None) -> object:
    return OpenTelemetry(meter_provider, tracer_provider)


@kpipe.hookimpl
def kpipe_instruments() -> Mapping[str, Callable[..., Any]]:
    return {"otel": _otel}
