import asyncio
import uuid

import pytest

import kpipe
from kpipe_confluent_sr import SchemaRegistry
from tests.bed.waiting import wait_until
from tests.formats.samples import PROTO_FILES, prefix, record
from tests.sources.runs import ORDER, avro, finish, outcome

ADA = {"id": 1, "name": "ada"}


@pytest.mark.parametrize(("fault", "is_async"), [("refused", False), ("503", True)])
def test_a_registry_outage_is_waited_out_in_sight(kafka, topic_of, stand_in, fault, is_async):
    schema_id = stand_in.add("orders-value", ORDER)
    orders = [{"id": n, "name": "x"} for n in range(20)]
    topic = topic_of([avro(ORDER, order, schema_id) for order in orders])
    config, letters, got = kafka.config(), kafka.topic(), []
    if fault == "refused":
        stand_in.stop()
    else:
        stand_in.fault = 503, {"error_code": 50003, "message": "try later"}

    async def append(order):
        got.append(order)

    stream = kpipe.avro(topic, config, registry=stand_in.url).with_dead_letter_topic(letters)
    pipeline = stream.with_commit_interval(0.02).to_custom(append if is_async else got.append)
    with pipeline.start() as handle:
        wait_until(lambda: stand_in.url in str(handle.health()))
        assert handle.is_healthy()
        assert not got
        assert not kafka.committed(config["group.id"], topic).get(0)
        stand_in.fault = None
        if fault == "refused":
            stand_in.start()
        wait_until(lambda: kafka.committed(config["group.id"], topic) == {0: 20})
        wait_until(lambda: stand_in.url not in str(handle.health()))
    assert got == orders
    assert kafka.end_offsets(letters) == {0: 0}


def test_a_silent_registry_holds_neither_the_loop_nor_other_records(kafka, topic_of, stand_in):
    framed = topic_of([avro(ORDER, ADA, stand_in.add("orders-value", ORDER))])
    plain, got = kafka.topic(), []
    stand_in.answering.clear()

    async def append(value):
        got.append(value)

    async def main():
        routes = kpipe.multi(kafka.config()).json(plain, lambda s: s.to_custom(append))
        async with routes.avro(framed, lambda s: s.to_custom(append), registry=stand_in.url):
            await asyncio.to_thread(wait_until, lambda: stand_in.requests)
            await asyncio.to_thread(kafka.produce, plain, ["meanwhile"])
            await asyncio.to_thread(wait_until, lambda: got)
            stand_in.answering.set()
            await asyncio.to_thread(wait_until, lambda: len(got) == 2)

    asyncio.run(main())
    assert got == ["meanwhile", ADA]


def test_mixed_versions_are_each_read_with_their_writers_schema(kafka, topic_of, stand_in):
    versions = [record(a="long", b="long"), record(b="long", a="long")]
    versions.append(record(c="string", a="long", b="long"))
    ids = [stand_in.add("orders-value", version) for version in versions]
    written = [{"a": n, "b": -n} | ({"c": "new"} if n % 3 == 2 else {}) for n in range(300)]
    topic = topic_of(
        [avro(versions[n % 3], value, ids[n % 3]) for n, value in enumerate(written)],
        key=lambda data: data,
    )
    got = []
    stream = kpipe.avro(topic, kafka.config()).with_schema_registry(stand_in.url)
    finish(stream.to_custom(got.append))
    assert sorted(got, key=lambda value: value["a"]) == written
    assert sorted(stand_in.requests) == [f"/schemas/ids/{n}" for n in ids]

    reader = record(a="long", c=("string", "old"))
    values, _ = outcome(kpipe.avro(topic, kafka.config(), schema=reader, registry=stand_in.url))
    assert values == [{"a": value["a"], "c": value.get("c", "old")} for value in written]


def test_every_branch_of_a_bare_union_of_references_is_read(kafka, topic_of, stand_in):
    types = [record("shop.Created", id="long"), record("shop.Paid", id="long", by="string")]
    for kind in types:
        stand_in.add(kind["name"], kind)
    references = [(kind["name"], kind["name"], 1) for kind in types]
    union = stand_in.add("events-value", ["shop.Created", "shop.Paid"], references=references)
    events = [("shop.Paid", {"id": 1, "by": "card"}), ("shop.Created", {"id": 2})]
    topic = topic_of([avro(types, event, union) for event in events])
    stream = kpipe.avro(topic, kafka.config(), registry=stand_in.url)
    assert outcome(stream) == ([value for _, value in events], [])


def test_the_wrong_framing_is_a_decode_error_with_a_hint(kafka, topic_of, stand_in, shop):
    schema_id = stand_in.add("orders-value", ORDER)
    topic = topic_of([avro(ORDER, ADA, schema_id), avro(ORDER, ADA)])
    values, [error] = outcome(kpipe.avro(topic, kafka.config(), schema=ORDER))
    assert values == [ADA]
    assert "framing does: give registry=" in error
    values, [error] = outcome(kpipe.avro(topic, kafka.config(), registry=stand_in.url))
    assert values == [ADA]
    assert "without a registry" in error
    framed = topic_of([prefix(1) + b"\0" + shop.Refund(order_id=1).SerializeToString()])
    _, [error] = outcome(kpipe.protobuf(framed, kafka.config(), schema=shop.Refund))
    assert "give registry=" in error


def test_keys_and_ids_in_headers_are_read_and_tombstones_keep_their_key(kafka, topic_of, stand_in):
    key = avro("string", "ada", stand_in.add("orders-key", '"string"'))
    guid = uuid.UUID(int=stand_in.add("orders-value", ORDER))
    headers = [("__value_schema_id", b"\1" + guid.bytes)]
    topic = topic_of([avro(ORDER, ADA), None], key=key, headers=headers)
    kafka.produce(topic, [avro(ORDER, ADA)], key=b"ada", headers=headers)
    stream = kpipe.avro(topic, kafka.config(), registry=stand_in.url, key_format="avro")
    records, [error] = outcome(stream.forward_tombstones(), record=True)
    assert [(r.key, r.value) for r in records] == [("ada", ADA), ("ada", kpipe.TOMBSTONE)]
    assert "the key cannot be decoded" in error


def test_protobuf_needs_no_local_schema(kafka, topic_of, stand_in, shop):
    stand_in.add("money", PROTO_FILES["shop/money.proto"], "PROTOBUF")
    references = [("shop/money.proto", "money", 1)]
    schema_id = stand_in.add("v", PROTO_FILES["shop/order.proto"], "PROTOBUF", references)
    order = shop.Order(order_id=7, total=shop.Money(cents=5)).SerializeToString()
    refund = shop.Refund(order_id=8).SerializeToString()
    topic = topic_of([prefix(schema_id) + b"\0" + order, prefix(schema_id) + b"\2\2" + refund])
    [first, second], _ = outcome(kpipe.protobuf(topic, kafka.config(), registry=stand_in.url))
    assert (first.order_id, first.total.cents) == (7, 5)
    assert (second.DESCRIPTOR.full_name, second.order_id) == ("shop.Refund", 8)


def test_a_real_registry_serves_a_sink_and_then_a_source(kafka, topic_of, real_registry):
    from kpipe_avro import Avro

    output, registry = kafka.topic(), SchemaRegistry(real_registry)
    stream = kpipe.json(topic_of([ADA]), kafka.config())
    finish(stream.to_kafka(output, format=Avro(ORDER), registry=registry, auto_register=True))
    [message] = kafka.read(output)
    assert message.value() == avro(ORDER, ADA, registry.by_subject(f"{output}-value").id)
    assert outcome(kpipe.avro(output, kafka.config(), registry=real_registry)) == ([ADA], [])
