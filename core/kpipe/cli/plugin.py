"""Offers the built-in commands. Every pipeline imports this module, so it imports none of them."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from kpipe.hookspecs import hookimpl

_COMMANDS = ("run", "demo", "broker", "plugins", "lag", "peek", "skip", "rewind", "dlq")
_TOPIC_COMMANDS = ("tail", "produce")


@hookimpl
def kpipe_commands() -> Mapping[str, Callable[[], Any]]:
    return {name: partial(_load, name) for name in (*_COMMANDS, *_TOPIC_COMMANDS)}


def _load(name: str) -> Any:
    module = "topic_commands" if name in _TOPIC_COMMANDS else "commands"
    return getattr(import_module(f"kpipe.cli.{module}"), name)
