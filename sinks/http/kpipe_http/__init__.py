"""Sends records to an endpoint: `to_custom("http", url=...)` or `to_batch("http", url=...)`."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_http.responses import HttpError
lazy from kpipe_http.sink import HttpSink

__all__ = ["HttpError", "HttpSink"]


class _Factory:
    """Stands for `HttpSink`, signature included, without importing httpx."""

    @property
    def __wrapped__(self) -> Any:
        return HttpSink

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__wrapped__(*arguments, **options)


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"http": _Factory()}
