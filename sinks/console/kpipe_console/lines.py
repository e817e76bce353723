"""Shows any record as one line of JSON that is safe for a terminal."""

import dataclasses
import json
import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import repeat
from json.encoder import encode_basestring as _quote
from typing import Any
from uuid import UUID

import orjson

from kpipe import TOMBSTONE, Record, Reject
from kpipe.errors import describe
from kpipe.models import is_message, is_model, protobuf_format
from kpipe.record import time_of
from kpipe_json.writing import is_surely_finite

_ONLY_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_ONLY_PLAIN_TYPES |= orjson.OPT_PASSTHROUGH_SUBCLASS


def line(record: Record[Any]) -> str:
    """The record, without a line end. A tombstone has `"tombstone":true` in place of a value."""
    try:
        headers = _items(pairs) if (pairs := record.headers) else "[]"
    except Reject as error:
        headers = _tagged("unreadable", str(error))
    key, value = record.key, record.value
    text = (
        f'{{"topic":{_quote(record.topic)},"partition":{record.partition},"offset":{record.offset},'
        f'"timestamp":{_time(record.timestamp_ms)},'
        f'"key":{_bytes(key) if type(key) is bytes else _part(key)},"headers":{headers},'
        + ('"tombstone":true}' if value is TOMBSTONE else f'"value":{_part(value)}}}')
    )
    if text.isprintable():
        return text
    # JSON itself lets DEL, the C1 controls and the direction overrides through.
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


@lru_cache(maxsize=256)  # wherever records are many, they share milliseconds
def _time(millis: int | None) -> str:
    return _show(time_of(millis) or millis)


def _part(value: object) -> str:
    try:
        return _by_orjson(value) or _show(value)
    except Exception:  # it contains itself, is nested too deeply, or its own code raised
        return _by_repr(value)


def _by_orjson(value: object) -> str | None:
    """`None` where orjson would refuse something, or might turn NaN into null."""
    try:
        data = orjson.dumps(value, _as_fragment, _ONLY_PLAIN_TYPES)
        text = data.decode()
        return text if "null" not in text or is_surely_finite(value) else None
    except TypeError, ValueError, OverflowError:
        return None


def _as_fragment(value: object) -> orjson.Fragment:
    return orjson.Fragment(_show(value))


def _show(value: Any) -> str:
    if show := _BY_TYPE.get(type(value)):
        return show(value)
    if isinstance(value, Enum):
        return _show(value.value)
    for base, show in _BY_TYPE.items():
        if isinstance(value, base):
            return show(value)
    match value:
        case Mapping():
            return _mapping(value)
        case bytearray() | memoryview():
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


def _float(number: float) -> str:
    return float.__repr__(number) if math.isfinite(number) else _tagged("float", str(number))


def _items(items: Iterable[Any]) -> str:
    return "[" + ",".join(map(_show, items)) + "]"


def _mapping(members: Mapping[Any, Any]) -> str:
    if not all(map(isinstance, members, repeat(str))):
        return _tagged("map", list(members.items()))
    return "{" + ",".join([f"{_quote(name)}:{_show(item)}" for name, item in members.items()]) + "}"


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


_BY_TYPE: dict[type, Callable[[Any], str]] = {
    tuple: _items,
    list: _items,
    dict: _mapping,
    frozendict: _mapping,
    str: _quote,
    bytes: _bytes,
    bool: lambda truth: "true" if truth else "false",
    int: int.__repr__,
    float: _float,
    type(None): lambda _: "null",
    datetime: lambda moment: _quote(moment.isoformat()),
}
