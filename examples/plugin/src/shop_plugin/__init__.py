"""What kpipe finds through the entry point. Each hook returns factories by name."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
from shop_plugin.records import CsvFormat, JsonLinesSink, mask
from shop_plugin.store import SqliteStore

Factories = Mapping[str, Callable[..., Any]]


@kpipe.hookimpl
def kpipe_operators() -> Factories:
    return {"mask": mask}


@kpipe.hookimpl
def kpipe_formats() -> Factories:
    return {"csv": CsvFormat}


@kpipe.hookimpl
def kpipe_sinks() -> Factories:
    return {"jsonl": JsonLinesSink}


@kpipe.hookimpl
def kpipe_offset_stores() -> Factories:
    return {"sqlite": SqliteStore}
