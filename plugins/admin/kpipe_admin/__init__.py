"""Watches and steers running pipelines: `with_admin`, `kpipe admin`, `kpipe top` and a dashboard.

Every pipeline imports this module, so it imports the rest only when that is asked for.
"""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
from kpipe.arguments import Duration
lazy from kpipe_admin.agent import Admin
lazy from kpipe_admin.api import create_app
lazy from kpipe_admin.asks import Refused, Target
lazy from kpipe_admin.commands import admin, top
lazy from kpipe_admin.fleet import Fleet
lazy from kpipe_admin.scaling import LagThrottle, WorkerBalancer

__all__ = ["Fleet", "Refused", "Target", "create_app"]


def _admin(topic: str | None = None, secret: str | None = None, interval: Duration = 5) -> object:
    return Admin(topic, secret, interval)


def _worker_balancer(total: int, minimum: int, maximum: int) -> object:
    return WorkerBalancer(total, minimum, maximum)


def _lag_throttle(group: str, above: int, delay: float) -> object:
    return LagThrottle(group, above, delay)


@kpipe.hookimpl
def kpipe_instruments() -> Mapping[str, Callable[..., object]]:
    return {"admin": _admin, "worker-balancer": _worker_balancer, "lag-throttle": _lag_throttle}


@kpipe.hookimpl
def kpipe_commands() -> Mapping[str, Callable[[], Any]]:
    return {
        "admin": lambda: admin,
        "top": lambda: top,
    }
