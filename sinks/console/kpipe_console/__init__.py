"""The sink "console"."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_console.sink import ConsoleSink


def console_sink() -> kpipe.Sink[kpipe.Record[Any]]:
    """Prints each record as a line of JSON. Its `line(record)` gives the text without printing."""
    return ConsoleSink()


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"console": console_sink}
