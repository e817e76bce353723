"""Validates decoded data into a user's type, and turns such a value back into plain data.

pydantic validates its own models; msgspec validates every other type, strictly.
"""

import dataclasses
import json
import sys
from collections.abc import Collection
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, Protocol, get_args

from kpipe.errors import ConfigError, Reject, describe
from kpipe.masks import dump_unmasked, is_secret, refuse_secrets
from kpipe.plugins import resolve

_MOST_ERRORS_SHOWN = 5
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class Model(Protocol):
    """Both raise a `Reject` that names the field."""

    cls: Any

    def of_data(self, data: Any, /) -> Any: ...

    def of_json(self, text: bytes, /) -> Any:
        """Exact for decimals, and quicker than decoding first. Bad JSON is a `ValueError`."""


def model_of(cls: Any, where: str = "model=") -> Model:
    try:
        return _Pydantic(cls) if _uses_pydantic(cls) else _Msgspec(cls)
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
    import msgspec

    def from_pydantic(part: Any) -> Any:
        if not hasattr(part, "model_dump"):
            from pydantic_core import to_jsonable_python

            if is_secret(part):
                refuse_secrets(value)
                refuse_secrets(part)  # in a container whose fields have no known names
            return to_jsonable_python(part)
        # Only JSON wants pydantic's own text for bytes, which Protobuf would take for base64.
        mode = "json" if Decimal in native_types else "python"
        return dump_unmasked(part, mode, by_alias=True, round_trip=True)

    hook = from_pydantic if "pydantic" in sys.modules else None
    return msgspec.to_builtins(value, builtin_types=native_types, str_keys=True, enc_hook=hook)


def _uses_pydantic(cls: Any) -> bool:
    return hasattr(cls, "__pydantic_validator__") or any(map(_uses_pydantic, get_args(cls)))


def _invalid(cls: Any, fault: object) -> Reject:
    return Reject(f"not a valid {cls.__name__ if isinstance(cls, type) else cls}: {fault}")


class _Msgspec:
    def __init__(self, cls: Any) -> None:
        import msgspec

        msgspec.json.schema(cls)  # refuses a class that no data could ever match
        self.cls, self._error, self._bad_json = cls, msgspec.ValidationError, msgspec.DecodeError
        self._convert: Any = msgspec.convert
        self._decode: Any = msgspec.json.Decoder(cls).decode
        if _has_class_defaults(msgspec.inspect.type_info(cls), set()):
            self._convert, self._decode = map(_setting_defaults, (self._convert, self._decode))

    def of_data(self, data: Any, /) -> Any:
        try:
            return self._convert(data, self.cls, str_keys=True)
        except self._error as error:
            raise _invalid(self.cls, error) from error

    def of_json(self, text: bytes, /) -> Any:
        try:
            return self._decode(text)
        except self._error as error:
            raise _invalid(self.cls, error) from error
        except self._bad_json as error:  # which not every release makes a ValueError
            raise ValueError(str(error)) from error


def _has_class_defaults(part: Any, seen: set[int]) -> bool:
    """Whether msgspec's description of a type holds a dataclass with an optional field."""
    if id(part) in seen:
        return False
    seen.add(id(part))
    if dataclasses.is_dataclass(getattr(part, "cls", None)) and not all(
        field.required for field in part.fields
    ):
        return True
    names = getattr(part, "__struct_fields__", ())
    inner = part if isinstance(part, tuple) else [getattr(part, name) for name in names]
    return any(_has_class_defaults(each, seen) for each in inner if not isinstance(each, type))


def _setting_defaults(build: Any) -> Any:
    """msgspec leaves a default on the class, where neither it nor orjson finds it when writing."""

    def visit(value: Any) -> Any:
        if hasattr(value, "__dataclass_fields__"):
            names = _field_names(value.__class__)
            parts: Any = [getattr(value, name, None) for name in names]
            if len(own := getattr(value, "__dict__", names)) < len(names):
                own.update(zip(names, parts, strict=True))  # type: ignore[union-attr]
        elif isinstance(value, list | tuple | set | frozenset | dict):
            parts = value.values() if isinstance(value, dict) else value
        else:
            parts = [getattr(value, name) for name in getattr(value, "__struct_fields__", ())]
        for part in parts:
            if type(part) not in _SCALARS:
                visit(part)
        return value

    return lambda *arguments, **options: visit(build(*arguments, **options))


@lru_cache(maxsize=1024)
def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


class _Pydantic:
    """The model's own rules hold, except that `true` is never taken for the number 1."""

    def __init__(self, cls: Any) -> None:
        import pydantic

        self.cls, self._error = cls, pydantic.ValidationError
        self._adapter: Any = pydantic.TypeAdapter(cls)
        self._adapter.rebuild(raise_errors=True)
        self._has_decimals = "'type': 'decimal'" in repr(self._adapter.core_schema)

    def of_data(self, data: Any, /) -> Any:
        return self._validate(self._adapter.validate_python, data)

    def of_json(self, text: bytes, /) -> Any:
        if self._has_decimals:  # pydantic would read them by way of a float
            rounded: list[Decimal] = []

            def fraction(digits: str) -> object:
                if (exact := Decimal(digits)) == Decimal(repr(float(digits))):
                    return float(digits)
                rounded.append(exact)
                return exact

            data = json.loads(text.decode(), parse_float=fraction)
            if rounded:
                return self.of_data(data)
        return self._validate(self._adapter.validate_json, text)

    def _validate(self, validate: Any, data: Any) -> Any:
        try:
            return validate(data, strict=True)
        except self._error as error:
            faults = error.errors(include_url=False)
        if faults[0]["type"] == "json_invalid":
            raise ValueError(faults[0]["msg"])
        numbers = [fault for fault in faults if fault["type"] in ("int_type", "float_type")]
        if not (faults := [fault for fault in numbers if isinstance(fault["input"], bool)]):
            try:
                return validate(data)
            except self._error as error:
                faults = error.errors(include_url=False)
        # Not pydantic's own message or exception, which quote the record.
        shown = [
            f"{fault['msg']} - at `{'.'.join(map(str, ('$', *fault['loc'])))}`"
            for fault in faults[:_MOST_ERRORS_SHOWN]
        ]
        raise _invalid(self.cls, "; ".join(shown))
