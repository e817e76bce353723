"""Tells a user's model types apart, and turns their values back into plain data."""

import sys
from collections.abc import Collection
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Protocol, TypeAliasType, get_args

lazy import msgspec
lazy from pydantic_core import to_jsonable_python

from kpipe.errors import ConfigError, describe
from kpipe.masks import dump_unmasked, is_secret, refuse_secrets
from kpipe.plugins import resolve
from kpipe.validators import MsgspecModel, PydanticModel


class Model(Protocol):
    """Both raise a `Reject` that names the field."""

    cls: Any

    def of_data(self, data: Any, /) -> Any: ...

    def of_json(self, text: bytes, /) -> Any:
        """Exact for decimals, and quicker than decoding first. Bad JSON is a `ValueError`."""


def model_of(cls: Any, where: str = "model=") -> Model:
    try:
        return PydanticModel(cls) if uses_pydantic(cls) else MsgspecModel(cls)
    except Exception as error:
        raise ConfigError(
            f"{where} takes a dataclass, a pydantic model or a msgspec struct, with fields that "
            f"can be validated. {cls!r:.100} is not one: {describe(error, 200)}"
        ) from error


@lru_cache(maxsize=1024)
def is_model(cls: Any) -> bool:
    marks = "__dataclass_fields__", "__struct_fields__", "__attrs_attrs__", "__pydantic_validator__"
    return isinstance(cls, type) and any(hasattr(cls, mark) for mark in marks)


def is_message(cls: object) -> bool:
    """Whether it is a Protobuf message class. If the runtime is not loaded, it cannot be."""
    runtime = sys.modules.get("google.protobuf.message")
    return runtime is not None and isinstance(cls, type) and issubclass(cls, runtime.Message)


@cache
def protobuf_format() -> Any:
    """For its `to_plain` and `to_data`, which take a message of any type."""
    return resolve("formats", "protobuf")


def type_name(cls: Any) -> str:
    """What a record calls this class: its Protobuf full name, its msgspec tag, or its name."""
    if is_message(cls):
        return str(cls.DESCRIPTOR.full_name)
    tag = getattr(getattr(cls, "__struct_config__", None), "tag", None)
    return str(cls.__name__ if tag is None else tag)


def as_data(value: Any, native_types: Collection[type]) -> Any:
    """A model, or a list of them, as JSON's types and `native_types`. Anything else as it is."""
    cls: Any = type(value[0] if type(value) is list and value else value)
    if not is_model(cls):
        return value

    def from_pydantic(part: Any) -> Any:
        if not hasattr(part, "model_dump"):
            if is_secret(part):
                refuse_secrets(value)
                refuse_secrets(part)  # in a container whose fields have no known names
            return to_jsonable_python(part)
        # Only JSON wants pydantic's own text for bytes, which Protobuf would take for base64.
        mode = "json" if Decimal in native_types else "python"
        return dump_unmasked(part, mode, by_alias=True, round_trip=True)

    hook = from_pydantic if "pydantic" in sys.modules else None
    return msgspec.to_builtins(value, builtin_types=native_types, str_keys=True, enc_hook=hook)


def unaliased(hint: Any) -> Any:
    """What a `type` statement stands for."""
    while isinstance(hint, TypeAliasType):
        hint = hint.__value__
    return hint


def uses_pydantic(cls: Any, within: tuple[Any, ...] = ()) -> bool:
    if cls in within:  # an alias may name itself
        return False
    parts = [cls.__value__] if hasattr(cls, "__value__") else []
    return hasattr(cls, "__pydantic_validator__") or any(
        uses_pydantic(part, (*within, cls)) for part in (*parts, *get_args(cls))
    )
