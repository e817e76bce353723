"""Blocks for a plugin's call that would have a pipeline come back later."""

from collections.abc import Callable
from typing import Any

from kpipe.errors import NotReady, Unavailable

PATIENCE_SECONDS = 30


def when_ready[T](call: Callable[..., T], *arguments: Any) -> T:
    while True:
        try:
            return call(*arguments)
        except NotReady as unready:
            try:
                unready.future.result(PATIENCE_SECONDS)
            except TimeoutError:
                raise Unavailable(f"There was no answer in {PATIENCE_SECONDS} s.") from None
