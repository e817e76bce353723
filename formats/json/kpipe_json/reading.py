"""Reads JSON with orjson, and with the standard library where orjson would round or refuse."""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import orjson

from kpipe import Reject

# orjson turns an integer outside 64 bits into a float. Such an integer has at least 20 characters,
# sign included, which a nanosecond timestamp has not. Translating a document to the shapes below
# and looking for such a run costs 140 ns on 180 bytes; a regular expression costs 970.
_SHAPES = bytes(
    ord("0" if byte in b"-0123456789" else " " if byte in b":,[ \t\r\n" else "x")
    for byte in range(256)
)
_LONG_RUN = b"0" * 20
_LONG_NUMBER = b" " + _LONG_RUN
_INTEGER = re.compile(rb"-?[0-9]+(?![0-9.eE])")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def decoder(*, allow_nan: bool, decimals: bool) -> Callable[[bytes], Any]:
    loads, shapes, long_run = orjson.loads, _SHAPES, _LONG_RUN
    standard = json.JSONDecoder(
        parse_float=Decimal if decimals else float if allow_nan else _finite,
        parse_constant=(Decimal if decimals else float) if allow_nan else _refuse_constant,
    )

    def decode_exactly(data: bytes, /) -> Any:
        try:
            text = data.removeprefix(BOM_UTF8).decode()
            value = standard.decode(text)
            if _SURROGATE_ESCAPE.search(text):
                # Only the standard library reads a lone surrogate, and nothing can write one.
                json.dumps(value, ensure_ascii=False, default=str).encode()
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise Reject(f"not valid JSON: {_fault(data, error)}") from None
        return value

    def decode(data: bytes, /) -> Any:
        try:
            # rpartition measures faster than `in` and find, on small and on large documents.
            if not data.translate(shapes).rpartition(long_run)[1] or not _has_big_integer(data):
                return loads(data)
        except ValueError:
            pass  # a byte-order mark or NaN may yet be read, and a fault gets its explanation
        return decode_exactly(data)

    return decode_exactly if decimals else decode


def _has_big_integer(data: bytes) -> bool:
    """Never misses one. It may take digits that follow a space in a string for one."""
    shapes = b" " + data.translate(_SHAPES)
    start = -1
    while (start := shapes.find(_LONG_NUMBER, start + 1)) >= 0:
        found = _INTEGER.match(data, start)
        if found and (len(found[0]) > 20 or not -(2**63) <= int(found[0]) < 2**64):
            return True
    return False


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text[:40]} is too large for a float. decimals=True reads it")
    return number


def _refuse_constant(name: str) -> float:
    raise ValueError(f"{name} is not a JSON number. The format's allow_nan=True reads it")


def _fault(data: bytes, error: Exception) -> str:
    if not data:
        return "it is empty"
    if data[0] == 0:
        return (
            "it starts with a zero byte, as Schema Registry framing does. Pass registry=, or "
            "drop the framing with skip_bytes(5)."
        )
    match error:
        case UnicodeDecodeError():
            return f"byte {error.start} is not UTF-8"
        case UnicodeEncodeError():
            return "a string holds a lone surrogate"
        case RecursionError():
            return "it is nested too deeply"
        case ArithmeticError():
            return "a number's exponent is too large"
    return str(error)
