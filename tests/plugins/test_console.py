import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpipe import TOMBSTONE, Record
from kpipe.plugins import resolve

CONSOLE = resolve("sinks", "console")


def test_a_record_is_one_line_of_json(capsys):
    when = datetime(2024, 5, 1, tzinfo=UTC)
    CONSOLE(Record({"é": 2**70}, b"k", [("h", b"1"), ("h", None)], "orders", 3, 41, when))
    assert capsys.readouterr().out == (
        '{"topic":"orders","partition":3,"offset":41,"timestamp":"2024-05-01T00:00:00+00:00",'
        '"key":"k","headers":[["h","1"],["h",null]],"value":{"é":1180591620717411303424}}\n'
    )


@dataclass
class Login:
    user: str
    password: str = field(repr=False)


def looped():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "ending"),
    [
        (TOMBSTONE, '"tombstone":true'),
        (None, '"value":null'),
        (b"", '"value":""'),
        (b"\xff\0", '"value":{"$base64":"/wA="}'),
        (float("nan"), '"value":{"$float":"nan"}'),
        (Decimal("12345678901234567.89"), '"value":12345678901234567.89'),
        ({1: "a", "1": "b"}, '"value":{"$map":[[1,"a"],["1","b"]]}'),
        ([None, float("inf"), b"a"], '"value":[null,{"$float":"inf"},"a"]'),
        ({"a": [None, float("nan")]}, '"value":{"a":[null,{"$float":"nan"}]}'),
        ([None, Login("ann", "sesame")], '"value":[null,{"user":"ann"}]'),
        ([Login("ann", "sesame")], '"value":[{"user":"ann"}]'),
        (range(3), '"value":{"$repr":"range(0, 3)"}'),
        (looped(), '"value":{"$repr":"[[...]]"}'),
    ],
)
def test_any_value_is_shown(value, ending):
    assert CONSOLE.line(Record(value)).endswith(f'"headers":[],{ending}}}')


@given(st.text() | st.text("\x1b\x7f\x9b\u202e\u2028\n\\\U000e0001"))
def test_control_characters_are_escaped_without_loss(text):
    line = CONSOLE.line(Record({text: text}, text.encode(), topic=text))
    shown = json.loads(line)
    assert line.isprintable()
    assert (shown["value"], shown["key"], shown["topic"]) == ({text: text}, text, text)


def test_lines_are_whole_and_flushed_whatever_the_encoding(monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, encoding="ascii"))
    values = [f"é{number}" * 3000 for number in range(50)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(CONSOLE, map(Record, values)))
    lines = written.getvalue().splitlines()
    assert sorted(json.loads(line)["value"] for line in lines) == sorted(values)
