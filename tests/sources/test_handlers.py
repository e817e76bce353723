import json
import sys
from dataclasses import dataclass
from datetime import UTC, datetime

import pydantic
import pytest

import kpipe
from tests.formats.samples import record
from tests.sources.runs import avro, finish, noting_errors


@dataclass
class Created:
    id: int


class Paid(pydantic.BaseModel, strict=True):
    id: int
    at: datetime | None = None


@dataclass
class Deleted:
    id: int


def handled(stream, *keys, **options):
    """Each call as (key, value), and the errors."""
    stream, errors = noting_errors(stream)
    calls = []
    handlers = {key: lambda value, key=key: calls.append((key, value)) for key in keys}
    finish(stream.to_handlers(handlers, **options))
    return calls, errors


def test_a_header_chooses_among_the_listed_types_and_no_others(kafka, topic_of):
    names = ["Created", "com.shop.Paid", "ping", "this.Trap", None, "Created", b"\xff"]
    events = [{"id": n} for n in range(len(names))]
    events[1]["at"], events[5]["bad"] = "2030-01-31T12:00:00Z", True

    def headers(event):
        return [("Message-Type", names[event["id"]])]

    topic = topic_of(events, headers=headers)
    stream = kpipe.json(topic, kafka.config()).pipe(lambda e: {"id": "5"} if "bad" in e else e)
    calls, errors = handled(stream, Created, Paid, "ping")
    paid = Paid(id=1, at=datetime(2030, 1, 31, 12, tzinfo=UTC))
    assert calls == [(Created, Created(0)), (Paid, paid), ("ping", {"id": 2})]
    unknown, unlabelled, invalid, garbled = errors
    assert "'this.Trap'. There are handlers for Created, Paid, ping" in unknown
    assert "this" not in sys.modules
    assert "no Message-Type header" in unlabelled
    assert "not a valid Created" in invalid
    assert "no handler" in garbled


def test_a_handler_that_the_sources_model_makes_unreachable_is_refused():
    handlers = {Created: print, Deleted: print}
    stream = kpipe.json("t", model=Created)
    for unchanged in stream, stream.filter(bool):
        with pytest.raises(kpipe.ConfigError, match="never call the handler for Deleted"):
            unchanged.to_handlers(handlers)
    stream.pipe(lambda created: Deleted(created.id)).to_handlers(handlers)
    stream.to_handlers(handlers, resolver=lambda _: Deleted)
    kpipe.json("t", model=Created | Paid).to_handlers({Created: print, Paid: print})


def test_the_registrys_schema_tells_apart_types_of_the_same_shape(kafka, topic_of, stand_in):
    types = [record("shop.Created", id="long"), record("shop.Deleted", id="long")]
    union, alone = stand_in.add("events-value", types), stand_in.add("shop.Created", types[0])
    topic = topic_of(
        [avro(types, ("shop.Deleted", {"id": 1}), union), avro(types[0], {"id": 2}, alone)]
    )
    stream = kpipe.avro(topic, kafka.config(), registry=stand_in.url)
    assert handled(stream, Created, Deleted) == ([(Deleted, Deleted(1)), (Created, Created(2))], [])


def test_a_field_chooses_and_an_annotation_gives_the_type(kafka, topic_of):
    events = [{"type": "order.created", "id": 1}, {"type": ["x"]}, 7, {"type": 2, "id": 2}]
    calls = []

    async def on_created(record: kpipe.Record[Created]):
        calls.append((record.offset, record.value))

    def note(record):
        calls.append(record.value)

    stream = kpipe.json(topic_of(events), kafka.config())
    handlers = {"order.created": on_created, "2": on_created}
    finish(stream.to_handlers(handlers, field="type", default=note, record=True))
    assert calls == [(0, Created(1)), {"type": ["x"]}, 7, (3, Created(2))]


async def by_parity(event):
    return [Created, "Deleted", None][event["id"]]


@pytest.mark.parametrize("resolver", [by_parity, lambda event: by_parity(event)])
def test_a_resolver_returns_a_type_or_a_name(kafka, topic_of, resolver):
    stream = kpipe.json(topic_of([{"id": n} for n in range(3)]), kafka.config())
    calls, [error] = handled(stream, Created, Deleted, resolver=resolver)
    assert calls == [(Created, Created(0)), (Deleted, Deleted(1))]
    assert "the resolver gave None" in error


def test_bytes_are_parsed_as_the_type_that_their_header_names(kafka, topic_of, shop):
    refund = shop.Refund(order_id=4)
    names = {refund.SerializeToString(): "shop.Refund", b'{"id": 5}': "Created"}
    topic = topic_of(names, headers=lambda data: {"type": names[data]})
    calls, _ = handled(kpipe.bytes(topic, kafka.config()), shop.Refund, Created, header="type")
    assert calls == [(shop.Refund, refund), (Created, Created(5))]


def test_what_the_kafka_sink_labels_the_handlers_tell_apart(kafka, topic_of):
    output = kafka.topic()
    stream = kpipe.json(topic_of([1], headers={"Message-Type": "Old"}), kafka.config())
    finish(stream.flat_map(lambda n: [Created(n), Paid(id=n)]).to_kafka(output, type_header=True))
    assert [(m.headers(), json.loads(m.value())) for m in kafka.read(output)] == [
        ([("Message-Type", b"Created")], {"id": 1}),
        ([("Message-Type", b"Paid")], {"id": 1, "at": None}),
    ]
    calls, _ = handled(kpipe.json(output, kafka.config()), Created, Paid)
    assert calls == [(Created, Created(1)), (Paid, Paid(id=1))]


def test_a_handler_is_retried_and_a_tombstone_reaches_none(kafka, topic_of):
    seen = []

    def flaky(event):
        seen.append(event.id)
        event.id += 1
        if len(seen) == 1:
            raise OSError("once")

    topic = topic_of([{"id": 1}, None], headers={"Message-Type": "Created"})
    stream, errors = noting_errors(kpipe.json(topic, kafka.config()).with_retry(1, backoff=0))
    finish(stream.to_handlers({Created: flaky}, default=kpipe.sink("console")))
    assert seen == [1, 1]
    assert ["on_tombstone" in error for error in errors] == [True]


def unresolved(event: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("handlers", "options", "message"),
    [
        ({}, {}, "takes a dict"),
        ({dict: print}, {}, "A key of to_handlers"),
        ({Created: print, "Created": print}, {}, "two handlers"),
        ({Created: 1}, {}, "takes a function"),
        ({Created: kpipe.batch(print)}, {}, "no batch sink"),
        ({"a": unresolved}, {}, "cannot tell what unresolved takes"),
        ({"a": print}, {"field": "type", "resolver": str}, "not both"),
    ],
)
def test_handlers_that_cannot_work_are_refused_when_built(handlers, options, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        kpipe.json("events").to_handlers(handlers, **options)


def test_forwarding_tombstones_to_handlers_is_refused():
    with pytest.raises(kpipe.ConfigError, match="has no type"):
        kpipe.json("events").forward_tombstones().to_handlers({"a": print})
