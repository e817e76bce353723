"""The part of a position that travels in a commit's metadata.

The text is `kpipe1:` and then base64 of: a CRC-32 of the offset and all that follows; the topic
id, ended by a zero byte; and the ranges' edges, each as a varint of its distance from the last.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import accumulate

from kpipe import Commit, Position

_PREFIX = "kpipe1:"
_CHECKSUM_BYTES = 4


def commit_of(position: Position, limit: int, with_ranges: bool) -> Commit:
    """Leaves out the highest ranges if the text would pass `limit`. They only run again."""
    room = (limit - len(_PREFIX)) // 4 * 3 - _CHECKSUM_BYTES
    body = bytearray((position.topic_id or "").encode() + b"\0")
    edge = position.offset
    for start, end in position.settled if with_ranges else ():
        size = len(body)
        for distance in (start - edge, end - start):
            while distance > 0x7F:
                body.append(distance & 0x7F | 0x80)
                distance >>= 7
            body.append(distance)
        if len(body) > room:
            del body[size:]
            break
        edge = end
    metadata = ""
    if 1 < len(body) <= room:
        metadata = _PREFIX + b64encode(_checksum(position.offset, bytes(body)) + body).decode()
    return Commit(position.offset, metadata, position.leader_epoch)


def position_of(commit: Commit) -> Position:
    """Metadata that is foreign, damaged or written for another offset counts as none."""
    bare = Position(commit.offset, leader_epoch=commit.leader_epoch)
    if not commit.metadata.startswith(_PREFIX):
        return bare
    try:
        data = b64decode(commit.metadata.removeprefix(_PREFIX), validate=True)
        body = data[_CHECKSUM_BYTES:]
        if data[:_CHECKSUM_BYTES] != _checksum(commit.offset, body):
            return bare
        topic_id, distances = body.split(b"\0", 1)
        edges = list(accumulate(_varints(distances), initial=commit.offset))
        settled = tuple(zip(edges[1::2], edges[2::2], strict=True))
        return Position(commit.offset, settled, commit.leader_epoch, topic_id.decode() or None)
    except ValueError:
        return bare


def _checksum(offset: int, body: bytes) -> bytes:
    return zlib.crc32(b"%d:%b" % (offset, body)).to_bytes(_CHECKSUM_BYTES)


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
