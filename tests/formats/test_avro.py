import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpipe import ConfigError, Reject
from kpipe.plugins import resolve
from kpipe.schemas import Schema
from kpipe_avro import Avro, Catalog
from tests.formats.samples import MONEY, TIMESTAMP, logical, prefix, record

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
CREATED, DELETED = record("Created", id="long"), record("Deleted", id="long")
PAIR = {"type": "fixed", "name": "Pair", "size": 2}
STATE = {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}
longs = st.integers(-(2**63), 2**63 - 1)

SCALARS = [
    ("boolean", st.booleans()),
    ("int", st.integers(-(2**31), 2**31 - 1)),
    ("long", longs),
    ("float", st.floats(width=32, allow_nan=False)),
    ("double", st.floats(allow_nan=False)),
    ("string", st.text()),
    ("bytes", st.binary()),
    (MONEY, st.decimals("-9999.99", "9999.99", places=2)),
    (logical("int", "date"), st.dates()),
    (logical("long", "time-micros"), st.times()),
    (logical("long", "timestamp-micros"), st.datetimes(timezones=st.just(UTC))),
    (logical("long", "local-timestamp-micros"), st.datetimes()),
    (logical("string", "uuid"), st.uuids()),
    (["float", "double", "long", "string"], longs | st.floats(allow_nan=False) | st.text()),
]


@st.composite
def schemas(draw, name="R"):
    """A schema, and a strategy for its values."""
    shape = draw(st.sampled_from(["scalar", "array", "map", "optional", "record", "record"]))
    if shape == "scalar" or len(name) > 3:
        return draw(st.sampled_from(SCALARS))
    inner, values = draw(schemas(name + "a"))
    if shape == "array":
        return {"type": "array", "items": inner}, st.lists(values, max_size=3)
    if shape == "map":
        return {"type": "map", "values": inner}, st.dictionaries(st.text(), values, max_size=3)
    if shape == "optional":
        return (inner, values) if isinstance(inner, list) else (["null", inner], st.none() | values)
    other, others = draw(schemas(name + "b"))
    return record(name, a=inner, b=other), st.fixed_dictionaries({"a": values, "b": others})


@given(st.data())
def test_round_trip(data):
    schema, values = data.draw(schemas())
    value = data.draw(values)
    avro, container = Avro(schema), Avro(schema, container=True)
    encoded = avro.encode(value)
    assert avro.decode(encoded) == value == fastavro.schemaless_reader(BytesIO(encoded), schema)
    with pytest.raises(Reject):
        avro.decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))])
    assert Avro(container=True).decode(container.encode([value, value])) == [value, value]


def test_a_schema_is_a_dict_text_or_a_path(tmp_path):
    file = tmp_path / "created.avsc"
    file.write_text(json.dumps(CREATED))
    for schema in CREATED, json.dumps(CREATED), file, fastavro.parse_schema(CREATED):
        assert resolve("formats", "avro", schema=schema).decode(b"\x0e") == {"id": 7}


def doubled(leaf, times):
    """A short schema whose value has `2 ** times` leaves."""
    schema = record("R0", it=leaf)
    for n in range(times):
        schema = record(f"R{n + 1}", a=schema, b=f"R{n}")
    return schema


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ("order.avsc", "pathlib.Path"),
        ({"type": "record", "name": "A"}, "lacks 'fields'"),
        (record(a="Missing"), "shop.Missing is not defined"),
        (record(a=logical("bytes", "decimal")), "precision"),
        ({"type": "array", "items": "null"}, "take no bytes"),
        (record(a={"type": "array", "items": record("Empty")}), "take no bytes"),
        ({"type": "array", "items": PAIR | {"size": 0}}, "size must be a positive"),
        (PAIR | {"size": -2}, "size must be a positive"),
        (doubled("null", 60), "more than 100 values of each byte"),
        (record("x" * 501 + ".A", next=["null", "A"]), "namespace has more than 500"),
        pytest.param("[" * 100_000, "cannot be read", id="too deep"),
    ],
)
def test_an_unusable_schema_is_refused_when_built(schema, said):
    with pytest.raises(ConfigError, match=said):
        Avro(schema)


def test_no_schema_is_a_fault_of_configuration():
    assert Avro().needs_registry
    with pytest.raises(ConfigError, match="schema= or registry="):
        Avro().decode(b"\0")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (prefix(1) + b"\x0e\x04hi", "ends after 2 of 9 bytes.*give registry="),
        (b"", "ends too soon"),
        (b"\x0e\x02\xff", "UnicodeDecodeError"),
        (Avro(CREATED, container=True).encode([]), "container=True"),
    ],
)
def test_bytes_that_do_not_decode_exactly_are_rejected(data, said):
    with pytest.raises(Reject, match=said):
        Avro(record(id="long", name="string")).decode(data)


@pytest.mark.parametrize(
    ("schema", "data", "said"),
    [
        ("string", b"\x01", "negative"),
        ("bytes", Avro("long").encode(2**62), "ends too soon"),
        ("double", bytes(7), "ends too soon"),
        ("long", b"\x80" * 10 + b"\0", "more than ten bytes"),
        (STATE, b"\x04", "no symbol 2"),
        (["null", "long"], b"\x01\0", "negative"),
        (["null", "long"], b"\x04", "no branch 2"),
        ({"type": "array", "items": PAIR}, Avro("long").encode(2**40), "ends too soon"),
        ({"type": "array", "items": "long"}, Avro("long").encode(2**62) + b"\2", "ends too soon"),
        (doubled(PAIR, 60), b"abc", "ends too soon"),
        pytest.param(MONEY, Avro("bytes").encode(b"\1" * 4097), "more than 4,096", id="decimal"),
    ],
)
def test_an_impossible_length_or_index_is_rejected(schema, data, said):
    with pytest.raises(Reject, match=said):
        Avro(schema).decode(data)


def test_an_array_may_come_in_blocks_that_state_their_length():
    assert Avro({"type": "array", "items": "long"}).decode(b"\x03\x04\2\4\2\6\0") == [1, 2, 3]


@pytest.mark.parametrize("count", [63, 64, 5000])
def test_an_array_of_numbers_reads_the_same_at_any_length(count):
    numbers = {"type": "array", "items": "long"}
    written = record(before="string", it=numbers, after="long")
    value = {"before": "a", "it": [(-2) ** (n % 64) for n in range(count)], "after": 7}
    assert evolve(value, written, written) == value
    assert evolve(value, written, record(after="long")) == {"after": 7}
    promoted = evolve(value, written, record(it=numbers | {"items": "double"}))["it"]
    assert (promoted, type(promoted[0])) == (value["it"], float)
    with pytest.raises(Reject, match="ends too soon"):
        Avro(written).decode(Avro(written).encode(value)[:-9])


def test_any_name_is_only_a_name():
    name = "a'\"\\\n{0}é"
    value = {name: name, "data": 1, "at": 2}
    avro = Avro(record(**{name: "string"}, data="long", at="long"))
    assert avro.decode(avro.encode(value)) == value


def test_no_text_of_a_schema_becomes_code():
    text = "'\")\nraise SystemExit # {1 / 0} \\"
    state = STATE | {"name": text, "doc": text}
    written = record(text + "R", state=[state, PAIR], old="long") | {"doc": text}
    wanted = record(text + "R", state=[state, PAIR], new="long", more=("string", text))
    wanted["fields"][1]["aliases"] = [text, "old"]
    reader = Avro(wanted, union_names=True).reader(Schema("AVRO", json.dumps(written)), ())
    assert reader.decode(b"\0\2\4") == {"state": (text, "PAID"), "new": 2, "more": text}


def test_a_schema_may_be_deep_and_a_union_wide():
    schema, value = [record(f"R{n}", **{f"f{n}": "long"}) for n in range(300)], {"f299": 2**40}
    for _ in range(40):
        schema, value = {"type": "array", "items": schema}, [value]
    avro = Avro(schema)
    assert avro.decode(avro.encode(value)) == value


def test_trailing_bytes_can_be_allowed():
    assert Avro(CREATED, trailing_bytes=True).decode(b"\x0emore") == {"id": 7}


def test_a_time_beyond_python_is_read_without_logical_types():
    data = Avro("long").encode(2**63 - 1)
    with pytest.raises(Reject, match="logical_types=False"):
        Avro(TIMESTAMP).decode(data)
    assert Avro(TIMESTAMP, logical_types=False).decode(data) == 2**63 - 1


def test_a_decimal_beyond_its_precision_is_not_rounded():
    data = Avro("bytes").encode((123456789).to_bytes(4))
    assert Avro(MONEY).decode(data) == Decimal("1234567.89")


def test_a_duration_keeps_its_months_and_days_apart():
    avro = Avro(logical("fixed", "duration", name="Span", size=12))
    forty_days = bytes([0, 0, 0, 0, 40, 0, 0, 0, 0, 0, 0, 0])
    assert avro.encode(avro.decode(forty_days)) == forty_days


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("long", 1.9),
        ("long", True),
        ("int", 2**31),
        ("boolean", "false"),
        ("boolean", None),
        ("float", 1e40),
        ("double", "1.5"),
        ({"type": "array", "items": "string"}, "abc"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "B"),
        (TIMESTAMP, datetime(2020, 1, 1)),
        (["null", TIMESTAMP], "2020-01-01T00:00"),
        (logical("long", "local-timestamp-millis"), EPOCH),
        (logical("int", "date"), EPOCH),
        (MONEY, 1.5),
        (CREATED, {"id": 1, "di": 2}),
        (CREATED, {}),
        (["null", "long", "string"], 1.5),
    ],
)
def test_a_value_that_would_change_is_rejected_by_its_field(kind, value):
    avro = Avro(record(lines={"type": "array", "items": record("Line", it=kind)}))
    with pytest.raises(Reject, match=r"value\.lines\[0\]\.it"):
        avro.encode({"lines": [{"it": value}]})


def test_logical_values_can_be_given_as_text_and_defaults_are_filled_in():
    avro = Avro(
        record(at=TIMESTAMP, total=MONEY, t=logical("int", "time-millis"), b=("bytes", "ÿ"))
    )
    data = avro.encode({"at": "1970-01-01T01:00+01:00", "total": "1.50", "t": "12:30"})
    assert avro.decode(data) == {"at": EPOCH, "total": 1.5, "t": time(12, 30), "b": b"\xff"}


def test_a_union_keeps_each_value_as_it_is():
    avro = Avro([logical("int", "date"), "string", {"type": "array", "items": "long"}])
    for value in "2020-01-01", date(2020, 1, 1), [1, 2]:
        assert avro.decode(avro.encode(value)) == value
    assert avro.decode(avro.encode((1, 2))) == [1, 2]


def test_records_that_look_alike_are_never_guessed():
    avro = Avro([CREATED, DELETED], union_names=True)
    with pytest.raises(Reject, match="fits Created and Deleted"):
        avro.encode({"id": 7})
    assert avro.decode(b"\x02\x0e") == ("Deleted", {"id": 7})
    assert avro.encode(("Deleted", {"id": 7})) == b"\x02\x0e"
    assert avro.encode({"-type": "Deleted", "id": 7}) == b"\x02\x0e"


def test_a_record_may_contain_itself():
    avro = Avro(record("Link", next=["null", "Link"]))
    assert avro.decode(avro.encode({"next": {"next": None}})) == {"next": {"next": None}}
    with pytest.raises(Reject, match="RecursionError"):
        avro.decode(b"\x02" * 100_000 + b"\0")


def evolve(value, written, wanted):
    reader = Avro(wanted).reader(Schema("AVRO", json.dumps(written)), ())
    return reader.decode(Avro(written).encode(value))


@pytest.mark.parametrize(
    ("written", "value", "wanted", "expected"),
    [
        ("long", 0, TIMESTAMP, EPOCH),
        ("int", 0, ["null", TIMESTAMP], EPOCH),
        (["null", "long"], 0, ["null", TIMESTAMP], EPOCH),
        (TIMESTAMP, EPOCH, "long", 0),
        (TIMESTAMP, 1000, logical("long", "timestamp-micros"), EPOCH.replace(second=1)),
        (TIMESTAMP, EPOCH, "double", 0.0),
        ("int", 1, ["double", "int"], 1),
        ("int", 1, ["null", "double"], 1.0),
        ("string", "é", "bytes", b"\xc3\xa9"),
        ("bytes", b"\xc3\xa9", "string", "é"),
        (STATE, "PAID", STATE | {"symbols": ["OTHER", "NEW"], "default": "OTHER"}, "OTHER"),
        ([CREATED, DELETED], ("shop.Deleted", {"id": 7}), DELETED, {"id": 7}),
        ("bytes", b"\x01", MONEY, Decimal("0.01")),
        (
            {"type": "array", "items": record("Old", at="long")},
            [{"at": 0}],
            {"type": "array", "items": record("New", at=TIMESTAMP) | {"aliases": ["Old"]}},
            [{"at": EPOCH}],
        ),
    ],
)
def test_the_readers_schema_decides_the_python_type(written, value, wanted, expected):
    found = evolve({"it": value}, record(it=written), record(it=wanted))["it"]
    assert (found, type(found)) == (expected, type(expected))


def test_fields_are_matched_by_name_or_alias_and_the_rest_stepped_over():
    written = record(never=TIMESTAMP, old="long", gone={"type": "map", "values": STATE}, id="long")
    wanted = record(id="long", new="long")
    wanted["fields"][1]["aliases"] = ["old"]
    value = {"never": 2**63 - 1, "old": 1, "gone": {"a": "NEW"}, "id": 7}
    assert evolve(value, written, wanted) == {"id": 7, "new": 1}


def test_no_two_records_share_a_default():
    avro = Avro(record(id="long", tags=({"type": "array", "items": "string"}, [])))
    decode = avro.reader(Schema("AVRO", json.dumps(record(id="long"))), ()).decode
    decode(b"\0")["tags"].append("seen")
    assert decode(b"\0")["tags"] == []


def test_defaults_arrive_as_their_logical_types():
    wanted = record(
        id="long",
        at=(TIMESTAMP, 0),
        maybe=([TIMESTAMP, "null"], 0),
        never=(["null", TIMESTAMP], None),
        total=(MONEY, "\x01"),
        ids=({"type": "array", "items": logical("string", "uuid")}, [str(UUID(int=1))]),
    )
    assert evolve({"id": 7}, record(id="int"), wanted) == {
        "id": 7,
        "at": EPOCH,
        "maybe": EPOCH,
        "never": None,
        "total": Decimal("0.01"),
        "ids": [UUID(int=1)],
    }


def test_an_incompatible_writer_is_rejected_by_the_field():
    with pytest.raises(Reject, match=r"cannot read the writer's.*name"):
        evolve({"id": 7}, record(id="long"), record(id="long", name="string"))
    with pytest.raises(Reject, match="field id cannot take a long"):
        evolve({"id": 7}, record(id="long"), record(id="int"))
    with pytest.raises(Reject, match="State lacks PAID"):
        evolve("PAID", STATE, STATE | {"symbols": ["NEW"]})


def test_a_catalog_resolves_names_across_its_files(tmp_path):
    files = {"a": record(by="Customer"), "z": record("shop.Customer", id="long")}
    for name, schema in (files | {"events": ["shop.Order", "shop.Customer"]}).items():
        (tmp_path / f"{name}.avsc").write_text(json.dumps(schema))
    catalog = Catalog(tmp_path)
    assert Avro(catalog["shop.Order"]).decode(b"\x0e") == {"by": {"id": 7}}
    assert Avro(catalog["events"]).decode(b"\x02\x0e") == {"id": 7}
    with pytest.raises(KeyError, match=r"shop\.Order"):
        catalog["Order"]
    (tmp_path / "y.avsc").write_text(json.dumps(record("shop.Customer", id="string")))
    with pytest.raises(ConfigError, match=r"define shop\.Customer differently"):
        Catalog(tmp_path)


def container_file(schema, values, **options):
    file = BytesIO()
    fastavro.writer(file, schema, values, **options)
    return file.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_a_container_is_read_whole_or_rejected(codec):
    values = [{"id": n} for n in range(300)]
    data = container_file(CREATED, values, codec=codec, sync_interval=100)
    assert Avro(container=True).decode(data) == values
    wider = Avro(record("Created", id="long", new=("int", 1)), container=True)
    assert wider.decode(data)[7] == {"id": 7, "new": 1}
    with pytest.raises(Reject, match="more than 300 bytes"):
        Avro(container=True, max_bytes=300).decode(data)
    for damaged in data[:-20], data[:-1] + bytes([data[-1] ^ 1]), data[1:]:
        with pytest.raises(Reject):
            Avro(container=True).decode(damaged)


def test_a_container_with_a_huge_schema_is_rejected():
    with pytest.raises(Reject, match="schema cannot be used: it has more than 1,048,576 bytes"):
        Avro(container=True).decode(container_file(CREATED | {"doc": "x" * 2**20}, []))


def test_a_schema_with_too_many_types_is_refused():
    wide = record(a=STATE, b=["State"] * 50_000)
    with pytest.raises(ConfigError, match="more than 50,000 fields and branches"):
        Avro(wide)


def test_a_container_of_values_without_bytes_is_rejected():
    with pytest.raises(Reject, match="take no bytes"):
        Avro(container=True).decode(container_file(record(), [{}]))
