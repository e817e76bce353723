"""The formats "json", "bytes" and "string"."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_json.reading import decoder
lazy from kpipe_json.writing import encoder


class JsonFormat:
    """JSON that never changes a number in silence. Integers of any size are exact.

    `allow_nan` reads and writes `NaN` and `Infinity` as Python's `json` does. `decimals` reads
    numbers that have a fraction or an exponent as `Decimal`.
    """

    nonblocking = True

    def __init__(self, *, allow_nan: bool = False, decimals: bool = False) -> None:
        # Closures, because these are the hottest calls of a pipeline.
        self.decode = decoder(allow_nan=allow_nan, decimals=decimals)
        self.encode = encoder(allow_nan=allow_nan)


class BytesFormat:
    """The bytes as they are. Text is written as UTF-8."""

    nonblocking = True

    def decode(self, data: bytes, /) -> bytes:
        return data

    def encode(self, value: object, /) -> bytes:
        if isinstance(value, str):
            return _utf8(value)
        if isinstance(value, (bytes, bytearray, memoryview)):
            return bytes(value)
        raise _needs_format(value, "bytes or text")


class StringFormat:
    """UTF-8 text."""

    nonblocking = True

    def decode(self, data: bytes, /) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise kpipe.Reject(f"not UTF-8: {error.reason} at byte {error.start}") from None

    def encode(self, value: object, /) -> bytes:
        if isinstance(value, str):
            return _utf8(value)
        raise _needs_format(value, "text")


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise kpipe.Reject(f"character {error.start} is a lone surrogate, not text") from None


def _needs_format(value: object, wanted: str) -> kpipe.Reject:
    return kpipe.Reject(
        f'expected {wanted}, not {type(value).__name__}. Convert it, or choose the format "json".'
    )


@kpipe.hookimpl
def kpipe_formats() -> Mapping[str, Callable[..., Any]]:
    return {"json": JsonFormat, "bytes": BytesFormat, "string": StringFormat}
