"""The Avro format: with a fixed schema, as container files, or inside a registry's framing."""

import json
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any

from kpipe import ConfigError, Reject
from kpipe.schemas import MessagePath, Reader, Schema, Writer
from kpipe_avro.schema import Node, from_registry, make_whole, read_source
lazy from kpipe_avro.container import ContainerReader, write_container
lazy from kpipe_avro.reading import Reading
lazy from kpipe_avro.writing import body_encoder, encoder


class Avro:
    """`schema` is a dict, JSON text or a `Path`.

    Alone, it is the schema that the bytes were written with. Where the bytes name their own, with
    a registry or in a container file, it is the reader's schema, and may be left out.

    - `container`: each payload is an object container file, of at most `max_bytes` when
      decompressed. `decode` returns the list of its records; `encode` takes a list, or one record.
    - `logical_types=False`: dates, times, decimals and UUIDs are read as their underlying values.
    - `union_names`: where a union has several named types, its value is read as `(name, value)`.
    - `trailing_bytes`: bytes after the value are ignored, as Java's reader does.
    """

    nonblocking = True
    native_types = (bytes,)  # dates, decimals and UUIDs are taken as text too

    def __init__(
        self,
        schema: dict[str, Any] | list[Any] | str | PathLike[str] | None = None,
        *,
        container: bool = False,
        logical_types: bool = True,
        union_names: bool = False,
        trailing_bytes: bool = False,
        max_bytes: int = 64 << 20,
    ) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise ConfigError(f"Avro: max_bytes must be 1 or more, not {max_bytes!r}.")
        self.container = container
        self.schema_type = None if container else "AVRO"
        self.needs_registry = schema is None and not container
        self._decode: Callable[[bytes], Any] = _lacks_schema
        self._encode: Callable[[Any], bytes] = _lacks_schema
        source = None if schema is None else read_source(schema)
        try:
            self._schema: Node = None if source is None else make_whole(source, {})
            self._reading = Reading(self._schema, logical_types, union_names, trailing_bytes)
            if self._schema is not None:
                as_written = replace(self._reading, schema=None)  # nothing to resolve
                self._decode = as_written.from_bytes(self._schema)
                self._encode = encoder(self._schema)
        except Exception as error:
            raise ConfigError(
                f"The Avro schema cannot be used: {error}. "
                "If it refers to other files, load them all with kpipe_avro.Catalog(folder)."
            ) from error
        if container:
            self._decode = ContainerReader(self._reading, max_bytes).decode

    def __repr__(self) -> str:
        return "Avro(container=True)" if self.container else "Avro()"

    def decode(self, data: bytes, /) -> Any:
        try:
            return self._decode(data)
        except Reject as error:
            raise Reject(f"{error}{self._framing_hint(data)}") from error.__cause__

    def encode(self, value: Any, /) -> bytes:
        if not self.container:
            return self._encode(value)
        if self._schema is None:
            _lacks_schema(value)
        records = value if isinstance(value, list) else [value]
        return write_container(self._schema, [self._encode(record) for record in records])

    def reader(self, schema: Schema, path: MessagePath, /) -> Reader[Any]:
        return self._reading.in_frame(from_registry(schema))

    def writer(self, schema: Schema, /) -> Writer[Any]:
        encode = body_encoder(from_registry(schema))
        return lambda value: ((), encode(value))

    def own_schema(self) -> Schema | None:
        return None if self._schema is None else Schema("AVRO", json.dumps(self._schema))

    def _framing_hint(self, data: bytes) -> str:
        if len(data) >= 5 and data[0] == 0:
            return " It starts with 00, as Schema Registry framing does: give registry=."
        if data.startswith(b"Obj\x01") and not self.container:
            return " It starts as a container file does: set container=True."
        return ""


def _lacks_schema(_: Any, /) -> Any:
    raise ConfigError("Avro needs a schema: give schema= or registry=.")
