import random

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import catch_up, logged


def test_each_key_runs_in_order_and_alone_while_keys_overlap(kafka, source, probe):
    topics = [source(4).fill(range(5000), key=lambda n: str(n % 100)) for _ in range(2)]
    delays = random.Random(1)
    sink = probe(delay=lambda _: delays.choice([0, 0.001, 0.005]))
    stream = kpipe.json([topic.name for topic in topics], kafka.config())

    stream.to_custom(sink).run(until_caught_up=True)

    assert sorted(sink.values()) == sorted([*range(5000)] * 2)
    assert (sink.lanes_out_of_order(), sink.overlaps) == ([], [])
    assert sink.peak > 8


@pytest.mark.parametrize(
    ("mode", "running"),
    [("key_ordered", [0, 1, 2, 3]), ("sequential", [0, 1]), ("parallel", list(range(8)))],
)
def test_mode_decides_what_may_run_together(source, probe, start, mode, running):
    topic = source(2).fill(range(8), key=lambda n: "ab"[n // 2 % 2], partition=lambda n: n % 2)
    sink = probe(hold=lambda _: True)
    handle = start(topic.stream().with_processing_mode(mode).to_custom(sink))

    sink.wait_for_running(len(running))
    wait_until(lambda: handle.metrics().in_flight == 8)
    assert not handle.wait_for_drain(0.1)
    assert sorted(record.value for record in sink.started) == running
    assert bool(handle.top_key_queue_depths(3)) == (mode == "key_ordered")


def test_commit_waits_at_the_first_unsettled_record(source, probe, start):
    topic, sink = source().fill(range(100)), probe(hold=lambda record: record.offset == 40)
    start(topic.stream().to_custom(sink))
    sink.wait_for(99)
    topic.wait_for_commit({0: 40})
    sink.release()
    topic.wait_for_commit({0: 100})


def test_keyless_records_keep_partition_order_with_one_warning(source, probe, caplog):
    topic = source(2).fill(range(400), key=None, partition=lambda n: n % 2)
    sink = probe(delay=lambda _: 0 if logged(caplog, '"parallel"') else 0.05)
    topic.stream().to_custom(sink).run(until_caught_up=True)

    assert (len(sink.done), sink.lanes_out_of_order(), sink.overlaps) == (400, [], [])
    assert len(logged(caplog, '"parallel"')) == 1


def test_keyless_records_that_hold_nothing_up_draw_no_warning(source, caplog, monkeypatch):
    monkeypatch.setattr("kpipe.engine.poller._KEYLESS_SECONDS", 60)  # however busy the machine
    assert len(catch_up(source().fill(range(5000), key=None).stream())) == 5000
    assert not logged(caplog, '"parallel"')


def test_empty_key_and_no_key_are_different_lanes(source, probe, start):
    topic, sink = source().fill([b'""', b"1"], key=lambda v: b"" if v == b'""' else None), probe()
    sink.hold = lambda record: record.offset == 0
    start(topic.stream().to_custom(sink))
    sink.wait_for(1)
    assert sink.values() == [1]


def test_lane_stays_that_of_the_input_when_a_step_changes_the_key(source, probe):
    topic, sink = source().fill(range(50), key="one"), probe(delay=lambda _: 0.001)
    stream = topic.stream().pipe(lambda r: r.replace(key=str(r.value).encode()), record=True)
    stream.to_custom(sink).run(until_caught_up=True)
    assert (sink.values(), sink.peak) == (list(range(50)), 1)


@pytest.mark.parametrize("limit", [1, 7])
def test_concurrency_is_reached_and_never_passed(source, probe, start, limit):
    topic, sink = source(2).fill(range(100)), probe(hold=lambda _: True)
    handle = start(topic.stream().with_concurrency(limit).to_custom(sink))
    sink.wait_for_running(limit)
    assert not handle.wait_for_drain(0.1)
    sink.release()
    topic.wait_for_commit()
    assert sink.peak == limit


def test_default_concurrency_is_256_threads_or_1000_async_calls(source, driver, probe, start):
    limit, sink = {"threads": 256, "loop": 1000}[driver], probe(hold=lambda _: True)
    handle = start(source().fill(range(1200)).stream().to_custom(sink))
    sink.wait_for_running(limit)
    assert not handle.wait_for_drain(0.1)
    assert sink.peak == limit


def test_max_keys_bounds_the_keys_at_work_and_drops_none(source, probe):
    topic = source(2).fill(range(200), key=lambda n: str(n % 20))
    sink = probe(delay=lambda _: 0.002)
    topic.stream().with_key_ordered_max_keys(3).to_custom(sink).run(until_caught_up=True)
    assert (sorted(sink.values()), sink.lanes_out_of_order()) == (list(range(200)), [])
    assert 1 < sink.peak <= 3


def test_call_that_blocks_amid_quick_ones_holds_up_only_its_own_key(source, probe, start):
    topic = source().fill(range(8000), key=lambda n: str(n % 1000))
    sink = probe(hold=lambda record: record.offset == 5000)
    handle = start(topic.stream().to_custom(sink))

    sink.wait_for(7997)
    topic.wait_for_commit({0: 5000})
    wait_until(lambda: handle.metrics().in_flight == 3)
    sink.release()
    topic.wait_for_commit()
    assert (len(sink.done), sink.lanes_out_of_order(), sink.overlaps) == (8000, [], [])
