"""How a source's bytes become keys and values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kpipe.errors import ConfigError
from kpipe.functions import check_function, trait
from kpipe.plugins import resolve
from kpipe.protocols import Format
from kpipe.steps import DECODE, Step


@dataclass(frozen=True)
class Reading:
    format: Format[Any]
    key_format: Format[Any] | None = None

    def key_steps(self) -> list[Step]:
        """What even a tombstone goes through."""
        return []

    def value_steps(self) -> list[Step]:
        nonblocking = bool(trait(self.format, "nonblocking"))
        return [Step(DECODE, self.format.decode, "decode", nonblocking=nonblocking)]

    def resources(self) -> list[object]:
        """Those of them that are context managers are entered for each run."""
        return [self.format]


def format_of(given: object) -> Format[Any]:
    """A plugin's name, a format, or a function that only decodes."""
    format = resolve("formats", given)
    if not hasattr(format, "decode"):
        check_function("format", format)
        return _DecodeOnly(format)
    if isinstance(format, type):
        raise ConfigError(f"format takes an object, not a class: write {format.__name__}().")
    return format  # type: ignore[no-any-return]


class _DecodeOnly:
    def __init__(self, decode: Callable[[bytes], Any]) -> None:
        self.decode = decode

    def encode(self, value: object) -> bytes:
        raise ConfigError("The source's format cannot encode. Give the sink a format of its own.")
