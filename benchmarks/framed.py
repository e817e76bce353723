"""Orders in Schema Registry framing, and a registry that knows their schemas."""

import itertools
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

from fastavro import parse_schema, schemaless_writer

from benchmarks.contenders import schemas
from benchmarks.topics import Backlog
from tests.bed.registry import StandInRegistry


class Framed(NamedTuple):
    format: str  # avro or protobuf
    size: int  # of a record, in bytes, to within one order line

    def __str__(self):
        return f"{self.format}-{self.size}b"

    def values(self):
        """Endless. An order grows by its number of lines, so decoding grows with its size."""
        encode = _avro_encoder() if self.format == "avro" else _protobuf_encoder()
        empty, hundred = (len(encode(_order(0, lines))) for lines in (0, 100))
        lines = round((self.size - empty) * 100 / (hundred - empty))
        return itertools.cycle([encode(_order(number, lines)) for number in range(100)])


@dataclass(frozen=True, kw_only=True)
class FramedBacklog(Backlog):
    framed: Framed

    def records(self, start):
        """The usual keys, with framed values."""
        usual = zip(super().records(start), self.framed.values(), strict=False)
        return ((key, value, None) for (key, _, _), value in usual)


@contextmanager
def registry():
    """Yields its URL. Each contender asks it once, so a stand-in measures the same as a server."""
    with StandInRegistry() as server:
        descriptor = b64encode(schemas.protobuf_file().SerializeToString()).decode()
        ids = server.add("avro", schemas.avro_schema()), server.add("proto", descriptor, "PROTOBUF")
        assert ids == (schemas.AVRO_ID, schemas.PROTOBUF_ID)
        yield server.url


def _order(number, lines):
    return {
        "id": 1_000_000 + number,
        "customer": f"customer-{number:06}",
        "total": 100.25 + number,
        "status": "awaiting-shipment",
        "lines": [
            {"sku": f"sku-{line:05}", "count": 1 + line % 9, "price": 0.99 + line}
            for line in range(lines)
        ],
    }


def _avro_encoder():
    schema = parse_schema(schemas.avro_schema())

    def encode(order):
        body = BytesIO()
        schemaless_writer(body, schema, order)
        return b"\0" + schemas.AVRO_ID.to_bytes(4) + body.getvalue()

    return encode


def _protobuf_encoder():
    message, mark = schemas.protobuf_class(), b"\0" + schemas.PROTOBUF_ID.to_bytes(4) + b"\0"
    return lambda order: mark + message(**order).SerializeToString()
