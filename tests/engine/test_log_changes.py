"""Logs that are not a plain run of offsets: transactions, compaction and retention."""

import uuid

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import catch_up, logged, owned


def transactional_producer(kafka):
    settings = {"bootstrap.servers": kafka.bootstrap_servers, "retry.backoff.ms": 10}
    producer = Producer(settings | {"transactional.id": uuid.uuid4().hex, "log_level": 0})
    producer.list_topics("warm-up", 30)
    producer.init_transactions(30)
    return producer


def write_in_transaction(producer, topic, values):
    producer.begin_transaction()
    producer.list_topics(topic.name, 30)
    for value in values:
        producer.produce(topic.name, str(value), key=str(value))
    producer.flush(30)


def delete_before(topic, offset):
    for answer in topic.kafka.admin.delete_records(
        [TopicPartition(topic.name, 0, offset)]
    ).values():
        answer.result(30)


@pytest.mark.parametrize("ends_in", ["commit", "abort"])
def test_log_that_ends_in_a_transaction_marker_is_committed_to_its_end(kafka, source, ends_in):
    topic, producer = source(), transactional_producer(kafka)
    write_in_transaction(producer, topic, [-1, -2])
    producer.abort_transaction(30)
    write_in_transaction(producer, topic, [1, 2])
    producer.commit_transaction(30)
    if ends_in == "abort":
        write_in_transaction(producer, topic, [-3])
        producer.abort_transaction(30)
    end = {0: 8 if ends_in == "abort" else 6}
    wait_until(lambda: kafka.end_offsets(topic.name) == end)

    values = []
    metrics = topic.stream().to_custom(values.append).run(until_caught_up=True)

    assert (sorted(values), topic.committed(), metrics.lag) == ([1, 2], end, 0)


def test_open_transaction_holds_back_the_commit_but_not_a_run_until_caught_up(
    kafka, source, plain_probe, start
):
    topic, producer = source().fill([0]), transactional_producer(kafka)
    write_in_transaction(producer, topic, [1, 2])
    assert (catch_up(topic.stream()), topic.committed()) == ([0], {0: 1})

    sink = plain_probe()
    handle = start(topic.stream().to_custom(sink))
    wait_until(lambda: owned(handle))
    producer.commit_transaction(30)
    topic.wait_for_commit({0: 4})
    assert (sorted(sink.values()), handle.metrics().lag) == ([1, 2], 0)


def test_compacted_log_gives_each_survivor_once_and_is_committed_to_its_end(kafka, source):
    topic = source(cleanup_policy="compact", segment_ms=100, min_cleanable_dirty_ratio=0.001)
    topic.fill(range(30), key=lambda n: "kept" + str(n) if n in (10, 11, 20) else "replaced")

    def survivors_once_compacted():
        topic.fill([99], key="replaced")  # only a write rolls the segment
        offsets = [message.offset() for message in kafka.read(topic.name)]
        return offsets[:3] == [10, 11, 20]

    wait_until(survivors_once_compacted, timeout=60)
    records = []
    stream = topic.stream().with_processing_mode("sequential")
    metrics = stream.to_custom(records.append, record=True).run(until_caught_up=True)

    offsets = [record.offset for record in records]
    assert offsets[:3] == [10, 11, 20]
    assert offsets == sorted(set(offsets))
    assert {message.offset() for message in kafka.read(topic.name)} <= set(offsets)
    assert (topic.committed(), metrics.lag) == (kafka.end_offsets(topic.name), 0)


@pytest.fixture
def overtaken(source):
    """The group stands at 5, and the log holds 10 to 19."""
    topic = source().fill(range(5))
    catch_up(topic.stream())
    delete_before(topic.fill(range(5, 20)), 10)
    return topic


def test_position_lost_to_retention_is_logged_counted_and_left_behind(overtaken, caplog):
    values = []
    metrics = overtaken.stream().to_custom(values.append).run(until_caught_up=True)

    assert (sorted(values), overtaken.committed()) == (list(range(10, 20)), {0: 20})
    assert metrics.offset_gaps == 1
    assert logged(caplog, f"{overtaken.name}[0]: offsets 5 to 9 were deleted")


def test_position_lost_to_retention_goes_to_the_end_under_latest(overtaken):
    assert catch_up(overtaken.stream({"auto.offset.reset": "latest"})) == []
    assert overtaken.committed() == {0: 20}


def test_position_lost_to_retention_stops_the_pipeline_under_error(overtaken):
    with pytest.raises(kpipe.PipelineError, match=r"5 to 9 .*auto\.offset\.reset"):
        catch_up(overtaken.stream({"auto.offset.reset": "error"}))
    assert overtaken.committed() == {0: 5}


def test_retention_that_overtakes_a_running_pipeline_leaves_its_held_records_running(
    source, probe, start
):
    topic = source().fill(range(5))
    sink = probe(hold=lambda record: record.offset == 2)
    handle = start(topic.stream().to_custom(sink))
    sink.wait_for(4)
    handle.pause()
    delete_before(topic.fill(range(5, 20)), 10)
    wait_until(lambda: handle.metrics().lag == 16)
    handle.resume()

    sink.wait_for(14)
    assert (topic.committed(), handle.metrics().offset_gaps) == ({0: 2}, 1)
    sink.release()
    topic.wait_for_commit()
    assert sorted(sink.values()) == [*range(5), *range(10, 20)]


def test_position_past_the_end_of_the_log_is_a_gap_too(kafka, source):
    topic = source().fill(range(3))
    commit = ConsumerGroupTopicPartitions(topic.group, [TopicPartition(topic.name, 0, 100)])
    kafka.admin.alter_consumer_group_offsets([commit])[topic.group].result(30)
    metrics = topic.stream().to_custom(repr).run(until_caught_up=True)
    assert (metrics.messages_processed, metrics.offset_gaps, topic.committed()) == (3, 1, {0: 3})


def test_new_group_under_latest_skips_the_past_and_nothing_after_it(source):
    topic = source(2).fill(range(6))
    stream = topic.stream({"auto.offset.reset": "latest"})
    assert catch_up(stream) == []
    topic.fill([6, 7])
    assert sorted(catch_up(stream)) == [6, 7]


def test_new_group_under_error_stops_and_says_why(source):
    topic = source().fill(range(3))
    with pytest.raises(kpipe.PipelineError, match="has no stored position"):
        catch_up(topic.stream({"auto.offset.reset": "error"}))
    assert topic.committed() == {}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_topic_that_is_made_again_and_filled_at_once_is_read_only_from_its_start(
    source, plain_probe, start, monkeypatch, protocol
):
    monkeypatch.setattr("kpipe.engine.watcher._INTERVAL_SECONDS", 600)  # so that it is too late
    topic, sink = source().fill(range(20), key="one"), plain_probe()
    stream = topic.stream({"group.protocol": protocol}).with_commit_interval(600)
    start(stream.to_custom(sink))
    sink.wait_for(20)

    topic.kafka.admin.delete_topics([topic.name])[topic.name].result(30)
    source(name=topic.name).fill(range(100, 200), key="one")
    wait_until(lambda: 100 in sink.values() and sink.values()[-1] == 199)
    assert sink.values() == [*range(20), *range(100, 200)]


@pytest.mark.parametrize(("config", "shows"), [({}, False), ({"debug": "consumer"}, True)])
def test_the_clients_debug_lines_are_logged_only_if_asked_for(source, caplog, config, shows):
    with caplog.at_level("DEBUG", "kpipe.client"):
        catch_up(source().fill([1]).stream(config))
    assert any(line.startswith("METADATA") for line in caplog.messages) == shows
