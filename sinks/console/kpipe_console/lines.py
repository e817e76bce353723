"""Shows any record as one line of JSON that is safe for a terminal."""

import dataclasses
import json
import math
from base64 import b64encode
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from kpipe import TOMBSTONE, Record, Reject
from kpipe.errors import describe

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
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A field that is kept out of the repr may be a secret.
        return _show({f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr})
    return _by_repr(value)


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
