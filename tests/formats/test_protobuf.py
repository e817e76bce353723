import json
import sys

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from kpipe import ConfigError, Reject
from kpipe.plugins import resolve
from kpipe_protobuf import Protobuf
from tests.formats.samples import PROTO_FILES, prefix, read, type_name, write

orders = st.fixed_dictionaries(
    {},
    optional={
        "order_id": st.integers(-(2**63), 2**63 - 1),
        "message": st.text(),
        "counts": st.dictionaries(st.text(), st.integers(-(2**31), 2**31 - 1), max_size=3),
        "lines": st.lists(st.fixed_dictionaries({"sku": st.text()}), max_size=3),
        "blob": st.binary(),
        "weight": st.floats(allow_nan=False),
    },
)


@pytest.fixture
def order_id(stand_in):
    """The id of shop/order.proto, which the registry serves as text."""
    stand_in.add("shop/money.proto", PROTO_FILES["shop/money.proto"], "PROTOBUF")
    references = [("shop/money.proto", "shop/money.proto", 1)]
    return stand_in.add("orders-value", PROTO_FILES["shop/order.proto"], "PROTOBUF", references)


@given(fields=orders)
def test_round_trip_as_bytes_and_as_json(shop, fields):
    protobuf, order = Protobuf(shop.Order), shop.Order(**fields)
    assert protobuf.decode(protobuf.encode(order)) == order
    plain = json.loads(json.dumps(protobuf.to_plain(order)))
    assert protobuf.decode(protobuf.encode(plain)) == order


def test_a_schema_is_a_class_a_descriptor_or_a_descriptor_set(shop):
    assert Protobuf(Timestamp).decode(b"\x08\x07") == Timestamp(seconds=7)
    assert Protobuf(Timestamp.DESCRIPTOR).decode(b"") == Timestamp()
    refunds = resolve("formats", "protobuf", schema=shop.file, message="shop.Refund")
    assert refunds.decode(b"\x08\x07").order_id == 7


def test_a_schema_that_names_no_one_type_is_a_fault_of_configuration(shop):
    for call, said in [
        (lambda: Protobuf(shop.file, message="Order"), r"shop\.Order.* but no Order"),
        (lambda: Protobuf(shop.file).decode(b""), "message="),
        (lambda: Protobuf().decode(b""), "schema= or registry="),
        (lambda: Protobuf(Timestamp()), "message class"),
        (lambda: Protobuf(shop.file.with_name("old.proto")), "descriptor_set_out"),
    ]:
        with pytest.raises(ConfigError, match=said):
            call()


def test_framed_bytes_with_a_fixed_schema_get_a_hint(shop):
    with pytest.raises(Reject, match="framing does: give registry="):
        Protobuf(shop.Order).decode(prefix(1) + b"\0\x08\x07")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "missing: id"),
        (b"\x08\x01\x1a\x05\x08\x01\x12\x01\xff", "string is not UTF-8"),
        (b"\x08\x01\x22\x06\x0a\x01a\x12\x01\xff", "string is not UTF-8"),
        (b"\x08\x01\x2b\x32\x01\xff\x32\x01a\x2c", "string is not UTF-8"),
        (b"\x08\x01\x52\x01\xff", "string is not UTF-8"),
    ],
)
def test_proto2_is_checked(shop, data, said):
    assert Protobuf(shop.Legacy).decode(b"\x08\x01\x12\x01a").name == "a"
    with pytest.raises(Reject, match=said):
        Protobuf(shop.Legacy).decode(data)


def test_a_value_of_another_type_is_not_written(shop):
    for value in shop.Refund(), {"ordr_id": 1}, {"order_id": 1.5}, None:
        with pytest.raises(Reject, match=r"shop\.Order"):
            Protobuf(shop.Order).encode(value)


def test_plain_data_keeps_names_and_zeros_and_never_fails(shop):
    assert Protobuf.to_plain(shop.Refund()) == {"order_id": "0"}
    order = shop.Order()
    order.any.Pack(shop.Money(cents=5))
    assert Protobuf.to_plain(order)["any"]["cents"] == "5"
    order.any.type_url = "example.com/Unknown"
    assert "Unknown" in Protobuf.to_plain(order)["@text"]
    assert str(2**60) in Protobuf.to_plain(shop.Order(at={"seconds": 2**60}))["@text"]


def test_text_with_imports_is_read_and_written_with_no_local_schema(resolver, order_id, shop):
    framed = resolver.frame(Protobuf())
    order = shop.Order(total={"cents": 5}, at={"seconds": 9}, counts={"a": 1})
    data = prefix(order_id) + b"\0" + order.SerializeToString()
    assert Protobuf.to_plain(read(framed, data)) == Protobuf.to_plain(order)
    assert write(framed, read(framed, data)) == write(framed, Protobuf.to_plain(order)) == data


def test_indexes_count_written_messages_and_classes_need_no_compiler(
    resolver, order_id, shop, monkeypatch
):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    framed = resolver.frame(Protobuf([shop.Order, shop.Line, shop.Refund]))
    for indexes, value in [
        (b"\0", shop.Order(order_id=7)),
        (b"\x02\x02", shop.Refund(order_id=7)),
        (b"\x04\0\0", shop.Line(sku="a")),  # after a map field
    ]:
        data = prefix(order_id) + indexes + value.SerializeToString()
        assert write(framed, value) == data
        assert read(framed, data) == read(framed, data) == value
        assert type_name(framed, data) == value.DESCRIPTOR.full_name
    assert read(framed, prefix(order_id) + b"\x02\0") == shop.Order()


def test_text_without_a_compiler_says_what_to_install(stand_in, resolver, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    schema_id = stand_in.add("a", "message NeverCompiled {}", "PROTOBUF")
    with pytest.raises(ConfigError, match="pip install grpcio-tools"):
        read(resolver.frame(Protobuf()), prefix(schema_id) + b"\0")


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        (b"\x02\x02\x08\x07", r"is a shop\.Refund, not a shop\.Order"),
        (b"\x02\x80\x01", r"no message at the indexes \[64\]"),
        (b"\x02\x01", "indexes"),
        (b"\xfe\xff\x07", "indexes"),
        (b"", "indexes"),
        (b"\0\xff", "does not match schema 2"),
    ],
)
def test_a_wrong_type_or_index_is_rejected(resolver, order_id, shop, rest, said):
    with pytest.raises(Reject, match=said):
        read(resolver.frame(Protobuf(shop.Order)), prefix(order_id) + rest)


def test_confluents_own_spelling_and_imports_compile(stand_in, resolver):
    text = """
        syntax = "proto3";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message Stock {
          repeated CountsEntry counts = 1 [(confluent.field_meta) = { doc: "by shelf" }];
          confluent.type.Decimal price = 2;
          google.type.Date day = 3;
          message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
          message Shelf {}
        }
    """
    mark = prefix(stand_in.add("orders-value", text, "PROTOBUF"))
    framed = resolver.frame(Protobuf())
    stock = read(framed, write(framed, {"counts": {"a": 1}, "day": {"year": 2020}}))
    assert (dict(stock.counts), stock.day.year) == ({"a": 1}, 2020)
    assert type_name(framed, mark + b"\x04\0\x02") == "Stock.Shelf"


def test_two_versions_of_a_message_do_not_clash(stand_in, resolver):
    framed = resolver.frame(Protobuf())
    for field in "old", "new":
        schema_id = stand_in.add("a", f"message M {{ optional int32 {field} = 1; }}", "PROTOBUF")
        assert Protobuf.to_plain(read(framed, prefix(schema_id) + b"\0\x08\x07")) == {field: 7}


@pytest.mark.parametrize(
    ("text", "said"),
    [("message M { oops }", "does not compile"), ('import "a.proto"; message M {}', "a.proto")],
)
def test_a_broken_schema_rejects_its_records(stand_in, resolver, text, said):
    with pytest.raises(Reject, match=said):
        read(resolver.frame(Protobuf()), prefix(stand_in.add("a", text, "PROTOBUF")) + b"\0")


def test_descriptors_are_preferred_unless_they_come_mangled(stand_in, resolver):
    descriptor = Protobuf(Timestamp).own_schema().text
    served = stand_in.add("a", "message Text {}", "PROTOBUF", serialized=descriptor)
    mangled = stand_in.add("a", "message Text {}", "PROTOBUF", serialized="\n\x07default\x12")
    framed = resolver.frame(Protobuf())
    assert read(framed, prefix(served) + b"\0\x08\x07").seconds == 7
    assert type_name(framed, prefix(mangled) + b"\0") == "Text"
