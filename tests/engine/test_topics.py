"""Topics that come, go and grow, and patterns that find them."""

import re
import uuid

import pytest
from confluent_kafka.admin import NewPartitions

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import PROTOCOLS, catch_up, logged, owned

QUICK_TO_NOTICE = {"topic.metadata.refresh.interval.ms": 200, "heartbeat.interval.ms": 50}


def recreate(topic):
    admin = topic.kafka.admin
    admin.delete_topics([topic.name])[topic.name].result(30)
    wait_until(lambda: admin.list_topics(topic.name, 30).topics[topic.name].error)
    topic.kafka.topic(topic.partitions, topic.name)


@pytest.mark.parametrize("protocol", ["cooperative", "kip848"])
@pytest.mark.parametrize("new_length", [3, 30])
def test_topic_recreated_under_a_pipeline_is_read_from_its_start(
    source, protocol, new_length, plain_probe, start
):
    topic, sink = source().fill(range(10)), plain_probe()
    config = PROTOCOLS[protocol] | {"topic.metadata.refresh.interval.ms": 200}
    handle = start(topic.stream(config).to_custom(sink))
    topic.wait_for_commit()

    recreate(topic)
    topic.fill(new := range(100, 100 + new_length))

    wait_until(lambda: set(sink.values()) >= set(new))
    topic.wait_for_commit()
    assert handle.error is None


def test_late_result_from_a_deleted_topic_is_not_committed_to_the_new_one(
    source, plain_probe, start
):
    topic = source().fill(range(10))
    old, new = plain_probe(hold=lambda r: r.value == 0), plain_probe(hold=lambda r: r.value == 101)
    stream = topic.stream(QUICK_TO_NOTICE)
    start(stream.to_custom(lambda r: (old if r.value < 100 else new)(r), record=True))
    old.wait_for(9)

    recreate(topic)
    topic.fill(range(100, 120))
    old.release()

    def is_read_up_to_the_held_record():
        assert topic.committed().get(0, 0) <= 1
        return len(set(new.values())) == 19 and topic.committed() == {0: 1}

    wait_until(is_read_up_to_the_held_record)


def test_stored_position_of_a_deleted_topic_is_not_used_for_the_new_one(source):
    topic = source().fill(range(5))
    stream = topic.stream().with_offset_store({})
    catch_up(stream)
    recreate(topic)
    topic.fill(range(100, 110))
    assert sorted(catch_up(stream)) == list(range(100, 110))


def test_topic_that_appears_late_is_awaited_and_read_from_its_first_record(
    kafka, source, plain_probe, start, caplog
):
    name, sink = f"late-{uuid.uuid4().hex}", plain_probe()
    config = kafka.config(**QUICK_TO_NOTICE, **{"auto.offset.reset": "latest"})
    handle = start(kpipe.json(name, config).to_custom(sink))
    wait_until(lambda: name in str(handle.health().problems))
    assert (handle.is_healthy(), handle.health().state) == (True, "waiting")
    assert logged(caplog, name)

    source(2, name).fill(range(6))
    sink.wait_for(6)
    assert sorted(sink.values()) == list(range(6))
    wait_until(lambda: not handle.health().problems)


@pytest.mark.parametrize("protocol", ["cooperative", "kip848"])
def test_added_partition_is_read_from_its_first_record_even_under_latest(
    kafka, source, protocol, plain_probe, start
):
    topic, sink = source(), plain_probe()
    config = {"topic.metadata.refresh.interval.ms": 200, "auto.offset.reset": "latest"}
    handle = start(topic.stream(PROTOCOLS[protocol] | config).to_custom(sink))
    wait_until(lambda: owned(handle))

    kafka.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result(30)
    wait_until(
        lambda: len(kafka.admin.list_topics(topic.name, 30).topics[topic.name].partitions) > 1
    )
    topic.fill(range(5), partition=1)

    topic.wait_for_commit({1: 5})
    assert sorted(sink.values()) == list(range(5))


@pytest.fixture(scope="module")
def family(kafka):
    """The prefix of some topics, each of which holds its own suffix."""
    prefix = f"family{uuid.uuid4().hex}"
    for suffix in ("a1", "a1.dlq", "ad", "B2"):
        kafka.produce(kafka.topic(name=f"{prefix}-{suffix}"), [suffix])
    return prefix


@pytest.mark.parametrize("protocol", ["cooperative", "kip848"])
@pytest.mark.parametrize(
    ("pattern", "flags", "matches"),
    [
        (r"(?!.*dlq).*", 0, ["B2", "a1", "ad"]),
        (r"a\d", 0, ["a1"]),
        (r"[a-z][0-9]", re.IGNORECASE, ["B2", "a1"]),
    ],
)
def test_pattern_means_what_fullmatch_means(kafka, family, protocol, pattern, flags, matches):
    topics = re.compile(f"{family}-{pattern}", flags)
    assert sorted(catch_up(kpipe.json(topics, kafka.config(**PROTOCOLS[protocol])))) == matches


def test_pattern_takes_in_a_topic_that_is_created_later(kafka, source, plain_probe, start):
    prefix, sink = uuid.uuid4().hex, plain_probe()
    source(name=f"{prefix}-1").fill([1])
    start(kpipe.json(re.compile(rf"{prefix}-\d"), kafka.config(**QUICK_TO_NOTICE)).to_custom(sink))
    sink.wait_for(1)
    source(name=f"{prefix}-2").fill([2])
    sink.wait_for(2)
    assert sink.values() == [1, 2]
