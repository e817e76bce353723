"""Tools for testing pipelines and plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kpipe.testing.broker import Broker
    from kpipe.testing.outcome import Outcome
    from kpipe.testing.rehearsal import run, run_async
    from kpipe.testing.store_contract import OffsetStoreContract

__all__ = ["Broker", "OffsetStoreContract", "Outcome", "run", "run_async"]

_MODULES = {
    "Broker": "broker",
    "OffsetStoreContract": "store_contract",
    "Outcome": "outcome",
    "run": "rehearsal",
    "run_async": "rehearsal",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:  # pytest imports this package in every run, whether it is used or not
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
