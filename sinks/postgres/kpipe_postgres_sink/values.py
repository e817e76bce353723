"""Python values as PostgreSQL's text. The column's own type then parses and checks each one."""

from enum import Enum
from types import NoneType
from typing import Any

import orjson
from psycopg import Cursor
from psycopg.adapt import Dumper, PyFormat, Transformer

from kpipe import Reject
from kpipe_json import JsonFormat
from kpipe_postgres_offsets.database import Connection
from kpipe_postgres_sink.catalog import Column

Texts = list[str | None]

_encode_json = JsonFormat().encode


def adapted(column: Column, values: list[Any]) -> list[Any]:
    """The values, in a form that psycopg writes rightly for this column."""
    if column.kind == "json":
        return [None if value is None else _encode_json(value).decode() for value in values]
    if column.kind in ("array", "json array"):
        return [_for_array(value, column.kind == "json array") for value in values]
    if column.kind == "float" and set(map(type, values)) == {float}:
        # Up to six times as quick as psycopg, but NaN and infinity become null.
        array = orjson.dumps(values).decode()
        return values if "null" in array else array[1:-1].split(",")
    return values


class _Array(list[Any]):
    """A list on its way to an array column. Any other list is written as JSON."""


def _for_array(value: Any, of_json: bool) -> Any:
    if not isinstance(value, (list, tuple, set, frozenset)):
        return value
    if of_json:
        return _Array(None if item is None else _encode_json(item).decode() for item in value)
    return _Array(_for_array(item, False) for item in value)


class _ArrayDumper(Dumper):
    """psycopg's own refuses a list of mixed types, such as JSON's `[1, 2.5]`."""

    def __init__(self, cls: type, context: Any = None) -> None:
        super().__init__(cls, context)
        self._items = Transformer(context)

    def dump(self, array: _Array) -> bytes:
        texts = self._items.dump_sequence(array, [PyFormat.TEXT] * len(array))
        items = [
            b"NULL"
            if text is None
            else bytes(text)
            if type(item) is _Array
            else b'"%b"' % bytes(text).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
            for item, text in zip(array, texts, strict=True)
        ]
        return b"{%b}" % b",".join(items)


class _JsonDumper(Dumper):
    def dump(self, value: Any) -> bytes:
        return _encode_json(value)


class _EnumDumper(Dumper):
    """By value, as in JSON. psycopg's own writes the name."""

    def dump(self, member: Enum) -> bytes:
        return str(member.value).encode()


class _RefusingDumper(Dumper):
    def dump(self, value: Any) -> bytes:
        raise Reject(f"A {type(value).__name__} cannot be written to its column. Convert it first.")


_DUMPERS: dict[type, type[Dumper]] = {
    _Array: _ArrayDumper,
    dict: _JsonDumper,
    frozendict: _JsonDumper,
    list: _JsonDumper,
    tuple: _JsonDumper,
    Enum: _EnumDumper,
    object: _RefusingDumper,
}


def row_cursor(connection: Connection) -> Cursor[Any]:
    cursor = connection.cursor()
    for kind, dumper in _DUMPERS.items():
        cursor.adapters.register_dumper(kind, dumper)
    return cursor


def as_text(cursor: Cursor[Any], values: list[Any]) -> Texts:
    """Parameters of no type, which the server reads exactly as it reads a line of COPY."""
    if {str, NoneType}.issuperset(map(type, values)):
        return values
    texts = Transformer(cursor).dump_sequence(values, [PyFormat.TEXT] * len(values))
    return [None if text is None else str(text, "utf-8") for text in texts]
