"""What is settled beyond the commit does not run again."""

import time
from collections import Counter

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import Sink, always, modulo

DOWN = kpipe.Unavailable()


def run_without(scene, stream, total, stuck):
    """Settles all `total` records but the `stuck` ones, which are never completed, and stops."""

    def save(record):
        if record.value not in stuck:
            record.complete()

    stream = stream.with_manual_completion().with_drain_timeout(shutdown=1)
    handle = scene.start(stream.to_custom(save, record=True))
    wait_until(lambda: handle.metrics().messages_processed == total - len(stuck))
    handle.close()


def rest(stream):
    seen = []
    stream.to_custom(seen.append).run(until_caught_up=True)
    return seen


def test_only_a_slow_record_runs_again_after_a_restart(scene, driver):
    never, stream = scene.gate(), scene.stream(range(5000))
    handle = scene.start(stream.to_custom(driver(lambda n: driver.wait(never) if n == 3 else None)))
    wait_until(lambda: handle.metrics().messages_processed == 4999)
    handle.shutdown_gracefully(1)
    assert scene.committed() == 3
    assert rest(stream) == [3]
    assert scene.committed() == 5000


def test_ranges_survive_a_run_that_settles_only_some_of_what_was_left(scene):
    stream = scene.stream(range(100))
    for stuck, expected in [((10, 50, 90), 97), ((10, 90), 1)]:
        sink = Sink(always(DOWN, *stuck))
        handle = scene.start(stream.to_custom(sink))
        wait_until(lambda: len(sink.written) >= expected and set(stuck) <= set(sink.calls))  # noqa: B023
        assert handle.shutdown_gracefully()
        assert len(sink.written) == expected
    assert sorted(rest(stream)) == [10, 90]


def test_a_range_is_left_out_if_an_older_record_of_its_key_would_run_after_it(scene):
    stream = scene.stream(range(10), key=modulo(2))
    run_without(scene, stream, 10, stuck={4})
    assert [n for n in rest(stream) if n % 2 == 0] == [4, 6, 8]


def test_ranges_that_do_not_fit_cost_only_repeats_of_the_highest(scene):
    stream, stuck = scene.stream(range(6000)), set(range(0, 6000, 2))
    run_without(scene, stream, 6000, stuck)
    [metadata] = scene.kafka.commit_metadata(scene.group, scene.topic).values()
    assert 4000 < len(metadata) <= 4096
    again = set(rest(stream))
    first_repeat = min(again - stuck)
    assert first_repeat > 2000
    assert again == stuck | set(range(first_repeat, 6000))


def test_ranges_are_ignored_once_another_tool_has_moved_the_offset(scene):
    stream, sink = scene.stream(range(10)), Sink(always(DOWN, 5))
    handle = scene.start(stream.to_custom(sink))
    wait_until(lambda: len(sink.written) == 9)
    handle.close()
    [metadata] = scene.kafka.commit_metadata(scene.group, scene.topic).values()
    assert metadata
    moved = ConsumerGroupTopicPartitions(scene.group, [TopicPartition(scene.topic, 0, 2, metadata)])
    scene.kafka.admin.alter_consumer_group_offsets([moved])[scene.group].result(30)
    assert sorted(rest(stream)) == list(range(2, 10))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_no_record_runs_twice_across_rebalances_with_work_in_flight(scene, driver, protocol):
    scene.config = scene.config if protocol == "classic" else scene.kafka.config()
    scene.config |= {"group.protocol": protocol, "group.id": scene.group}
    stuck, calls = set(range(4)), []

    def save(n):
        if n in stuck:
            raise kpipe.Unavailable
        calls.append(n)

    def slow(n):
        time.sleep(0.005)

    stream = scene.stream(range(4), partitions=4, partition=lambda n: n % 4)
    stream = stream.peek(slow).with_commit_interval(3600).with_concurrency(4)
    handles, total = [scene.start(stream.to_custom(driver(save)))], 4
    for _ in range(2):
        scene.produce(range(total, total + 500))
        total += 500
        wait_until(lambda: len(calls) > total - 500)  # noqa: B023
        handles.append(scene.start(stream.to_custom(driver(save))))
        wait_until(lambda: handles[-1].metrics().messages_received)
        assert handles[-2].shutdown_gracefully()
    stuck.clear()
    wait_until(lambda: len(set(calls)) == total)
    assert handles[-1].shutdown_gracefully()
    assert Counter(calls) == Counter(range(total))
    assert scene.committed() == total
