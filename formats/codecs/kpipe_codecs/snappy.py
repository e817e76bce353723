"""Snappy, in its three incompatible forms."""

from collections.abc import Iterator
from typing import Literal, get_args

lazy import cramjam

from kpipe import ConfigError
from kpipe_codecs.capped import MAX_BYTES, CappedCodec

Form = Literal["raw", "framed", "xerial"]

_FRAMED_MAGIC = b"\xff\x06\x00\x00sNaPpY"
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + (1).to_bytes(4) * 2  # the version, and the oldest that can read it
_XERIAL_BLOCK_BYTES = 32 << 10


class Snappy(CappedCodec):
    """Writes `form`, and reads all three. Decodes at most `max_bytes`."""

    def __init__(self, *, form: Form = "raw", max_bytes: int = MAX_BYTES) -> None:
        super().__init__(max_bytes)
        if form not in get_args(Form):
            raise ConfigError(f"Snappy: form must be one of {get_args(Form)}, not {form!r}.")
        self._form = form
        self._snappy = cramjam.snappy

    def encode(self, data: bytes, /) -> bytes:
        if self._form == "raw":
            return bytes(self._snappy.compress_raw(data))
        if self._form == "framed":
            return bytes(self._snappy.compress(data)) or _FRAMED_MAGIC
        parts = [_XERIAL_HEADER]
        for start in range(0, len(data), _XERIAL_BLOCK_BYTES):
            block = bytes(self._snappy.compress_raw(data[start : start + _XERIAL_BLOCK_BYTES]))
            parts += len(block).to_bytes(4), block
        return b"".join(parts)

    def _pieces(self, data: bytes) -> Iterator[bytes]:
        if data.startswith(_FRAMED_MAGIC):
            # The library holds each chunk to 64 KiB, and verifies its checksum.
            for chunk in _framed_chunks(data):
                yield bytes(self._snappy.decompress(_FRAMED_MAGIC + chunk))
            return
        size = 0
        for block in _xerial_blocks(data) if data.startswith(_XERIAL_MAGIC) else [data]:
            # The library allocates what a block declares, and aborts the process if it cannot.
            size += self._snappy.decompress_raw_len(block)
            self._check_size(size)
            yield bytes(self._snappy.decompress_raw(block))


def _framed_chunks(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start + 1 : start + 4], "little")
        yield _whole(data, start, end)
        start = end


def _xerial_blocks(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        if data.startswith(_XERIAL_MAGIC, start):  # it recurs where streams were joined
            start += len(_whole(data, start, start + len(_XERIAL_HEADER)))
            continue
        end = start + 4 + int.from_bytes(data[start : start + 4])
        yield _whole(data, start + 4, end)
        start = end


def _whole(data: bytes, start: int, end: int) -> bytes:
    if end > len(data):
        raise EOFError("it ends in the middle of a block")
    return data[start:end]
