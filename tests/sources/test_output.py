import gzip
import json
import os
from dataclasses import dataclass
from io import BytesIO

import fastavro
import msgspec
import pydantic
import pytest

import kpipe
from kpipe_avro import Avro
from kpipe_codecs import AesGcm
from kpipe_confluent_sr import SchemaRegistry
from tests.bed.registry import StandInRegistry
from tests.formats.samples import prefix, record
from tests.sources.runs import ORDER, avro, finish, noting_errors, outcome

ADA = {"id": 1, "name": "ada"}
REGISTRY = "http://127.0.0.1:1"  # building connects to nothing


def written(kafka, stream, output=None, **options):
    output = output or kafka.topic()
    finish(stream.to_kafka(output, **options))
    return kafka.read(output)


def test_output_has_the_sources_codecs_unless_it_has_a_format_of_its_own(kafka, topic_of):
    topic = topic_of([gzip.compress(b'{"id": 1}')])

    def output(**options):
        stream = kpipe.json(topic, kafka.config(), codecs=["gzip"]).pipe(lambda o: o | {"n": 2})
        return written(kafka, stream, **options)[0].value()

    assert gzip.decompress(output()) == b'{"id":1,"n":2}'
    assert output(format="json") == output(codecs=[]) == b'{"id":1,"n":2}'


def test_bytes_are_forwarded_only_while_they_stand_for_the_value(kafka, topic_of):
    cipher = AesGcm({"k": os.urandom(32)})
    sealed = [cipher.encode(b'{"n": %d}' % n) for n in (0, 1)]

    def change_in_place(value):
        if value["n"] == 1:
            value["n"] = True  # which is equal to 1

    stream = kpipe.json(topic_of(sealed), kafka.config(), codecs=[cipher])
    same, changed = [m.value() for m in written(kafka, stream.peek(change_in_place))]
    assert same == sealed[0]
    assert cipher.decode(changed) == b'{"n":true}'


def test_a_skipped_prefix_is_not_written_back(kafka, topic_of):
    stream = kpipe.json(topic_of([prefix(7) + b"[1]"]), kafka.config()).skip_bytes(5)
    assert written(kafka, stream)[0].value() == b"[1]"


def test_filtered_registry_records_keep_their_bytes_and_need_no_subject(kafka, topic_of, stand_in):
    twins = [record("shop.Created", id="long"), record("shop.Deleted", id="long")]
    data = avro(twins, ("shop.Deleted", {"id": 1}), stand_in.add("events-value", twins))
    key = avro(ORDER, ADA, stand_in.add("events-key", ORDER))
    topic = topic_of([data], key=key)
    stream = kpipe.avro(topic, kafka.config(), registry=stand_in.url, key_format="avro")
    [message] = written(kafka, stream.filter(lambda event: event["id"]), type_header="type")
    assert (message.key(), message.value()) == (key, data)
    assert message.headers() == [("type", b"shop.Deleted")]


def test_a_changed_value_is_written_with_its_subjects_newest_schema(kafka, topic_of, stand_in):
    wider, output = record(id="long", name="string", risk="int"), kafka.topic()
    mark = prefix(stand_in.add("orders-value", ORDER))
    own, named = stand_in.add(f"{output}-value", wider), stand_in.add("scored", wider)
    topic = topic_of([avro(ORDER, ADA)], headers={"__value_schema_id": mark})

    def scored():
        stream = kpipe.avro(topic, kafka.config(), registry=stand_in.url)
        return stream.pipe(lambda order: order | {"risk": 3})

    [message] = written(kafka, scored(), output)
    assert (message.value(), message.headers()) == (avro(wider, ADA | {"risk": 3}, own), None)
    [message] = written(kafka, scored(), subject="scored")
    assert message.value() == avro(wider, ADA | {"risk": 3}, named)

    with pytest.raises(kpipe.PipelineError, match="auto_register=True"):
        written(kafka, scored().with_dead_letter_topic(kafka.topic()))
    assert not [path for path in stand_in.requests if path.endswith("/versions")]


def test_no_id_of_one_registry_is_forwarded_to_another(kafka, topic_of, stand_in):
    stand_in.add("unrelated", '"int"')
    data = avro(ORDER, ADA, stand_in.add("orders-value", ORDER))
    stream = kpipe.avro(
        topic_of([data], key=data),
        kafka.config(),
        schema=ORDER,
        registry=stand_in.url,
        key_format=Avro(ORDER),
    )
    output = kafka.topic()
    with StandInRegistry() as other:
        registry = SchemaRegistry(other.url, id_in_header=True)
        [message] = written(kafka, stream, output, registry=registry, auto_register=True)
        assert message.key() == message.value() == avro(ORDER, ADA)
        again = kpipe.avro(output, kafka.config(), registry=other.url, key_format="avro")
        [back], _ = outcome(again, record=True)
    assert back.key == back.value == ADA


def test_protobuf_is_registered_when_asked_and_converts_to_json(kafka, topic_of, stand_in, shop):
    topic, framed = topic_of([shop.Refund(order_id=3).SerializeToString()]), kafka.topic()
    stream = kpipe.protobuf(topic, kafka.config(), schema=shop.Refund)
    written(kafka, stream, framed, registry=stand_in.url, auto_register=True)
    stream = kpipe.protobuf(framed, kafka.config(), registry=stand_in.url)
    [message] = written(kafka, stream, format="json", type_header=True)
    assert message.value() == b'{"order_id":"3"}'
    assert message.headers() == [("Message-Type", b"shop.Refund")]


def test_each_record_of_a_container_is_written_as_a_container(kafka, topic_of):
    file = BytesIO()
    fastavro.writer(file, ORDER, [ADA, ADA | {"id": 2}])
    stream = kpipe.avro(topic_of([file.getvalue()]), kafka.config(), schema=ORDER, container=True)
    files = [list(fastavro.reader(BytesIO(m.value()))) for m in written(kafka, stream)]
    assert files == [[ADA], [ADA | {"id": 2}]]


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (kpipe.json("t"), {"subject": "s"}, "needs a registry"),
        (kpipe.json("t"), {"format": "avro"}, "needs a registry"),
        (kpipe.json("t"), {"key_format": "avro"}, "needs a registry"),
        (kpipe.bytes("t"), {"registry": REGISTRY}, "no use for a registry"),
        (kpipe.avro("t", registry=REGISTRY), {"auto_register": True}, "schema of its own"),
        (kpipe.avro("t", container=True), {}, "schema="),
        (kpipe.json("t"), {"type_header": ""}, "type_header"),
    ],
)
def test_output_that_cannot_work_is_refused_when_built(stream, options, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        stream.to_kafka("out", **options)


@dataclass
class AsDataclass:
    id: int


class AsStruct(msgspec.Struct):
    id: int


class AsPydantic(pydantic.BaseModel):
    id: int
    token: str = pydantic.Field("secret", repr=False)


def test_json_takes_models_inside_a_value_and_still_refuses_nan(kafka, topic_of, shop):
    def wrap(n):
        models = [AsStruct(float("nan") if n else 0), AsPydantic(id=1), shop.Money(cents=2)]
        return {"items": models}

    stream, errors = noting_errors(kpipe.json(topic_of([0, 1]), kafka.config()))
    [message] = written(kafka, stream.pipe(wrap))
    assert message.value() == b'{"items":[{"id":0},{"id":1,"token":"secret"},{"cents":"2"}]}'
    assert ["nan is not a JSON number" in error for error in errors] == [True]


def test_each_sink_gets_its_own_copy_of_a_message_from_the_registry(kafka, topic_of, stand_in):
    text = 'syntax = "proto3"; message Ping { int32 n = 1; }'
    topic, seen = topic_of([prefix(stand_in.add("v", text, "PROTOBUF")) + b"\0\x08\x01"]), []

    def count(ping):
        ping.n += 1
        seen.append(ping.n)

    finish(kpipe.protobuf(topic, kafka.config(), registry=stand_in.url).to_multi(count, count))
    assert seen == [2, 2]


def test_the_console_prints_every_format_as_json(kafka, topic_of, stand_in, shop, capsys):
    framed = topic_of([avro(ORDER, ADA, stand_in.add("orders-value", ORDER))])
    in_protobuf, plain = topic_of([shop.Refund().SerializeToString()]), topic_of([1])

    def as_models(stream):
        return stream.pipe(lambda n: [c(id=n) for c in (AsDataclass, AsStruct, AsPydantic)])

    finish(
        kpipe.multi(kafka.config())
        .avro(framed, lambda s: s.to_console(), registry=stand_in.url)
        .protobuf(in_protobuf, lambda s: s.to_console(), schema=shop.Refund)
        .json(plain, lambda s: as_models(s).to_console())
    )
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert {line["topic"]: line["value"] for line in lines} == {
        framed: ADA,
        in_protobuf: {"order_id": "0"},
        plain: [{"id": 1}] * 3,
    }
