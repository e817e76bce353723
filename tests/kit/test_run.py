"""`kpipe.testing.run`: what goes in, and what the outcome shows."""

import asyncio
import gzip
import re
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

import kpipe
from kpipe import Record
from kpipe.testing import run, run_async
from kpipe_postgres_sink import PostgresSink
from tests.bed.waiting import wait_until


def ignore(value):
    pass


def invert(number):
    return 1 / number


def test_each_record_is_an_output_filtered_or_a_dead_letter(on_driver):
    sunk = []
    pipeline = (
        kpipe.json("numbers")
        .filter(lambda number: number >= 0)
        .pipe(on_driver(invert))
        .with_dead_letter_topic("numbers.dlq")
        .to_custom(sunk.append)
    )
    outcome = run(pipeline, [2, -1, 0, b"{broken", 4])

    assert outcome.outputs == sunk == [0.5, 0.25]
    assert outcome.filtered == [-1]
    assert [(d.topic, d.value, d.headers.get("x-dlq-step")) for d in outcome.dead_letters] == [
        ("numbers.dlq", b"0", b"invert"),
        ("numbers.dlq", b"{broken", b"decode"),
    ]
    assert [type(failed.error) for failed in outcome.failed] == [ZeroDivisionError, kpipe.Reject]
    assert outcome.committed == {("numbers", 0): 5}
    assert outcome.error is None


def test_a_failure_with_nowhere_to_go_stops_before_its_record(on_driver):
    outcome = run(kpipe.json("numbers").pipe(on_driver(invert)).to_custom(ignore), [1, 0, 2])

    assert outcome.outputs == [1]
    assert outcome.committed == {("numbers", 0): 1}
    assert "numbers[0]@1 failed in invert" in str(outcome.error)
    assert isinstance(outcome.error.__cause__, ZeroDivisionError)


def test_kafka_output_is_captured_as_it_would_be_written(on_driver):
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    pipeline = kpipe.json("in").pipe(on_driver(invert)).to_kafka(lambda n: f"out-{int(n)}")
    outcome = run(pipeline, [Record(0.5, key="a", headers={"h": "v"}, timestamp=noon), 1])

    assert outcome.produced[0] == Record(b"2.0", b"a", {"h": "v"}, "out-2", timestamp=noon)
    assert (outcome.produced[1].topic, outcome.produced[1].value) == ("out-1", b"1.0")
    assert outcome.outputs == [2, 1]


def test_output_to_the_dead_letter_topic_is_not_taken_for_a_dead_letter():
    pipeline = kpipe.json("in").pipe(invert).with_dead_letter_topic("odd").to_kafka("odd")
    outcome = run(pipeline, [1, 0])

    assert [record.value for record in outcome.produced] == [b"1.0"]
    assert [record.value for record in outcome.dead_letters] == [b"0"]


def test_lists_follow_the_input_although_records_finish_in_reverse():
    async def scenario():
        turns = [asyncio.Event() for _ in range(7)]
        turns[6].set()

        async def in_reverse(number):
            await turns[number + 1].wait()
            turns[number].set()
            if number % 2:
                raise kpipe.Reject("odd")
            return number

        pipeline = kpipe.json("in").pipe(in_reverse).with_dead_letter_topic("dlq").to_kafka("out")
        return await run_async(pipeline, [Record(n, key=str(n)) for n in range(6)])

    outcome = asyncio.run(scenario())
    assert outcome.outputs == [0, 2, 4]
    assert [record.value for record in outcome.produced] == [b"0", b"2", b"4"]
    assert [record.value for record in outcome.dead_letters] == [b"1", b"3", b"5"]


def test_outputs_are_those_of_the_attempt_that_passed_as_the_sink_got_them(on_driver):
    splits = iter([[{"n": 1}, {"n": 2}, {"n": 3}], [{"n": 4}, {"n": 5}]])

    def consume(item):
        if item.pop("n") == 3:
            raise OSError

    stream = kpipe.json("in").flat_map(lambda _: next(splits)).with_retry(1)
    assert run(stream.to_custom(on_driver(consume)), ["x"]).outputs == [{"n": 4}, {"n": 5}]


def test_a_batch_is_bisected_down_to_its_bad_record(on_driver):
    def write(batch):
        if 3 in batch:
            raise ValueError

    pipeline = kpipe.json("in").with_dead_letter_topic("dlq").to_batch(on_driver(write))
    outcome = run(pipeline, range(6))

    assert outcome.outputs == [0, 1, 2, 4, 5]
    assert [letter.value for letter in outcome.dead_letters] == [b"3"]


def test_null_and_a_tombstone_stay_distinct():
    outcome = run(kpipe.json("in").to_kafka("out"), [None, Record(kpipe.TOMBSTONE, key="k")])

    assert outcome.outputs == [None, kpipe.TOMBSTONE]
    assert [record.raw_value for record in outcome.produced] == [b"null", None]


@dataclass
class Order:
    id: int


def test_values_and_keys_go_through_every_layer_of_the_source():
    source = kpipe.json("in", model=Order, key_format="json", codecs=["gzip"]).skip_bytes(2)
    pipeline = source.skip_failed().to_custom(ignore)
    given = [Record(Order(1), key={"a": 1}), {"id": "one"}, gzip.compress(b'..{"id": 3}')]
    outcome = run(pipeline, given)

    assert [(r.key, r.value) for r in outcome.records] == [({"a": 1}, Order(1)), (None, Order(3))]
    assert [failed.step for failed in outcome.failed] == ["decode"]


def test_records_keep_their_topic_partition_and_offset():
    pipeline = (
        kpipe.multi()
        .json("numbers", lambda s: s.pipe(invert).to_custom(ignore))
        .bytes(re.compile("raw-.*"), lambda s: s.to_custom(ignore))
    )
    given = [
        Record(2, topic="numbers", partition=3, offset=1041),
        Record("text", topic="raw-a"),
        Record(4, topic="numbers", partition=3),
    ]
    outcome = run(pipeline, given)

    assert [(record.place, record.value) for record in outcome.records] == [
        ("numbers[3]@1041", 0.5),
        ("raw-a[0]@0", b"text"),
        ("numbers[3]@1042", 0.25),
    ]
    assert outcome.committed == {("numbers", 3): 1043, ("raw-a", 0): 1}


def test_middleware_runs_around_the_sink():
    def stamp(record, call_next):
        if record.value:
            call_next(record.with_header("stamp", "yes"))

    outcome = run(kpipe.json("in").use(stamp).to_kafka("out"), [0, 1])

    assert outcome.filtered == [0]
    assert [record.headers.get("stamp") for record in outcome.produced] == [b"yes"]


def test_a_stand_in_takes_the_place_of_a_database():
    sink = PostgresSink("host=/no/such/folder", "orders", key="id", exactly_once=True)
    pipeline = kpipe.json("orders").to_batch(sink)
    given = [Record({"id": 1}, key="1"), Record(kpipe.TOMBSTONE, key="1")]
    values, batches = [], []

    assert run(pipeline, given, sink=values.append).error is None
    assert run(pipeline, given, sink=kpipe.batch(batches.append)).error is None
    assert [values] == batches == [[{"id": 1}, kpipe.TOMBSTONE]]
    with pytest.raises(kpipe.ConfigError, match="stand-in"):
        run(pipeline, given)


def test_a_stand_in_for_several_sinks_fails_as_a_sink_does():
    pipeline = kpipe.json("in").to_multi(kpipe.sink("kafka", topic="out"), ignore, best_effort=True)
    outcome = run(pipeline, [1, 0], sink=invert)

    assert (outcome.outputs, outcome.produced) == ([1], [])
    assert outcome.error.failed.step == "invert"


def test_the_offset_store_is_left_alone_and_a_pipeline_runs_again():
    offsets = {}
    pipeline = kpipe.json("in").with_offset_store(offsets).to_kafka("out")

    assert [len(run(pipeline, given).produced) for given in ([1, 2], [], [3])] == [2, 0, 1]
    assert offsets == {}


def test_no_token_is_fetched():
    asked = []
    config = {"bootstrap.servers": "127.0.0.1:1", "group.id": "g", "oauth_cb": asked.append}
    outcome = run(kpipe.json("in", config).with_dead_letter_topic("dlq").to_kafka("out"), [1, b"{"])

    assert (len(outcome.produced), len(outcome.dead_letters), asked) == (1, 1, [])


def test_lifespans_and_observers_come_in_order_on_the_callers_loop():
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append(asyncio.get_running_loop())
        yield
        events.append("left")

    async def note(item):
        events.append(item)

    stream = kpipe.json("in").with_lifespan(lifespan).on_assigned(note).on_revoked(events.append)

    async def scenario():
        await run_async(stream.on_stopped(note).to_custom(note), ["value"])
        return asyncio.get_running_loop()

    loop = asyncio.run(scenario())
    assert events == [loop, [("in", 0)], "value", [("in", 0)], "left", None]


def test_a_lifespan_that_fails_is_the_error():
    def lifespan():
        raise OSError("no disk")

    outcome = run(kpipe.json("in").with_lifespan(lifespan).to_custom(ignore), [1])

    assert "no disk" in str(outcome.error)
    assert (outcome.outputs, outcome.committed) == ([], {})


def test_no_thread_is_left_behind(on_driver):
    before = set(threading.enumerate())
    pipeline = kpipe.json("in").pipe(on_driver(invert)).with_dead_letter_topic("d").to_kafka("out")

    assert len(run(pipeline, [1, 0]).dead_letters) == 1
    wait_until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("pipeline", "records", "error", "advice"),
    [
        (kpipe.json("in"), [1], kpipe.ConfigError, "terminal"),
        (kpipe.json("in").to_console(), {"id": 1}, kpipe.ConfigError, r"\[value\]"),
        (kpipe.json("in").to_console(), [object()], kpipe.ConfigError, "as bytes"),
        (kpipe.json(["a", "b"]).to_console(), [1], kpipe.ConfigError, "topic="),
        (kpipe.json("in").to_console(), [Record(1, topic="ni")], kpipe.Reject, "no route.*'ni'"),
    ],
)
def test_a_wrong_call_is_refused_with_the_fix(pipeline, records, error, advice):
    with pytest.raises(error, match=advice):
        run(pipeline, records)


def test_the_plain_form_on_a_loop_names_the_async_one():
    async def scenario():
        run(kpipe.json("in").to_console(), [1])

    with pytest.raises(kpipe.ConfigError, match="run_async"):
        asyncio.run(scenario())
