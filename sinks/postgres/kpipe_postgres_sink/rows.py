"""A value as a row: its fields by name."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from kpipe import Reject

Row = Mapping[str, Any]


def row_of(value: Any) -> Row:
    if isinstance(value, (dict, Mapping)):
        return value
    if hasattr(value, "model_dump"):  # pydantic
        return dict(value.model_dump())
    return {name: getattr(value, name) for name in _field_names(value.__class__)}


@lru_cache(maxsize=1024)
def _field_names(cls: Any) -> Sequence[str]:
    names: Sequence[str]
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__]
    else:  # msgspec, or a named tuple
        names = getattr(cls, "__struct_fields__", None) or getattr(cls, "_fields", ())
    if not names:
        raise Reject(f"A row is a dict or a model, not {cls.__name__}. Convert it first.")
    return names
