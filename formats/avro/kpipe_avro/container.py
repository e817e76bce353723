"""Object container files. fastavro's reader would decompress a block without any limit."""

import bz2
import json
import lzma
import os
import zlib
from collections.abc import Callable
from compression import zstd
from functools import lru_cache
from io import BytesIO
from typing import Any

import cramjam
from fastavro import parse_schema, schemaless_reader, schemaless_writer

from kpipe import Reject
from kpipe.schemas import Schema
from kpipe_avro.decoder import Decoder
from kpipe_avro.parsed import Parsed
from kpipe_avro.reading import Reading, unreadable
from kpipe_avro.schema import Node, from_registry

MAGIC = b"Obj\x01"
_MAX_SCHEMA_BYTES = 1 << 20  # one of this size takes seconds to compile


def _layout(name: str, **types: Node) -> Node:
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return parse_schema({"type": "record", "name": name, "fields": fields})


_SYNC = {"type": "fixed", "name": "Sync", "size": 16}
_HEADER = _layout("Header", meta={"type": "map", "values": "bytes"}, sync=_SYNC)
_BLOCK = _layout("Block", count="long", data="bytes", sync=_SYNC)

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"deflate": lambda: zlib.decompressobj(-15),
    b"bzip2": bz2.BZ2Decompressor,
    b"xz": lzma.LZMADecompressor,
    b"zstandard": zstd.ZstdDecompressor,
}


class ContainerReader:
    def __init__(self, reading: Reading, max_bytes: int) -> None:
        self._reading = reading
        self._max_bytes = max_bytes
        self._prepare = lru_cache(maxsize=64)(self._prepare_anew)

    def decode(self, data: bytes) -> list[Any]:
        if not data.startswith(MAGIC):
            raise Reject(
                "The data is not an Avro container file, which starts with Obj. "
                "For single values, leave container=True out."
            )
        try:
            return self._records(data)
        except Reject:
            raise
        except Exception as error:
            raise unreadable(error) from error

    def _records(self, data: bytes) -> list[Any]:
        file = BytesIO(data)
        file.seek(len(MAGIC))
        header: Any = schemaless_reader(file, _HEADER)
        read = self._prepare(header["meta"]["avro.schema"])
        codec = header["meta"].get("avro.codec", b"null")
        records: list[Any] = []
        room = self._max_bytes
        while file.tell() < len(data):
            block: Any = schemaless_reader(file, _BLOCK)
            if block["sync"] != header["sync"]:
                raise Reject("The Avro container is damaged: a block has the wrong sync marker.")
            content = self._decompress(codec, block["data"], room)
            room -= len(content)
            end, count = 0, block["count"]
            if count > len(content):  # every record takes a byte
                raise EOFError
            for _ in range(count):
                record, end = read(content, end)
                records.append(record)
            if end > len(content):
                raise EOFError
            if end < len(content):
                raise Reject("The Avro container is damaged: a block has bytes left over.")
        return records

    def _prepare_anew(self, text: bytes) -> Decoder:
        try:
            if len(text) > _MAX_SCHEMA_BYTES:
                raise ValueError(f"it has more than {_MAX_SCHEMA_BYTES:,} bytes")
            parsed = Parsed(from_registry(Schema("AVRO", text.decode())))
            if parsed.takes_no_bytes(parsed.root):
                raise ValueError("its values take no bytes, so a block could claim billions")
            return self._reading.decoder(parsed)
        except Exception as error:
            raise Reject(f"The Avro container's schema cannot be used: {error!s:.300}.") from error

    def _decompress(self, codec: bytes, data: bytes, room: int) -> bytes:
        if codec == b"snappy":
            self._check_room(cramjam.snappy.decompress_raw_len(data[:-4]), room)
            content = bytes(cramjam.snappy.decompress_raw(data[:-4]))
            if zlib.crc32(content).to_bytes(4) != data[-4:]:
                raise Reject("The Avro container is damaged: a block has the wrong checksum.")
        elif codec in _DECOMPRESSORS:
            # A block that is cut short shows when its records are read.
            content = _DECOMPRESSORS[codec]().decompress(data, room + 1)
        elif codec == b"null":
            content = data
        else:
            raise Reject(f"The Avro container has the unknown codec {codec!r:.40}.")
        self._check_room(len(content), room)
        return content

    def _check_room(self, size: int, room: int) -> None:
        if size > room:
            raise Reject(
                f"The Avro container holds more than {self._max_bytes:,} bytes. "
                "If that is expected, raise max_bytes."
            )


def write_container(schema: Node, encoded: list[bytes]) -> bytes:
    sync = os.urandom(16)
    file = BytesIO()
    file.write(MAGIC)
    meta = {"avro.schema": json.dumps(schema).encode(), "avro.codec": b"null"}
    schemaless_writer(file, _HEADER, {"meta": meta, "sync": sync})
    if encoded:
        block = {"count": len(encoded), "data": b"".join(encoded), "sync": sync}
        schemaless_writer(file, _BLOCK, block)
    return file.getvalue()
