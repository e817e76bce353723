"""Reads what one schema wrote, as a reader's schema wants it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader, schemaless_writer
from fastavro.read import SchemaResolutionError
from fastavro.schema import to_parsing_canonical_form

from kpipe import Reject
from kpipe.schemas import Reader
from kpipe_avro.parsed import BOX_FIELD, Parsed, follow_reader
from kpipe_avro.schema import NAMED, RECORDS, Node, kind_of, name_of


@dataclass(frozen=True)
class Reading:
    """The reader's schema, if there is one, and its options."""

    schema: Node
    logical_types: bool
    union_names: bool
    trailing_bytes: bool

    def from_stream(self, written: Node) -> tuple[Callable[..., Any], Parsed]:
        """A function to call with a stream and `Parsed.root`, and that `Parsed`."""
        wanted = written if self.schema is None else self.schema
        boxed = kind_of(written) not in RECORDS or kind_of(wanted) not in RECORDS
        writer, reader = Parsed(written, boxed=boxed), Parsed(wanted, boxed=boxed)
        for parsed in writer, reader:
            parsed.never_round_decimals()
            if not self.logical_types:
                parsed.drop_logical_types()
        follow_reader(writer, reader)

        options: dict[str, Any] = {}
        # Resolving takes twice as long, so it is left out where it would change nothing.
        if to_parsing_canonical_form(written) != to_parsing_canonical_form(wanted):
            options["reader_schema"] = reader.root
        if self.union_names:
            options |= {"return_named_type": True, "return_named_type_override": True}
        read: Callable[..., Any] = schemaless_reader
        if options:
            read = partial(read, **options)
        if boxed:
            return lambda stream, root: read(stream, root)[BOX_FIELD], writer
        return read, writer

    def from_bytes(self, written: Node) -> Callable[[bytes], Any]:
        read, parsed = self.from_stream(written)
        root, trailing_bytes = parsed.root, self.trailing_bytes

        def decode(data: bytes) -> Any:
            stream = BytesIO(data)
            try:
                value = read(stream, root)
            except Exception as error:
                raise unreadable(error) from error
            # Bytes in another format often decode to something; this is how it shows.
            if stream.tell() != len(data) and not trailing_bytes:
                raise Reject(
                    f"The Avro value ends after {stream.tell()} of {len(data)} bytes, so the "
                    "schema or the framing is not the producer's."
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
            index: Any = schemaless_reader(BytesIO(body), "long")
            if index not in names:
                raise Reject(f"The Avro union has no branch {index}.")
            return names[index]

        return Reader(decode, branch_name)


def unreadable(error: Exception) -> Reject:
    if isinstance(error, SchemaResolutionError):
        return Reject(f"The reader's Avro schema cannot read the writer's: {error!s:.300}.")
    why = "it ends too soon" if isinstance(error, EOFError) else f"{type(error).__name__}: {error}"
    advice = ""
    if isinstance(error, OverflowError | ValueError) and not isinstance(error, UnicodeError):
        advice = " If it holds a date, time or UUID that Python cannot, set logical_types=False."
    return Reject(f"The data is not Avro of this schema: {why:.300}.{advice}")


def _length(body: bytes) -> bytes:
    stream = BytesIO()
    schemaless_writer(stream, "long", len(body))
    return stream.getvalue()
