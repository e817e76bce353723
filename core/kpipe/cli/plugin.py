"""Offers the built-in commands. Every pipeline imports this module, so it imports none of them."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from kpipe.hookspecs import hookimpl

_COMMANDS = ("run", "demo", "broker", "plugins", "lag", "peek", "skip", "rewind", "dlq")


@hookimpl
def kpipe_commands() -> Mapping[str, Callable[[], Any]]:
    return {name: partial(_load, name) for name in _COMMANDS}


def _load(name: str) -> Any:
    return getattr(import_module("kpipe.cli.commands"), name)
