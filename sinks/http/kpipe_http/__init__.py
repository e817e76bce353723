"""Sends records to an endpoint: `to_custom("http", url=...)` or `to_batch("http", url=...)`."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import kpipe

if TYPE_CHECKING:
    from kpipe_http.responses import HttpError
    from kpipe_http.sink import HttpSink

__all__ = ["HttpError", "HttpSink"]


class _Factory:
    """Stands for `HttpSink`, signature included, without importing httpx."""

    @property
    def __wrapped__(self) -> Any:
        return __getattr__("HttpSink")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__wrapped__(*arguments, **options)


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"http": _Factory()}


def __getattr__(name: str) -> Any:
    if name in __all__:  # httpx is slow to import
        return getattr(import_module(f"{__name__}.sink"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
