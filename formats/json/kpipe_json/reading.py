"""Reads JSON with msgspec, and with the standard library where msgspec refuses.

orjson turns an integer beyond 64 bits into a float, and looking for one first takes half as long
again as reading a small record. msgspec reads as quickly, and is exact.
"""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from kpipe import Reject

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def decoder(*, allow_nan: bool, decimals: bool) -> Callable[[bytes], Any]:
    loads = msgspec.json.Decoder().decode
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
            return loads(data)
        except ValueError, RecursionError, msgspec.DecodeError:
            pass  # a byte-order mark or NaN may yet be read, and a fault gets its explanation
        return decode_exactly(data)

    return decode_exactly if decimals else decode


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
