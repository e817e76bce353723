"""What every decompressor promises: bounded output, and a `Reject` for bad data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from kpipe import ConfigError, Reject

MAX_BYTES = 64 << 20


class CappedCodec(ABC):
    nonblocking = True

    def __init__(self, max_bytes: int) -> None:
        self._name = type(self).__name__
        if not isinstance(max_bytes, int) or max_bytes < 1:
            raise ConfigError(f"{self._name}: max_bytes must be 1 or more, not {max_bytes!r}.")
        self._max_bytes = max_bytes

    @abstractmethod
    def _pieces(self, data: bytes) -> Iterator[bytes]:
        """Decompresses. Before making a large piece, it calls `_check_size`."""

    def decode(self, data: bytes, /) -> bytes:
        pieces = []
        size = 0
        try:
            if not data:
                raise ValueError("it is empty")
            for piece in self._pieces(data):
                size += len(piece)
                self._check_size(size)
                pieces.append(piece)
        except Exception as error:
            pieces.clear()  # or the traceback would keep them for as long as the error lives
            if isinstance(error, Reject):
                raise
            raise Reject(
                f"The data is not valid {self._name.lower()}: {error}. "
                "Check the codecs, which are listed in decoding order."
            ) from error
        return b"".join(pieces)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Reject(
                f"The data decompresses to more than {self._max_bytes:,} bytes. "
                f"If that is expected, use kpipe_codecs.{self._name}(max_bytes=...)."
            )
