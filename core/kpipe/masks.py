"""pydantic writes a secret as a mask. What is stored must not lose a value in that way."""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from kpipe.errors import Reject

_MASK = "**********"
_COLLECTIONS = list, tuple, set, frozenset, deque


def dump_unmasked(model: Any, mode: str, **options: Any) -> Any:
    """pydantic's `model_dump`, or a `Reject` if that would hold a mask."""
    written = model.model_dump(mode=mode, **options)
    if _may_hold_secrets(model.__class__):
        kept = written if mode == "python" else model.model_dump(warnings=False, **options)
        _refuse(_masked(kept, written, "$"))
    return written


def refuse_secrets(value: Any) -> None:
    """Raises a `Reject` that names the first secret in plain data or a dataclass, if any."""
    if "pydantic.types" in sys.modules:
        _refuse(_masked(value, value, "$"))


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


@lru_cache(maxsize=1024)
def _may_hold_secrets(cls: Any) -> bool:
    schema = repr(cls.__pydantic_core_schema__).lower()
    return any(word in schema for word in ("secret", "'any'", "'allow'"))


def _masked(kept: Any, written: Any, path: str) -> Iterator[str]:
    """`kept` still has its secrets as objects. `written` may have a serializer's text for them."""
    if is_secret(kept):
        if written is kept or written in (_MASK, str(kept)):  # the latter is a subclass's own
            yield path
    elif isinstance(kept, Mapping) and isinstance(written, Mapping):
        for (key, part), (name, text) in zip(kept.items(), written.items(), strict=False):
            yield from _masked(key, name, path)
            yield from _masked(part, text, f"{path}.{name}")
    elif isinstance(kept, _COLLECTIONS) and isinstance(written, _COLLECTIONS):
        for index, (part, text) in enumerate(zip(kept, written, strict=False)):
            yield from _masked(part, text, f"{path}.{index}")
    elif written is kept and not isinstance(kept, type):
        names = getattr(kept, "__struct_fields__", ())
        if dataclasses.is_dataclass(kept):
            names = [field.name for field in dataclasses.fields(kept)]
        for name in names:
            part = getattr(kept, name, None)
            yield from _masked(part, part, f"{path}.{name}")


def _refuse(paths: Iterator[str]) -> None:
    if path := next(paths, None):
        raise Reject(
            f"`{path:.200}` is a secret, and only its mask would be written. Leave it out, or "
            "write its get_secret_value(), for example from a field_serializer."
        )
