import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

import msgspec
import pydantic
import pytest

import kpipe
from tests.formats.samples import MONEY, TIMESTAMP, prefix, record
from tests.sources.runs import avro, finish, outcome

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


class Status(Enum):
    PAID = "PAID"


@dataclass
class AsDataclass:
    id: int
    total: Decimal
    at: datetime
    status: Status
    blob: bytes = b""


class AsStruct(msgspec.Struct):
    id: int
    total: Decimal
    at: datetime
    status: Status
    blob: bytes = b""


class AsPydantic(pydantic.BaseModel):
    id: int
    total: Decimal
    at: datetime
    status: Status
    blob: bytes = b""


each_kind = pytest.mark.parametrize("model", [AsDataclass, AsStruct, AsPydantic])
GOOD = {"id": 1, "total": "9.90", "at": "2030-01-31T12:00:00Z", "status": "PAID"}


@each_kind
def test_json_is_validated_and_a_bad_field_is_named(kafka, topic_of, model):
    exact = json.dumps(GOOD).replace('"9.90"', "12345678901234567.89").encode()
    faults = {"id": [1.5, True, None, "secret"], "status": ["LOST"], "at": ["noon"]}
    bad = [(field, value) for field, values in faults.items() for value in values]
    values = [b"\xef\xbb\xbf" + json.dumps(GOOD).encode(), exact]
    values += [*(GOOD | {field: value} for field, value in bad), {"id": 1}, b"{"]
    got, errors = outcome(kpipe.json(topic_of(values), kafka.config(), model=model))
    assert got == [
        model(id=1, total=Decimal(total), at=NOON, status=Status.PAID)
        for total in ("9.90", "12345678901234567.89")
    ]
    *invalid, missing, not_json = errors
    for (field, _), error in zip(bad, invalid, strict=True):
        assert f"not a valid {model.__name__}" in error
        assert f"$.{field}" in error
        assert "secret" not in error
    assert "total" in missing
    assert "not valid JSON" in not_json


@each_kind
def test_a_model_is_read_from_avro_and_written_back(kafka, topic_of, model):
    status = {"type": "enum", "name": "Status", "symbols": ["PAID"]}
    schema = record(id="long", total=MONEY, at=TIMESTAMP, status=status, blob="bytes")
    order = {"id": 1, "total": Decimal("9.90"), "at": NOON, "status": "PAID", "blob": b"\xff"}
    topic, output, seen = topic_of([avro(schema, order)]), kafka.topic(), []
    stream = kpipe.avro(topic, kafka.config(), schema=schema, model=model)
    finish(stream.peek(seen.append).to_kafka(output))
    assert seen == [model(**order | {"status": Status.PAID})]
    assert [message.value() for message in kafka.read(output)] == [avro(schema, order)]


@each_kind
def test_a_model_written_as_json_has_its_own_fields_only(kafka, topic_of, model):
    topic, output = topic_of([GOOD | {"password": "x"}]), kafka.topic()
    finish(kpipe.json(topic, kafka.config(), model=model).to_kafka(output))
    [written] = [json.loads(m.value(), parse_float=str) for m in kafka.read(output)]
    assert written == GOOD | {"blob": ""}


@dataclass
class Tree:
    name: str = "leaf"
    children: dict[str, list[Tree | None]] | None = None


class Forest(msgspec.Struct):
    trees: tuple[Tree, ...]


def test_defaults_are_written_however_deep_they_lie(kafka, topic_of):
    topic, output = topic_of([{"trees": [{"children": {"a": [None, {}]}}]}]), kafka.topic()
    finish(kpipe.json(topic, kafka.config(), model=Forest).to_kafka(output))
    leaf = {"name": "leaf", "children": None}
    [written] = kafka.read(output)
    assert json.loads(written.value()) == {"trees": [leaf | {"children": {"a": [None, leaf]}}]}


@pytest.mark.parametrize("number", ["0.1234567890123456789", "1E-400", "9007199254740993.0", "0.1"])
def test_pydantic_gets_a_decimal_exactly(kafka, topic_of, number):
    topic = topic_of([json.dumps(GOOD).replace('"9.90"', number).encode()])
    [got], _ = outcome(kpipe.json(topic, kafka.config(), model=AsPydantic))
    assert got.total == Decimal(number)


@dataclass
class Line:
    sku: str


@dataclass
class Order:
    order_id: int
    counts: dict[str, int]
    lines: list[Line]
    at: datetime | None = None
    blob: bytes | None = None


def test_a_model_is_read_from_protobuf_and_written_back(kafka, topic_of, shop):
    full = shop.Order(order_id=2**60 + 1, counts={"a": 1}, lines=[{"sku": "x"}], blob=b"\xff")
    full.at.FromDatetime(NOON)
    topic = topic_of([full.SerializeToString(), b""])
    output, seen = kafka.topic(), []
    stream = kpipe.protobuf(topic, kafka.config(), schema=shop.Order, model=Order)
    finish(stream.peek(seen.append).to_kafka(output))
    assert seen == [Order(2**60 + 1, {"a": 1}, [Line("x")], NOON, b"\xff"), Order(0, {}, [])]
    assert [shop.Order.FromString(m.value()) for m in kafka.read(output)] == [full, shop.Order()]


def test_a_strict_pydantic_model_reads_json_in_registry_framing(kafka, topic_of, stand_in):
    class Strict(pydantic.BaseModel, strict=True):
        id: int
        at: datetime

    mark = prefix(stand_in.add("orders-value", {"title": "Order"}, "JSON"))
    topic = topic_of([mark + json.dumps(GOOD | {"id": n}).encode() for n in (1, "2")])
    got, [error] = outcome(kpipe.json(topic, kafka.config(), model=Strict, registry=stand_in.url))
    assert got == [Strict(id=1, at=NOON)]
    assert "$.id" in error


def test_a_type_that_no_data_could_match_is_refused_when_built():
    class Plain:
        pass

    @dataclass
    class Holder:
        inner: Plain

    for model in Plain, Holder, Line("an instance"):
        with pytest.raises(kpipe.ConfigError, match="model= takes a dataclass"):
            kpipe.json("orders", model=model)


def test_mypy_sees_the_type_down_the_chain(tmp_path):
    program = """
from dataclasses import dataclass
from typing import Any, assert_type
from google.protobuf.duration_pb2 import Duration
import kpipe
from kpipe import Stream

@dataclass
class Order:
    id: int

assert_type(kpipe.json("t", model=Order, registry="u").pipe(lambda o: o.id), Stream[int])
assert_type(kpipe.avro("t", model=Order).with_schema_registry("u").skip_bytes(0), Stream[Order])
assert_type(kpipe.avro("t", schema={}, container=True), Stream[Any])
assert_type(kpipe.protobuf("t", schema=Duration, codecs=["gzip"]), Stream[Duration])
assert_type(kpipe.protobuf("t", schema=Duration, model=Order), Stream[Order])
assert_type(kpipe.custom("t", format="avro", model=Order), Stream[Order])
assert_type(kpipe.bytes("t", key_format="string"), Stream[bytes])
def takes_order(order: Order) -> None: ...
def takes_text(text: str) -> None: ...
kpipe.multi().avro("t", lambda s: s.to_custom(takes_order), model=Order)
kpipe.multi().avro("t", lambda s: s.to_custom(takes_text), model=Order)  # type: ignore
kpipe.json("t", model=Order).filter(lambda o: o.total)  # type: ignore[attr-defined]
kpipe.json("t", codec=["gzip"])  # type: ignore[call-overload]
"""
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", program]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
