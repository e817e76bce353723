"""Validates data into a user's type: with pydantic for its own, else strictly with msgspec."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, get_origin

lazy import msgspec
lazy import pydantic

from kpipe.errors import Reject

_MOST_ERRORS_SHOWN = 5

# With all that a number is made of as 0, a search finds those that a float may not hold exactly.
_NUMBER_SHAPES = bytes.maketrans(b"123456789.+-E", b"000000000000e")


def _invalid(cls: Any, fault: object) -> Reject:
    return Reject(f"not a valid {cls.__name__ if isinstance(cls, type) else cls}: {fault}")


class MsgspecModel:
    def __init__(self, cls: Any) -> None:
        msgspec.json.schema(cls)  # refuses a class that no data could ever match
        self.cls, self._error, self._bad_json = cls, msgspec.ValidationError, msgspec.DecodeError
        self._convert: Any = msgspec.convert
        self._decode: Any = msgspec.json.Decoder(cls).decode
        if set_defaults := _default_setter(msgspec.inspect.type_info(cls)):
            decode = self._decode
            self._convert = lambda *given, **how: set_defaults(msgspec.convert(*given, **how))
            self._decode = lambda text: set_defaults(decode(text))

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


def _parts_of(part: Any, seen: set[int]) -> Iterator[Any]:
    """Everything in msgspec's description of a type."""
    if id(part) not in seen and not isinstance(part, type):
        seen.add(id(part))
        yield part
        names = getattr(part, "__struct_fields__", ())
        for inner in part if isinstance(part, tuple) else [getattr(part, name) for name in names]:
            yield from _parts_of(inner, seen)


def _has_class_defaults(description: Any) -> bool:
    """Whether it holds a dataclass with an optional field."""
    return any(
        dataclasses.is_dataclass(getattr(part, "cls", None))
        and not all(field.required for field in part.fields)
        for part in _parts_of(description, set())
    )


def _default_setter(description: Any) -> Callable[[Any], Any] | None:
    """msgspec leaves a default on the class, where neither it nor orjson finds it when writing."""
    if not _has_class_defaults(description):
        return None
    # For each class: the fields that its instances should hold, and those that lead to more.
    fields: dict[type, tuple[list[str], list[str]]] = {}
    for part in _parts_of(description, set()):
        if hasattr(part, "cls") and hasattr(part, "fields"):
            cls = get_origin(part.cls) or part.cls
            names = [field.name for field in part.fields if dataclasses.is_dataclass(cls)]
            leading = [field.name for field in part.fields if _has_class_defaults(field.type)]
            fields.setdefault(cls, (names, []))[1].extend(leading)

    def visit(value: Any) -> Any:
        if found := fields.get(type(value)):
            names, leading = found
            if len(own := getattr(value, "__dict__", names)) < len(names):
                own.update({name: getattr(value, name) for name in names})  # type: ignore[union-attr]
            for name in leading:
                visit(getattr(value, name))
        elif isinstance(value, (dict, frozendict)):
            for part in value.values():
                visit(part)
        elif isinstance(value, (list, tuple, set, frozenset)):
            for part in value:
                visit(part)
        return value

    return visit


def _may_round(text: bytes) -> bool:
    shapes = text.translate(_NUMBER_SHAPES)
    return shapes.rfind(b"0" * 16) >= 0 or shapes.rfind(b"0e000") >= 0


class PydanticModel:
    """The model's own rules hold, except that `true` is never taken for the number 1."""

    def __init__(self, cls: Any) -> None:
        self.cls, self._error = cls, pydantic.ValidationError
        self._adapter: Any = pydantic.TypeAdapter(cls)
        self._adapter.rebuild(raise_errors=True)
        self._has_decimals = "'type': 'decimal'" in repr(self._adapter.core_schema)

    def of_data(self, data: Any, /) -> Any:
        return self._validate(self._adapter.validate_python, data)

    def of_json(self, text: bytes, /) -> Any:
        if self._has_decimals and _may_round(text):  # pydantic reads them by way of a float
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
