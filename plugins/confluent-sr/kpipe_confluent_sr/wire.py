"""How a record names its schema.

A mark is `00` and a 4-byte id, or `01` and a 16-byte GUID; for Protobuf, the message's indexes
follow. It stands before the body, or alone in a header.
"""

from functools import lru_cache
from uuid import UUID

from kpipe import Reject
from kpipe.schemas import MessagePath

KEY_HEADER = "__key_schema_id"
VALUE_HEADER = "__value_schema_id"

MAX_NESTING = 32
_ID_ENDS = {b"\0": 5, b"\1": 17}


def read_mark(data: bytes, has_indexes: bool) -> tuple[int | UUID, MessagePath, int]:
    """The schema's id, the message's path, and where the mark ends."""
    end = _ID_ENDS.get(data[:1])
    if end is None or len(data) < end:
        found = f"starts with {data[:5].hex(' ')}" if data else "is empty"
        raise Reject(
            f"No schema id: the data {found}, and registry framing starts with 00 and a 4-byte id. "
            "If it was written without a registry, read it without one."
        )
    schema_id = UUID(bytes=data[1:end]) if data[0] else int.from_bytes(data[1:end], signed=True)
    if not has_indexes:
        return schema_id, (), end
    count, end = _read_index(data, end)
    if count > MAX_NESTING:
        raise _bad_indexes()
    path = []
    for _ in range(count):
        index, end = _read_index(data, end)
        path.append(index)
    return schema_id, tuple(path) or (0,), end


@lru_cache(maxsize=1024)
def write_mark(schema_id: int | UUID, path: MessagePath) -> bytes:
    if isinstance(schema_id, UUID):
        mark = b"\1" + schema_id.bytes
    else:
        mark = b"\0" + schema_id.to_bytes(4, signed=True)
    if not path:
        return mark
    return mark + b"".join(map(_write_index, [0] if path == (0,) else [len(path), *path]))


def _read_index(data: bytes, start: int) -> tuple[int, int]:
    """A zig-zag varint, which must not be negative."""
    zigzag = 0
    for position, byte in enumerate(data[start : start + 5]):
        zigzag |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            if zigzag & 1:
                break
            return zigzag >> 1, start + position + 1
    raise _bad_indexes()


def _write_index(index: int) -> bytes:
    zigzag = index << 1
    written = bytearray()
    while zigzag >= 0x80:
        written.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    return bytes([*written, zigzag])


def _bad_indexes() -> Reject:
    return Reject(
        "No valid Protobuf message indexes follow the schema id. The record is not Protobuf in "
        "registry framing, or its producer left the indexes out."
    )
