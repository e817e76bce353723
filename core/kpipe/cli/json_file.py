"""Reads a file of JSON values, one after another or as one array, and says where each stands."""

import json
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

_SPACE = re.compile(r"[ \t\r\n]*")
_SPACE_IN_ARRAY = re.compile(r"[ \t\r\n,]*")
_LINE_END = re.compile(r"\r\n?|\n")


class BadFile(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def values_in(data: bytes, fraction: Callable[[str], Any], binary: bool) -> list[tuple[int, Any]]:
    """Each value with its line. With `binary`, `{"$base64": text}` stands for bytes."""
    try:
        text = _LINE_END.sub("\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(line, "it is not UTF-8. Save the file as UTF-8") from None

    def members(pairs: list[tuple[str, Any]]) -> Any:
        if len(found := dict(pairs)) < len(pairs):
            [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"the key {name!r:.80} appears twice in one object")
        is_binary = binary and found.keys() == {"$base64"}
        return b64decode(found["$base64"], validate=True) if is_binary else found

    decoder = json.JSONDecoder(
        parse_float=fraction, parse_constant=_refuse_constant, object_pairs_hook=members
    )
    start = _after(_SPACE, text, 0)
    if text.startswith("[", start):
        # Only the syntax, so that a fault in an item is reported at that item's line.
        [_, end] = _value_at(json.JSONDecoder(parse_int=str), text, start, is_record=False)
        if _after(_SPACE, text, end) == len(text):
            return list(_values(decoder, text[: end - 1], start + 1, _SPACE_IN_ARRAY))
    return list(_values(decoder, text, start, _SPACE))


def _values(
    decoder: json.JSONDecoder, text: str, start: int, space: re.Pattern[str]
) -> Iterator[tuple[int, Any]]:
    line, counted, end = 1, 0, None
    while (start := _after(space, text, start)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        # Else `2030-01-31` or `1 000` would pass for several numbers.
        if space is _SPACE and end is not None and text.find("\n", end, start) < 0:
            raise BadFile(line, f"{_glimpse(text, start)!r} follows the value on its line")
        value, end = _value_at(decoder, text, start)
        yield line, value
        start = end


def _value_at(
    decoder: json.JSONDecoder, text: str, start: int, is_record: bool = True
) -> tuple[Any, int]:
    try:
        return decoder.raw_decode(text, start)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        line = text.count("\n", 0, start) + 1
        if not isinstance(error, json.JSONDecodeError):
            raise BadFile(line, str(error)) from None
        # A record that is cut short shows only on a later line, and the fault is in its own.
        line = line if is_record else error.lineno
        where = f"line {error.lineno}, " * (error.lineno != line) + f"column {error.colno}"
        if found := _glimpse(text, error.pos):
            where += f", before {found!r}"
        raise BadFile(line, f"not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None


def _glimpse(text: str, start: int) -> str:
    return text[start : start + 12].partition("\n")[0]


def _after(space: re.Pattern[str], text: str, start: int) -> int:
    found = space.match(text, start)
    return found.end() if found else start


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
