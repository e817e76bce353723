"""Reads a file of JSON values, one after another or as one array, and says where each stands.

It holds a stretch of the file at a time, so the file may be of any size.
"""

import io
import json
import re
import shutil
import tempfile
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

_NOT_SPACE = re.compile(r"[^ \t\n]")
_STRETCH = 4 << 20  # characters; a value that straddles two stretches is parsed twice
_GLIMPSE = 12
_SLIPS = {
    ("```",): ". Remove the Markdown fence",
    ("//", "/*", "#"): ". JSON has no comments",
    ("'", "\u201c", "\u201d"): '. JSON has only the plain double quote, "',
    ("True", "False", "None"): ". JSON has true, false and null",
}


class BadFile(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def values_in(
    file: BinaryIO, fraction: Callable[[str], Any], binary: bool
) -> Iterator[tuple[int, Any]]:
    """Each value with its line. With `binary`, `{"$base64": text}` stands for bytes."""

    def members(pairs: list[tuple[str, Any]]) -> Any:
        if len(found := dict(pairs)) < len(pairs):
            [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"the key {name!r:.80} appears twice in one object")
        if binary and found.keys() == {"$base64"}:
            return b64decode(found["$base64"], validate=True)
        return found

    decoder = json.JSONDecoder(
        parse_float=fraction, parse_constant=_refuse_constant, object_pairs_hook=members
    )
    with ExitStack() as stack:
        if not file.seekable():  # an array is read twice
            shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile()))
            file = copy
            file.seek(0)
        start, text = file.tell(), io.TextIOWrapper(file, "utf-8-sig")
        stack.callback(text.detach)
        try:
            is_array = _Cursor(text).is_one_array()
            text.seek(start)
            yield from _Cursor(text).items(decoder) if is_array else _Cursor(text).values(decoder)
        except UnicodeDecodeError:
            file.seek(start)
            line = _first_line_not_utf8(file)
            raise BadFile(line, "it is not UTF-8. Save the file as UTF-8") from None


def _first_line_not_utf8(file: BinaryIO) -> int:
    lines = enumerate(file, 1)
    return next((n for n, line in lines if line.decode(errors="ignore").encode() != line), 1)


class _Cursor:
    def __init__(self, file: io.TextIOWrapper) -> None:
        self._file, self._text = file, ""
        self._at = self._counted = 0  # the place, and how far lines are counted
        self._line = 1
        self._dropped_columns = 0  # of the line in which the stretch begins

    def values(self, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
        while self._next():
            yield self._line_here(), self._value(decoder)
            if self._text[self._at : self._at + 1] == "\n":
                self._at += 1
                continue
            # Else `2030-01-31` or `1 000` would pass for several numbers.
            line = self._line_here()
            if self._next() and self._line_here() == line:
                raise BadFile(line, f"{self._glimpse(self._at)!r} follows the value on its line")

    def items(self, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
        self._next()
        self._at += 1
        mark = self._next()
        while mark != "]":
            yield self._line_here(), self._value(decoder)
            if (mark := self._next()) == ",":
                self._at += 1
                self._next()
            elif mark != "]":
                raise self._fault("Expecting ',' or ']'", self._at)
        self._at += 1

    def is_one_array(self) -> bool:
        """Otherwise an array is a record, and more follow."""
        if self._next() != "[":
            return False
        for _ in self.items(json.JSONDecoder(parse_int=str, parse_float=str)):
            pass
        return not self._next()

    def _next(self) -> str:
        """Moves to the next character that is not white space. At the end it is empty."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self, decoder: json.JSONDecoder) -> Any:
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so with a line end after it the fault is not the stretch's.
                if self._text.find("\n", error.pos) >= 0 or not self._read_on():
                    raise self._fault(error.msg.removesuffix(" at"), error.pos) from None
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                raise BadFile(self._line, str(error)) from None
            else:
                if end + _GLIMPSE < len(self._text) or not self._read_on():  # a number may go on
                    self._at = end
                    return value

    def _read_on(self) -> bool:
        if not (more := self._file.read(max(_STRETCH, len(self._text) - self._at))):
            return False
        self._line_here()
        self._dropped_columns = self._column(self._at) - 1
        self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return True

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _column(self, at: int) -> int:
        line_end = self._text.rfind("\n", 0, at)
        return at - line_end + self._dropped_columns * (line_end < 0)

    def _glimpse(self, at: int) -> str:
        return self._text[at : at + _GLIMPSE].partition("\n")[0]

    def _fault(self, problem: str, at: int) -> BadFile:
        # A record that is cut short shows only on a later line, and the fault is in its own.
        line, later = self._line_here(), self._text.count("\n", self._at, at)
        where = f"line {line + later}, " * bool(later) + f"column {self._column(at)}"
        if found := self._glimpse(at):
            where += f", before {found!r}"
        advice = next((text for start, text in _SLIPS.items() if found.startswith(start)), "")
        if found.startswith(("]", "}")) and problem.startswith(
            ("Expecting value", "Expecting pro")
        ):
            advice = ". A value is missing, or a comma is left over"
        return BadFile(line, f"not valid JSON: {problem} at {where}{advice}")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
