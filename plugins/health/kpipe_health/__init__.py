"""Probes, status and Prometheus metrics over HTTP."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_health.instrument import HealthServer


def _health(port: int = 8080, host: str = "127.0.0.1") -> object:
    return HealthServer(port, host)


@kpipe.hookimpl
def kpipe_instruments() -> Mapping[str, Callable[..., Any]]:
    return {"health": _health}
