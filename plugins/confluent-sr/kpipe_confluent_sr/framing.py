"""Any format, in Confluent's framing."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING
from uuid import UUID

from kpipe import ConfigError, Format, NotReady, Reject, Unavailable
from kpipe.message import Message, read_headers
from kpipe.schemas import MessagePath, Reader, Schema, SchemaFormat, Writer
from kpipe_confluent_sr.cache import Cache
from kpipe_confluent_sr.wire import KEY_HEADER, VALUE_HEADER, read_mark, write_mark

if TYPE_CHECKING:
    from kpipe_confluent_sr.resolver import SchemaRegistry

Headers = Sequence[tuple[str, bytes | None]]

_NOT_THE_RECORDS_FAULT = (ConfigError, NotReady, Unavailable)


class Framed[T]:
    """A `kpipe.schemas.FramedFormat`."""

    def __init__(
        self,
        resolver: SchemaRegistry,
        format: Format[T],
        key: bool,
        subject: str | None,
        auto_register: bool,
    ) -> None:
        self.resolver = resolver
        self.format = format
        self.nonblocking: bool = getattr(format, "nonblocking", False)
        self._bodies = format if isinstance(format, SchemaFormat) else _JsonBodies(format)
        self._type = self._bodies.schema_type
        if self._type is None:
            raise ConfigError(f"{format!r} has no use for a registry. Leave the registry out.")
        self._own_schema = self._bodies.own_schema() if auto_register else None
        if auto_register and self._own_schema is None:
            raise ConfigError(
                "auto_register needs an Avro or Protobuf format with a schema of its own. "
                "Give it one, or register the schema yourself and leave auto_register out."
            )
        self._header = KEY_HEADER if key else VALUE_HEADER
        self._subject = subject
        self._subject_suffix = "-key" if key else "-value"
        self._is_protobuf = self._type == "PROTOBUF"
        self._usual_mark_size = 6 if self._is_protobuf else 5
        # Protobuf and JSON never start with 00, so for them a prefix rules a header out.
        self._body_may_look_marked = self._type == "AVRO"
        self._counters = resolver.replies
        self._readers: Cache[Reader[T]] = Cache()
        self._writers: Cache[tuple[Writer[T], int | UUID]] = Cache()
        self._readers_by_mark: dict[bytes, Reader[T]] = {}

    def decode_record(self, data: bytes, topic: str, headers: Headers, /) -> T:
        reader, size = self._find_reader(data, headers)
        self._counters.hits += 1
        try:
            return reader.decode(data[size:])
        except _NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            raise self._undecodable(data, headers, error) from error

    def message_decoder(self) -> Callable[[bytes, Message], T]:
        """`decode_record` in one call: the usual record costs two slices and one look-up."""
        size, counters, known = self._usual_mark_size, self._counters, self._readers_by_mark.get
        mark, body = slice(size), slice(size, None)
        may_look_marked = self._body_may_look_marked

        def decode(data: bytes, message: Message) -> T:
            reader = known(data[mark])
            headers = read_headers(message) if may_look_marked or reader is None else ()
            if reader is None or (headers and self._mark_in(headers, data) is not None):
                return self.decode_record(data, message.topic(), headers)
            counters.hits += 1
            try:
                return reader.decode(data[body])
            except _NOT_THE_RECORDS_FAULT:
                raise
            except Exception as error:
                raise self._undecodable(data, headers, error) from error

        return decode

    def type_name(self, data: bytes, topic: str, headers: Headers, /) -> str | None:
        reader, size = self._find_reader(data, headers)
        try:
            return reader.type_name(data[size:])
        except Exception as error:
            raise self._undecodable(data, headers, error) from error

    def encode_record(self, value: T, topic: str, headers: Headers, /) -> tuple[bytes, Headers]:
        subject = self._subject or topic + self._subject_suffix
        write, schema_id = self._writers.values.get(subject) or self._writers.get_nowait(
            subject, lambda: self._load_writer(subject), self.resolver.background
        )
        self._counters.hits += 1
        path, body = write(value)
        mark = write_mark(schema_id, path)
        if headers:
            headers = [header for header in headers if header[0] != self._header]
        if self.resolver.id_in_header:
            return body, [*headers, (self._header, mark)]
        return mark + body, headers

    def _mark_in(self, headers: Headers, data: bytes) -> bytes | None:
        """As in Java's client, the last header counts, and a null one means the prefix."""
        if not self._body_may_look_marked and data.startswith(b"\0"):
            return None
        for name, value in reversed(headers):
            if name == self._header:
                return value
        return None

    def _parse_mark(self, data: bytes, headers: Headers) -> tuple[int | UUID, MessagePath, int]:
        """Like `read_mark`; the last item is where the body starts."""
        if (mark := self._mark_in(headers, data)) is None:
            return read_mark(data, self._is_protobuf)
        try:
            return *read_mark(mark, self._is_protobuf)[:2], 0
        except Reject as error:
            raise Reject(f"Header {self._header}: {error}") from None

    def _find_reader(self, data: bytes, headers: Headers) -> tuple[Reader[T], int]:
        in_header = self._mark_in(headers, data)
        usual = data[: self._usual_mark_size] if in_header is None else in_header
        if reader := self._readers_by_mark.get(usual):
            return reader, len(usual) if in_header is None else 0
        schema_id, path, size = self._parse_mark(data, headers)
        reader = self._readers.values.get((schema_id, path)) or self._readers.get_nowait(
            (schema_id, path), lambda: self._load_reader(schema_id, path), self.resolver.background
        )
        # Only the shortest spelling of a mark, so that odd records cannot grow the table.
        mark = data[:size] if in_header is None else in_header
        if mark not in self._readers_by_mark and mark == write_mark(schema_id, path):
            self._readers_by_mark[mark] = reader
        return reader, size

    def _load_reader(self, schema_id: int | UUID, path: MessagePath) -> Reader[T]:
        try:
            if isinstance(schema_id, UUID):
                schema = self.resolver.by_guid(schema_id, serialized=self._is_protobuf)
            else:
                schema = self.resolver.by_id(schema_id, serialized=self._is_protobuf)
        except Reject as error:
            raise Reject(
                f"Schema {schema_id} cannot be fetched: {error} Is this the producer's registry, "
                "and was the record written in registry framing?"
            ) from None
        try:
            return self._bodies.reader(self._of_own_type(schema), path)
        except _NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            raise Reject(f"Schema {schema_id} cannot be used: {error}") from error

    def _load_writer(self, subject: str) -> tuple[Writer[T], int | UUID]:
        try:
            if self._own_schema:
                schema = self.resolver.register(subject, self._own_schema)
            else:
                schema = self.resolver.by_subject(subject, serialized=self._is_protobuf)
            write = self._bodies.writer(self._of_own_type(schema))
        except _NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            raise ConfigError(
                f"Subject {subject!r} has no schema to write with: {error} "
                "Register one, name another with subject=, or set auto_register=True."
            ) from error
        if self.resolver.id_in_header and schema.guid:
            return write, UUID(schema.guid)
        if schema.id is None:
            raise ConfigError(f"The registry gave no id for subject {subject!r}. Check its URL.")
        return write, schema.id

    def _of_own_type(self, schema: Schema) -> Schema:
        if schema.type != self._type:
            raise Reject(f"it is {schema.type}, and the format is {self._type}.")
        return schema

    def _undecodable(self, data: bytes, headers: Headers, error: Exception) -> Reject:
        return Reject(
            f"The body does not match schema {self._parse_mark(data, headers)[0]}, which its "
            f"registry framing names: {error}"
        )


class _JsonBodies[T]:
    """A JSON Schema changes nothing about the bytes, so a plain JSON format serves every one."""

    schema_type = "JSON"

    def __init__(self, format: Format[T]) -> None:
        self._format = format

    def reader(self, schema: Schema, path: MessagePath) -> Reader[T]:
        document = json.loads(schema.text)
        title = document.get("title") if isinstance(document, dict) else None
        return Reader(self._format.decode, lambda body: title)

    def writer(self, schema: Schema) -> Writer[T]:
        return lambda value: ((), self._format.encode(value))

    def own_schema(self) -> None:
        return None
