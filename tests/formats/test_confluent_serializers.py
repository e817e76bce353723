"""Both directions against confluent-kafka's serializers.

A real Apicurio Registry stands between the two. It has no GUIDs, so the header form goes through
the stand-in.
"""

import json
import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from kpipe import ConfigError, Reject
from kpipe.plugins import resolve
from kpipe.schemas import Reference, Schema
from kpipe_avro import Avro
from kpipe_confluent_sr import SchemaRegistry
from kpipe_protobuf import Protobuf
from tests.formats.samples import PROTO_FILES, prefix, read, record, settled, type_name, write

ORDER = record(id="long", note=["null", "string"])
JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order"}
# By default they first ask for the topic's associations, which neither server has.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(params=["prefix", "header"])
def agree(request):
    """Checks that each side reads what the other writes, and that both write the same."""
    in_header = request.param == "header"
    get = request.getfixturevalue
    url = get("stand_in").url if in_header else get("real_registry")
    client = SchemaRegistryClient({"url": url})
    conf = BY_TOPIC | ({"schema.id.serializer": header_schema_id_serializer} if in_header else {})

    def check(format, value, serializer, deserializer, field="value"):
        topic = uuid.uuid4().hex
        theirs = SerializationContext(topic, field, [])
        data = serializer(client, conf)(value, theirs)
        framed = SchemaRegistry(url, id_in_header=in_header).frame(format, key=field == "key")
        decoded = read(framed, data, theirs.headers)
        assert decoded == value or decoded.SerializeToString() == value.SerializeToString()
        ours, headers = settled(framed.encode_record, decoded, topic, ())
        assert (ours, list(headers)) == (data, theirs.headers)
        assert deserializer(client)(ours, SerializationContext(topic, field, headers)) == value
        return type_name(framed, data, theirs.headers)

    yield check
    client.close()


@pytest.mark.parametrize(
    ("schema", "value", "field"),
    [
        (ORDER, {"id": 7, "note": "żółw"}, "value"),
        ("string", "order-7", "key"),
        ("bytes", b"\x02hello", "value"),
    ],
)
def test_avro(agree, schema, value, field):
    name = agree(
        Avro(),
        value,
        lambda client, conf: AvroSerializer(client, json.dumps(schema), conf=conf),
        lambda client: AvroDeserializer(client, conf=BY_TOPIC),
        field,
    )
    assert name == ("shop.Order" if schema is ORDER else None)


@pytest.mark.parametrize("local", [True, False])
def test_protobuf(agree, shop, local):
    values = shop.Order(order_id=7, total={"cents": 5}), shop.Refund(order_id=7), shop.Line(sku="a")
    for value in values:
        cls = type(value)
        name = agree(
            Protobuf(cls if local else None),
            value,
            lambda client, conf, cls=cls: ProtobufSerializer(cls, client, conf),
            lambda client, cls=cls: ProtobufDeserializer(cls, BY_TOPIC),
        )
        assert name == value.DESCRIPTOR.full_name


def test_json_schema(agree):
    name = agree(
        resolve("formats", "json"),
        {"id": 7},
        lambda client, conf: JSONSerializer(json.dumps(JSON_SCHEMA), client, conf=conf),
        lambda client: JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC),
    )
    assert name == "Order"


def test_what_is_registered_automatically_is_usable_by_others(real_registry, shop):
    resolver = SchemaRegistry(real_registry)
    order = {"id": 7, "note": None}
    data = write(resolver.frame(Avro(ORDER), auto_register=True), order, "auto-avro")
    with SchemaRegistryClient({"url": real_registry}) as client:
        context = SerializationContext("auto-avro", "value")
        assert AvroDeserializer(client, conf=BY_TOPIC)(data, context) == order
    framed = resolver.frame(Protobuf(shop.Order), auto_register=True)
    data = write(framed, shop.Order(total={"cents": 5}), "auto-protobuf")
    assert read(SchemaRegistry(real_registry).frame(Protobuf()), data).total.cents == 5


def test_a_real_registry_serves_references_and_protobuf_text(real_registry):
    resolver = SchemaRegistry(real_registry)
    order = Reference("shop.Order", Schema("AVRO", json.dumps(ORDER)))
    resolver.register("union-value", Schema("AVRO", '["string", "shop.Order"]', (order,)))
    avro = resolver.frame(Avro())
    assert read(avro, write(avro, {"id": 7, "note": None}, "union")) == {"id": 7, "note": None}

    money = Reference("cash.proto", Schema("PROTOBUF", PROTO_FILES["shop/money.proto"]))
    text = 'syntax = "proto3"; import "cash.proto"; message Bill { shop.Money total = 1; }'
    resolver.register("bills-value", Schema("PROTOBUF", text, (money,)))
    protobuf = resolver.frame(Protobuf())
    assert read(protobuf, write(protobuf, {"total": {"cents": 5}}, "bills")).total.cents == 5


def test_a_real_registry_tells_an_unknown_id_from_a_wrong_url(real_registry):
    with pytest.raises(Reject, match="404"):
        read(SchemaRegistry(real_registry).frame(Avro()), prefix(999_999))
    with pytest.raises(ConfigError, match="Check the URL"):
        read(SchemaRegistry(f"{real_registry}/wrong").frame(Avro()), prefix(1))
