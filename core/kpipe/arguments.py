"""Checks on the numbers and names that users pass while building."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import TypeGuard

from kpipe.errors import ConfigError

Duration = float | timedelta

_TOPIC = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}")
_LONGEST_SECONDS = 365 * 86_400


def seconds(what: str, given: Duration, *, zero: bool = False) -> float:
    value = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise ConfigError(f"{what} is a number of seconds or a timedelta, not {given!r}.")
    if not 0 <= value <= _LONGEST_SECONDS or (value == 0 and not zero):
        least = "0 or more" if zero else "more than 0"
        raise ConfigError(f"{what} must be {least}, and at most a year, not {given!r}.")
    return float(value)


def positive_count(what: str, given: int, *, zero: bool = False) -> int:
    least = 0 if zero else 1
    if isinstance(given, bool) or not isinstance(given, int) or given < least:
        raise ConfigError(f"{what} is a whole number, {least} or more, not {given!r}.")
    return given


def is_topic_name(given: object) -> TypeGuard[str]:
    return isinstance(given, str) and _TOPIC.fullmatch(given) is not None


def topic_name(given: object) -> str:
    if not is_topic_name(given):
        shown = "A dict" if isinstance(given, Mapping) else repr(given)  # a config holds secrets
        raise ConfigError(
            f"{shown} is not a topic's name, which has up to 249 letters, digits, '.', '_' and "
            "'-'. To read several topics, pass a list, or a pattern from re.compile()."
        )
    return given
