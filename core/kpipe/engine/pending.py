"""Tells a call's finished result from work that is still to be done."""

from concurrent.futures import Future
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from kpipe.errors import ConfigError, Reject, Unavailable
from kpipe.record import Marker, Record
from kpipe.steps import FLAT_MAP, OBSERVER, SINKS

# Types that are known to be mere values, so that most results need one look-up and no other check.
PLAIN: set[type] = {dict, list, tuple, str, bytes, int, float, bool}
_MOST_PLAIN_TYPES = 1000


def is_pending(result: object, step: str, kind: int) -> bool:
    """Whether the call's work is still to be done. Raises if it never will be."""
    cls = type(result)
    if cls is CoroutineType:
        return True
    if cls in PLAIN or result is None:
        return False
    if isawaitable(result) or isinstance(result, Future):
        return True
    if isinstance(result, Reject | Unavailable):
        if kind == OBSERVER:
            return False
        raise result  # it was meant to be raised, and must not pass for success
    if cls in (GeneratorType, AsyncGeneratorType, map):
        if kind != FLAT_MAP and (cls is not map or kind in SINKS):
            raise ConfigError(
                f"{step} returned a {cls.__name__} object, so its work was never done. Return a "
                "value or a list; for several outputs, use flat_map."
            )
    elif not isinstance(result, Record | Marker) and len(PLAIN) < _MOST_PLAIN_TYPES:
        PLAIN.add(cls)
    return False
