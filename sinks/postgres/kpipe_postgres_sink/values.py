"""Python values as PostgreSQL's text. The column's own type then parses and checks each one."""

import dataclasses
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from psycopg import Cursor
from psycopg.adapt import Dumper, PyFormat, Transformer

from kpipe import Reject
from kpipe_json import JsonFormat
from kpipe_postgres_offsets.database import Connection

_encode_json = JsonFormat().encode


def fields_of(value: Any) -> Mapping[str, Any]:
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if hasattr(value, "model_dump"):  # pydantic
        return dict(value.model_dump())
    names: Sequence[str]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__]
    else:  # msgspec, or a named tuple
        names = getattr(value, "__struct_fields__", None) or getattr(value, "_fields", ())
    if not names:
        raise Reject(f"A row is a dict or a model, not {type(value).__name__}. Convert it first.")
    return {name: getattr(value, name) for name in names}


def json_text(value: Any) -> str:
    return _encode_json(value).decode()


class _Array(list[Any]):
    """A list on its way to an array column. Any other list is written as JSON."""


def for_array(value: Any, of_json: bool) -> Any:
    if not isinstance(value, list | tuple | set | frozenset):
        return value
    if of_json:
        return _Array(None if item is None else json_text(item) for item in value)
    return _Array(for_array(item, False) for item in value)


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


def as_text(connection: Connection, values: list[Any]) -> list[str | None]:
    """Parameters of no type, which the server reads exactly as it reads a line of COPY."""
    texts = Transformer(row_cursor(connection)).dump_sequence(values, [PyFormat.TEXT] * len(values))
    return [None if text is None else str(text, "utf-8") for text in texts]
