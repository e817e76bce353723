"""Shows any record as one line of JSON that is safe for a terminal."""

import dataclasses
import json
import math
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from kpipe import TOMBSTONE, Record, Reject
from kpipe.errors import describe
from kpipe.models import is_message, is_model, protobuf_format

_quote = json.JSONEncoder(ensure_ascii=False).encode


def line(record: Record[Any]) -> str:
    """The record, without a line end. A tombstone has `"tombstone":true` in place of a value."""
    try:
        headers = _show(record.headers)
    except Reject as error:
        headers = _tagged("unreadable", str(error))
    value = '"tombstone":true' if record.value is TOMBSTONE else f'"value":{_part(record.value)}'
    text = (
        f'{{"topic":{_quote(record.topic)},"partition":{record.partition},"offset":{record.offset},'
        f'"timestamp":{_show(record.timestamp or record.timestamp_ms)},"key":{_part(record.key)},'
        f'"headers":{headers},{value}}}'
    )
    if text.isprintable():
        return text
    # JSON itself lets DEL, the C1 controls and the direction overrides through.
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _part(value: object) -> str:
    try:
        return _show(value)
    except Exception:  # it contains itself, is nested too deeply, or its own code raised
        return _by_repr(value)


def _show(value: Any) -> str:
    match value:
        case str():
            return _quote(value)
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case Enum():
            return _show(value.value)
        case int():
            return int.__repr__(value)
        case float():
            return float.__repr__(value) if math.isfinite(value) else _tagged("float", str(value))
        case Mapping():
            if all(isinstance(name, str) for name in value):
                return "{" + ",".join([f"{_quote(k)}:{_show(v)}" for k, v in value.items()]) + "}"
            return _tagged("map", list(value.items()))
        case list() | tuple():
            return "[" + ",".join(map(_show, value)) + "]"
        case bytes() | bytearray() | memoryview():
            return _bytes(bytes(value))
        case Decimal() if value.is_finite():
            return str(value)
        case date() | time():
            return _quote(value.isoformat())
        case UUID():
            return _quote(str(value))
        case set() | frozenset():
            return _tagged("set", list(value))
    cls: Any = type(value)
    if is_message(cls):
        return _show(protobuf_format().to_plain(value))
    if is_model(cls):
        return _show(dict(_fields(value)))
    return _by_repr(value)


def _fields(model: Any) -> Iterable[tuple[str, Any]]:
    """Not those that are kept out of the repr, which may be secrets."""
    if dataclasses.is_dataclass(model):
        return ((f.name, getattr(model, f.name)) for f in dataclasses.fields(model) if f.repr)
    if attributes := getattr(model, "__attrs_attrs__", None):
        return ((a.name, getattr(model, a.name)) for a in attributes if a.repr)
    shown = model.__rich_repr__()  # pydantic and msgspec both have it
    return ((name, value) for name, value, *_ in shown)


def _bytes(data: bytes) -> str:
    """As text if they are UTF-8, which most keys and headers are."""
    try:
        return _quote(data.decode())
    except UnicodeDecodeError:
        return _tagged("base64", b64encode(data).decode())


def _by_repr(value: object) -> str:
    try:
        return _tagged("repr", repr(value))
    except Exception as error:
        return _tagged("unreadable", f"{type(value).__name__}: {describe(error)}")


def _tagged(tag: str, content: object) -> str:
    return f'{{"${tag}":{_show(content)}}}'
