"""Watches and steers running pipelines: `with_admin`, `kpipe admin`, `kpipe top` and a dashboard.

Every pipeline imports this module, so it imports the rest only when that is asked for.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import kpipe
from kpipe.arguments import Duration

if TYPE_CHECKING:
    from kpipe_admin.api import create_app
    from kpipe_admin.asks import Refused, Target
    from kpipe_admin.fleet import Fleet

__all__ = ["Fleet", "Refused", "Target", "create_app"]


def _admin(topic: str | None = None, secret: str | None = None, interval: Duration = 5) -> object:
    from kpipe_admin.agent import Admin

    return Admin(topic, secret, interval)


def _worker_balancer(total: int, minimum: int, maximum: int) -> object:
    from kpipe_admin.scaling import WorkerBalancer

    return WorkerBalancer(total, minimum, maximum)


def _lag_throttle(group: str, above: int, delay: float) -> object:
    from kpipe_admin.scaling import LagThrottle

    return LagThrottle(group, above, delay)


@kpipe.hookimpl
def kpipe_instruments() -> Mapping[str, Callable[..., object]]:
    return {"admin": _admin, "worker-balancer": _worker_balancer, "lag-throttle": _lag_throttle}


@kpipe.hookimpl
def kpipe_commands() -> Mapping[str, Callable[[], Any]]:
    return {
        "admin": lambda: import_module("kpipe_admin.commands").admin,
        "top": lambda: import_module("kpipe_admin.commands").top,
    }


def __getattr__(name: str) -> Any:
    if name in __all__:
        module = {"create_app": "api", "Fleet": "fleet"}.get(name, "asks")
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
