"""Reads what one schema wrote, as a reader's schema wants it."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from fastavro import schemaless_writer

from kpipe import Reject
from kpipe.schemas import Reader
from kpipe_avro.decoder import Damaged, Decoder, compile_decoder, read_long
from kpipe_avro.parsed import Parsed
from kpipe_avro.resolution import Unresolvable
from kpipe_avro.schema import NAMED, Node, kind_of, name_of


@dataclass(frozen=True)
class Reading:
    """The reader's schema, if there is one, and its options."""

    schema: Node
    logical_types: bool
    union_names: bool
    trailing_bytes: bool

    def decoder(self, writer: Parsed) -> Decoder:
        reader = writer if self.schema is None else Parsed(self.schema)
        if not self.logical_types:
            reader.drop_logical_types()
        return compile_decoder(writer, reader, self.union_names)

    def from_bytes(self, written: Node) -> Callable[[bytes], Any]:
        read, trailing_bytes = self.decoder(Parsed(written)), self.trailing_bytes

        def decode(data: bytes) -> Any:
            try:
                value, end = read(data, 0)
            except Exception as error:
                raise unreadable(error) from error
            if end > len(data):
                raise unreadable(EOFError())
            # Bytes in another format often decode to something; this is how it shows.
            if end < len(data) and not trailing_bytes:
                raise Reject(
                    f"The Avro value ends after {end} of {len(data)} bytes, so the schema or the "
                    "framing is not the producer's."
                )
            return value

        return decode

    def in_frame(self, written: Node) -> Reader[Any]:
        decode = self.from_bytes(written)
        if kind_of(written) == "bytes":  # which registry framing writes with no length
            return Reader(lambda body: decode(_length(body) + body), lambda body: None)
        if kind_of(written) != "union":
            name = name_of(written) if kind_of(written) in NAMED else None
            return Reader(decode, lambda body: name)
        names = dict(enumerate(map(name_of, written)))

        def branch_name(body: bytes) -> str:
            index, _ = read_long(body, 0)
            if index not in names:
                raise Reject(f"The Avro union has no branch {index}.")
            return names[index]

        return Reader(decode, branch_name)


def unreadable(error: Exception) -> Reject:
    if isinstance(error, Unresolvable):
        return Reject(f"The reader's Avro schema cannot read the writer's: {error!s:.300}.")
    why = str(error) if isinstance(error, Damaged) else f"{type(error).__name__}: {error}"
    if isinstance(error, EOFError | IndexError | struct.error):
        why = "it ends too soon"
    advice = ""
    if isinstance(error, OverflowError | ValueError) and not isinstance(error, UnicodeError):
        advice = " If a date, time, decimal or UUID is out of range, set logical_types=False."
    return Reject(f"The data is not Avro of this schema: {why:.300}.{advice}")


def _length(body: bytes) -> bytes:
    stream = BytesIO()
    schemaless_writer(stream, "long", len(body))
    return stream.getvalue()
