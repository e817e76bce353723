"""Whether one value fits a primitive, enum, fixed or logical type."""

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from math import inf
from numbers import Integral
from typing import Any
from uuid import UUID

from kpipe_avro.parsed import logical_type_of
from kpipe_avro.schema import Node, kind_of

Check = Callable[[Any], Any]
"""Returns the value as fastavro should get it, or raises `Mismatch`."""

_FLOAT_MAX = 3.4028235677973362e38  # anything larger rounds to infinity
_FLOAT_DIGITS = 17
_FLOAT_EXPONENT = 308


class Mismatch(Exception):
    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path


def wrong(wanted: str, value: Any) -> Mismatch:
    return Mismatch(f"must be {wanted}, not {type(value).__name__} {value!r:.40}")


def scalar_check(node: Node) -> Check:
    logical = _LOGICAL.get(f"{kind_of(node)}-{logical_type_of(node)}")
    if kind_of(node) in ("float", "double"):
        return _taking_decimals(_plain(node))
    return _logical(_plain(node), *logical) if logical else _plain(node)


def _taking_decimals(check_float: Check) -> Check:
    """A `Decimal` is taken if it has no more digits than a float is written with."""

    def check(value: Any) -> Any:
        if type(value) is Decimal and value.is_finite():
            digits = len(value.normalize().as_tuple().digits)
            if digits <= _FLOAT_DIGITS and abs(value.adjusted()) < _FLOAT_EXPONENT:
                value = float(value)
        return check_float(value)

    return check


def _is_integer(value: Any, bits: int) -> bool:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    return is_whole and -(1 << bits - 1) <= value < 1 << bits - 1


def _is_number(value: Any, largest: float) -> bool:
    if isinstance(value, float):
        return not largest < abs(value) < inf
    return _is_integer(value, 64)


def _plain(node: Node) -> Check:
    kind = kind_of(node)
    tests: dict[str, Callable[[Any], bool]] = {
        "null": lambda value: value is None,
        "boolean": lambda value: isinstance(value, bool),
        "int": lambda value: _is_integer(value, 32),
        "long": lambda value: _is_integer(value, 64),
        "float": lambda value: _is_number(value, _FLOAT_MAX),
        "double": lambda value: _is_number(value, inf),
        "string": lambda value: isinstance(value, str),
        "bytes": lambda value: isinstance(value, bytes),
        "fixed": lambda value: isinstance(value, bytes) and len(value) == node["size"],
        "enum": lambda value: isinstance(value, str) and value in node["symbols"],
    }
    fits = tests[kind]
    wanted = f"an Avro {kind}"
    if kind == "enum":
        wanted = f"one of {node['symbols']}"
    elif kind == "fixed":
        wanted = f"{node['size']} bytes"

    def check(value: Any) -> Any:
        if not fits(value):
            raise wrong(wanted, value)
        return value

    return check


def _logical(
    check_plain: Check, wanted: str, parse: Callable[[str], Any], fits: Callable[[Any], bool]
) -> Check:
    """Takes the Python type, its text form, or the underlying Avro value."""

    def check(value: Any) -> Any:
        try:
            is_whole_amount = parse is Decimal and type(value) is int
            parsed = parse(value) if isinstance(value, str) or is_whole_amount else value
            return parsed if fits(parsed) else check_plain(value)
        except ValueError, ArithmeticError, Mismatch:
            raise wrong(wanted, value) from None

    return check


def _is_datetime(value: Any, *, aware: bool) -> bool:
    return isinstance(value, datetime) and (value.utcoffset() is not None) == aware


_Logical = tuple[str, Callable[[str], Any], Callable[[Any], bool]]
_INSTANT: _Logical = (
    "a datetime with a time zone",
    datetime.fromisoformat,
    lambda value: _is_datetime(value, aware=True),
)
_LOCAL: _Logical = (
    "a datetime without a time zone",
    datetime.fromisoformat,
    lambda value: _is_datetime(value, aware=False),
)
_TIME: _Logical = (
    "a time without a time zone",
    time.fromisoformat,
    lambda value: isinstance(value, time) and value.tzinfo is None,
)
_DATE: _Logical = (
    "a date",
    date.fromisoformat,
    lambda value: isinstance(value, date) and not isinstance(value, datetime),
)
_DECIMAL: _Logical = (
    "a finite Decimal",
    Decimal,
    lambda value: isinstance(value, Decimal) and value.is_finite(),
)
_UUID: _Logical = ("a UUID", UUID, lambda value: isinstance(value, UUID))
_LOGICAL = {
    "long-timestamp-millis": _INSTANT,
    "long-timestamp-micros": _INSTANT,
    "long-local-timestamp-millis": _LOCAL,
    "long-local-timestamp-micros": _LOCAL,
    "int-time-millis": _TIME,
    "long-time-micros": _TIME,
    "int-date": _DATE,
    "bytes-decimal": _DECIMAL,
    "fixed-decimal": _DECIMAL,
    "string-uuid": _UUID,
    "fixed-uuid": _UUID,
}
