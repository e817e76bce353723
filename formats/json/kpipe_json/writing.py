"""Writes JSON with orjson, mending the values that it would refuse or turn into null."""

import dataclasses
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
from orjson import OPT_PASSTHROUGH_DATACLASS, Fragment, dumps

from kpipe import Reject
from kpipe.masks import refuse_secrets
from kpipe.models import as_data, is_message, protobuf_format

_DEPTH_PER_CALL = 200  # orjson writes 254 levels, though it reads 1,024

_pack = msgspec.msgpack.Encoder().encode
_PACKED_NAN_OR_INFINITY = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def encoder(*, allow_nan: bool) -> Callable[[Any], bytes]:
    def encode(value: Any, /) -> bytes:
        try:
            data = dumps(value, _other)
            if not data.rpartition(b"null")[1] or is_surely_finite(value):  # NaN becomes null
                return data
        except TypeError, ValueError, OverflowError:
            pass
        try:
            return dumps(_mended(value, allow_nan, 1), _other)
        except RecursionError:
            raise Reject("cannot write JSON: it contains itself, or is nested too deeply") from None
        except (TypeError, ValueError) as error:
            with suppress(RecursionError):
                refuse_secrets(value)
            raise Reject(f"cannot write JSON: {error}") from None

    return encode


def is_surely_finite(value: Any) -> bool:
    """MessagePack shows each float's bits, in a fraction of the time that walking the value takes.

    Raises `TypeError` if the value holds a model, which msgspec may see differently from orjson.
    """
    dumps(value, Decimal.is_finite, OPT_PASSTHROUGH_DATACLASS)
    return not _PACKED_NAN_OR_INFINITY.search(_pack(value))


def _other(value: Any) -> object:
    if isinstance(value, Decimal) and value.is_finite():
        return Fragment(str(value))
    if (data := _from_model(value)) is value:
        raise TypeError
    return data


def _from_model(value: Any) -> Any:
    """A model or a Protobuf message as plain data, and anything else as it is."""
    if is_message(type(value)):
        return protobuf_format().to_plain(value)
    return as_data(value, (Decimal,))


def _mended(value: Any, allow_nan: bool, depth: int) -> Any:
    if value is None or isinstance(value, (str, bool)):
        return value
    if depth % _DEPTH_PER_CALL == 0:
        return Fragment(dumps(_mended(value, allow_nan, 1), _other))
    if isinstance(value, Enum):
        return _mended(value.value, allow_nan, depth)
    if isinstance(value, int):
        return Fragment(int.__repr__(value))
    if isinstance(value, (float, Decimal)):
        return _number(value, allow_nan)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = _attributes(value)
    elif not isinstance(value, (dict, frozendict, list, tuple)):
        value = _from_model(value)
    if isinstance(value, (dict, frozendict)):
        return {name: _mended(member, allow_nan, depth + 1) for name, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_mended(item, allow_nan, depth + 1) for item in value]
    return value


def _number(number: float | Decimal, allow_nan: bool) -> object:
    if isinstance(number, Decimal) and number.is_finite():
        return number
    if math.isfinite(number):
        return float(number)
    if allow_nan:
        return Fragment(json.dumps(float(number)))
    raise ValueError(f"{number} is not a JSON number. Replace it, or pass allow_nan=True")


def _attributes(instance: Any) -> dict[str, Any]:
    """What orjson writes of a dataclass."""
    names = getattr(instance, "__dict__", None) or [f.name for f in dataclasses.fields(instance)]
    return {name: getattr(instance, name) for name in names if not name.startswith("_")}
