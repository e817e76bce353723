import dataclasses
import json
import math
import re
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpipe
from kpipe.plugins import resolve

JSON = resolve("formats", "json")
LENIENT = resolve("formats", "json", allow_nan=True)
DECIMALS = resolve("formats", "json", decimals=True)

EDGES = [2**63, 2**64, 10**18, 10**19, 10**20, 10**400]
integers = st.integers() | st.builds(
    lambda edge, step, sign: sign * (edge + step),
    st.sampled_from(EDGES),
    st.integers(-2, 2),
    st.sampled_from([1, -1]),
)
texts = st.text() | st.text("0123456789-: ", min_size=19)


def documents(floats):
    return st.recursive(
        st.none() | st.booleans() | integers | floats | texts,
        lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
        max_leaves=10,
    )


finite_documents = documents(st.floats(allow_nan=False, allow_infinity=False))


@given(finite_documents, st.sampled_from([None, 0, "\t"]), st.sampled_from([":", ": ", ":\r"]))
def test_reads_what_the_standard_library_writes(value, indent, colon):
    data = json.dumps(value, indent=indent, separators=(",", colon)).encode()
    assert repr(JSON.decode(data)) == repr(value)
    assert repr(JSON.decode(b"\xef\xbb\xbf" + data)) == repr(value)


@given(finite_documents)
def test_the_standard_library_reads_what_is_written(value):
    assert repr(json.loads(JSON.encode(value))) == repr(value)


@given(documents(st.floats()))
def test_lenient_mode_keeps_nan_and_infinity(value):
    assert repr(LENIENT.decode(json.dumps(value).encode())) == repr(value)
    assert repr(json.loads(LENIENT.encode(value))) == repr(value)


def test_a_frozendict_is_written_as_a_dict_is():
    assert JSON.encode(frozendict(a=2**70)) == b'{"a":%d}' % 2**70
    assert LENIENT.encode([frozendict(a=float("nan"))]) == b'[{"a":NaN}]'
    with pytest.raises(kpipe.Reject, match="nan"):
        JSON.encode(frozendict(a=float("nan")))


@pytest.mark.parametrize("number", [2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**400])
@pytest.mark.parametrize(
    "form", ["%d", "[%d]", "[1,%d]", '{"a":%d}', '[" 1111111111111111111111",%d]']
)
def test_integers_at_the_edges_are_exact(number, form):
    text = form % number
    assert repr(JSON.decode(text.encode())) == repr(json.loads(text))
    assert JSON.encode(json.loads(text)) == text.encode()


@given(st.decimals(allow_nan=False, allow_infinity=False))
def test_decimals_are_exact_numbers(number):
    data = JSON.encode([number, None])
    assert json.loads(data, parse_float=Decimal) == DECIMALS.decode(data) == [number, None]


@dataclasses.dataclass
class Reading:
    level: object


def test_datetimes_uuids_and_dataclasses_are_written():
    value = [datetime(2024, 5, 1, tzinfo=UTC), uuid.UUID(int=1), Reading(None)]
    expected = ["2024-05-01T00:00:00+00:00", str(uuid.UUID(int=1)), {"level": None}]
    assert json.loads(JSON.encode(value)) == expected
    assert json.loads(JSON.encode([*value, Reading(2**70)])) == [*expected, {"level": 2**70}]


def test_a_deep_document_is_written_back():
    data = b"[" * 600 + b"]" * 600
    assert JSON.encode(JSON.decode(data)) == data


@pytest.mark.parametrize("format", [JSON, DECIMALS])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"\0\0\0\0\x07{}", "Schema Registry"),
        (b'{"a": }', "line 1 column 7"),
        (b"{} x", "Extra data"),
        (b'"\xff"', "byte 1 is not UTF-8"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b'"\\ud800"', "lone surrogate"),
        (b"[NaN]", "allow_nan=True"),
        (b"1e99999999999999999999", "too large"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
        pytest.param(b"9" * 5000, "4300 digits", id="long"),
    ],
)
def test_bad_json_is_rejected_with_its_fault(format, data, message):
    with pytest.raises(kpipe.Reject, match=re.escape(message)):
        format.decode(data)


def looped():
    value = []
    value.append(value)
    return value


@dataclasses.dataclass
class Derived:
    def __post_init__(self):
        self.ratio = math.nan


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [math.nan]}, "nan is not a JSON number"),
        ([None, Decimal(1), -math.nan], "nan is not a JSON number"),
        ([Derived()], "nan is not a JSON number"),
        (Reading(-math.inf), "-inf is not a JSON number"),
        (Decimal("NaN"), "NaN is not a JSON number"),
        ({1: 2}, "key must be str"),
        ({"a": b"x"}, "bytes"),
        (["\ud800"], "surrogates"),
        (looped(), "contains itself"),
    ],
)
def test_what_json_cannot_hold_is_rejected(value, message):
    with pytest.raises(kpipe.Reject, match=message):
        JSON.encode(value)


def test_bytes_and_string_formats():
    raw, text = resolve("formats", "bytes"), resolve("formats", "string")
    assert raw.decode(b"\xff") == raw.encode(bytearray(b"\xff")) == b"\xff"
    assert raw.encode("é") == text.encode("é") == b"\xc3\xa9"
    assert text.decode(b"\xc3\xa9") == "é"
    with pytest.raises(kpipe.Reject, match="not UTF-8"):
        text.decode(b"\xff")
    for format in (raw, text):
        with pytest.raises(kpipe.Reject, match="not int"):
            format.encode(5)
