"""Avro against Java's reference implementation."""

import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from kpipe_avro import Avro
from tests.bed.jars import KafkaUnavailable, find_java
from tests.bed.kafka import QUICK_START_FLAGS
from tests.bed.registry import maven_artifact
from tests.formats.samples import MONEY, TIMESTAMP, record

SCHEMA = record(
    id="long",
    note=["null", "string"],
    at=TIMESTAMP,
    total=MONEY,
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    weights={"type": "map", "values": {"type": "array", "items": "double"}},
)
SHARED = {"id": -(2**63), "state": "PAID", "weights": {"a": [0.1, 1e300]}}
AT = datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)
VALUE = SHARED | {"note": "żółw", "at": AT, "total": Decimal("-0.02")}
AVRO_JSON = SHARED | {"note": {"string": "żółw"}, "at": -1000, "total": "\xfe"}


@pytest.fixture(scope="module")
def avro_tools():
    try:
        # Not 1.12.0, which narrows a nested double to a float.
        [jar] = maven_artifact("org.apache.avro:avro-tools:1.12.2").glob("*.jar")
        java = [find_java(), *QUICK_START_FLAGS, "-jar", jar]
    except KafkaUnavailable as error:
        pytest.skip(str(error))
    return lambda data, *args: subprocess.check_output([*java, *args, "-"], input=data)


def test_java_writes_the_same_bytes(avro_tools):
    data = avro_tools(json.dumps(AVRO_JSON).encode(), "jsontofrag", json.dumps(SCHEMA))
    assert Avro(SCHEMA).decode(data) == VALUE
    assert Avro(SCHEMA).encode(VALUE) == data


def test_java_reads_a_container(avro_tools):
    lines = avro_tools(Avro(SCHEMA, container=True).encode([VALUE, VALUE]), "tojson")
    assert [json.loads(line) for line in lines.splitlines()] == [AVRO_JSON, AVRO_JSON]


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard"])
def test_javas_container_is_read(avro_tools, codec):
    options = ["--schema", json.dumps(SCHEMA), "--codec", codec]
    data = avro_tools(json.dumps(AVRO_JSON).encode() * 2, "fromjson", *options)
    assert Avro(container=True).decode(data) == [VALUE, VALUE]
