"""gzip, zstd and lz4. Their one-shot calls have no cap, or drop all but the first frame."""

import zlib
from collections.abc import Callable, Iterator
from typing import Protocol
lazy from compression import zstd

lazy from lz4 import frame  # type: ignore[import-untyped]

from kpipe import ConfigError
from kpipe_codecs.capped import MAX_BYTES, CappedCodec

# Input goes in by steps too: a decompressor copies whatever it leaves unused.
STEP_BYTES = 64 << 10
_GZIP_WINDOW = 31


class _Frame(Protocol):
    """Decompresses one frame, in the manner of the standard library's bz2 and lzma."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes | None: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _FramesCodec(CappedCodec):
    _new_frame: Callable[[], _Frame]

    def __init__(self, level: int, levels: range, max_bytes: int) -> None:
        super().__init__(max_bytes)
        if level not in levels:
            span = f"{levels[0]} to {levels[-1]}"
            raise ConfigError(f"{self._name}: level must be from {span}, not {level!r}.")
        self._level = level

    def _pieces(self, data: bytes) -> Iterator[bytes]:
        position = 0
        while position < len(data):
            frame = self._new_frame()
            while not frame.eof:
                step = b""
                if frame.needs_input:
                    step = data[position : position + STEP_BYTES]
                    if not step:
                        raise EOFError("it ends in the middle of a frame")
                    position += len(step)
                yield frame.decompress(step, STEP_BYTES)
            position -= len(frame.unused_data or b"")


class _GzipMember:
    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_WINDOW)
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._zlib.decompress(data or self._zlib.unconsumed_tail, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail
        return piece


class Gzip(_FramesCodec):
    """Decodes at most `max_bytes`."""

    def __init__(self, *, level: int = 6, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(level, range(10), max_bytes)
        self._new_frame = _GzipMember

    def encode(self, data: bytes, /) -> bytes:
        return zlib.compress(data, self._level, _GZIP_WINDOW)


class Zstd(_FramesCodec):
    """Decodes at most `max_bytes`."""

    def __init__(self, *, level: int = 3, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(level, range(-7, 23), max_bytes)
        self._new_frame = zstd.ZstdDecompressor
        self._compress = zstd.compress

    def encode(self, data: bytes, /) -> bytes:
        return self._compress(data, self._level)


class Lz4(_FramesCodec):
    """The LZ4 frame format. Decodes at most `max_bytes`."""

    def __init__(self, *, level: int = 0, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(level, range(17), max_bytes)
        self._new_frame = frame.LZ4FrameDecompressor
        self._compress: Callable[[bytes, int], bytes] = frame.compress

    def encode(self, data: bytes, /) -> bytes:
        return self._compress(data, self._level)
