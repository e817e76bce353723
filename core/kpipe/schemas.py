"""What formats and schema registries offer each other.

A format knows how to read and write a body under a schema. A resolver knows where schemas live and
how a record names its own. `resolver.frame(format)` joins the two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from kpipe.message import Header
from kpipe.protocols import Format

MessagePath = tuple[int, ...]
"""Which message of a Protobuf file: its position at each level of nesting. Otherwise empty."""


@dataclass(frozen=True)
class Schema:
    """A schema with everything that it refers to."""

    type: str
    """`AVRO`, `PROTOBUF` or `JSON`."""
    text: str
    """For Protobuf, either source text or a `FileDescriptorProto` in base64."""
    references: tuple[Reference, ...] = ()
    id: int | None = None
    guid: str | None = None


@dataclass(frozen=True)
class Reference:
    """`name` is what the referring schema says: an Avro full name, an import path or a `$ref`."""

    name: str
    schema: Schema


@dataclass(frozen=True, slots=True)
class Reader[T]:
    """Reads the bodies that one schema wrote. Any exception marks the record as bad."""

    decode: Callable[[bytes], T]
    type_name: Callable[[bytes], str | None]
    """The full name of a body's type. It takes the body because a schema may be a union."""


type Writer[T] = Callable[[T], tuple[MessagePath, bytes]]
"""Turns a value into the path of its type and its body."""


@runtime_checkable
class SchemaFormat[T](Format[T], Protocol):
    """A format that can take its schemas from a registry.

    `reader` and `writer` are called once for each schema, on the resolver's thread, and may be
    slow. What they return runs for each record, and never blocks.
    """

    @property
    def schema_type(self) -> str | None:
        """The `Schema.type` that it understands; `None` if its options rule a registry out."""

    @property
    def needs_registry(self) -> bool:
        """Whether it lacks a schema of its own, so that `decode` is a `ConfigError`."""

    def reader(self, schema: Schema, path: MessagePath, /) -> Reader[T]: ...

    def writer(self, schema: Schema, /) -> Writer[T]: ...

    def own_schema(self) -> Schema | None:
        """What `auto_register` registers."""


@runtime_checkable
class FramedFormat[T](Protocol):
    """A format whose records name their schema, in their bytes or in a header.

    It never waits for the registry: until a schema is at hand, a call raises `NotReady`. An outage
    is `Unavailable`, a fault of configuration `ConfigError`, and a bad record `Reject`.
    """

    @property
    def format(self) -> Format[T]:
        """The format inside the frame."""

    @property
    def resolver(self) -> SchemaResolver: ...

    @property
    def nonblocking(self) -> bool: ...

    def decode_record(self, data: bytes, topic: str, headers: Sequence[Header], /) -> T: ...

    def type_name(self, data: bytes, topic: str, headers: Sequence[Header], /) -> str | None:
        """The Avro or Protobuf full name, or the JSON Schema's title. The body is not decoded."""

    def encode_record(
        self, value: T, topic: str, headers: Sequence[Header], /
    ) -> tuple[bytes, Sequence[Header]]:
        """The bytes for `topic`, and the headers to send: any that named another schema is gone."""


@dataclass(frozen=True)
class CacheStats:
    hits: int
    """Look-ups answered from memory."""
    misses: int
    """Look-ups that went to the registry."""
    size: int
    """Answers held."""


@runtime_checkable
class SchemaResolver(Protocol):
    """A registry's client, safe on any thread. Building it connects to nothing.

    One that is a context manager is entered and left with each run. It may be shared by several
    pipelines, and must also work without being entered.
    """

    def frame[T](
        self,
        format: Format[T],
        /,
        *,
        key: bool = False,
        subject: str | None = None,
        auto_register: bool = False,
    ) -> FramedFormat[T]:
        """`format` in this registry's framing, for values or for keys.

        A format that is no `SchemaFormat` is taken to be JSON. Writing uses the newest schema of
        `subject`, by default the topic's own; with `auto_register`, the format's own schema.
        """

    def cache_stats(self) -> CacheStats: ...
