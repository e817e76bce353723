import gc
import logging
import tracemalloc

import kpipe
from kpipe.decisions import turns
from tests.bed.waiting import wait_until
from tests.engine.probes import logged


def test_intake_stops_at_the_count_and_resumes(source, probe, start, caplog):
    caplog.set_level(logging.INFO, "kpipe")
    topic, sink = source().fill(range(1000)), probe(hold=lambda _: True)
    handle = start(topic.stream().with_backpressure(50).to_custom(sink))

    wait_until(lambda: logged(caplog, f"{topic.name}[0] paused (backpressure)"))
    metrics = handle.metrics()
    assert (metrics.in_flight, metrics.lag, metrics.backpressure_pause_count) == (50, 1000, 1)
    assert metrics.backpressure_time_ms > 0
    assert (handle.is_healthy(), handle.health().paused_by) == (True, ("backpressure",))

    sink.release()
    topic.wait_for_commit()
    assert sorted(sink.values()) == list(range(1000))


def test_intake_stops_at_the_bytes_and_resumes(source, probe, start):
    topic = source().fill(["x" * 10_000] * 300, key="hot")
    sink = probe(hold=lambda _: True)
    handle = start(topic.stream().with_backpressure(max_bytes=100_000).to_custom(sink))

    wait_until(lambda: handle.health().paused_by == ("backpressure",))
    assert 10 <= handle.metrics().in_flight <= 30
    sink.release()
    topic.wait_for_commit()
    assert [record.offset for record in sink.done] == list(range(300))


def test_record_larger_than_max_bytes_still_gets_through(source, probe):
    topic, sink = source().fill(["x" * 10_000] * 3), probe()
    topic.stream().with_backpressure(1, max_bytes=10).to_custom(sink).run(until_caught_up=True)
    assert len(sink.done) == 3


def test_stuck_key_starves_no_other_partition_and_its_backlog_stays_bounded(source, probe, start):
    topic = source(3).fill(range(5000), key="stuck", partition=0)
    sink = probe(hold=lambda record: record.key == b"stuck")
    handle = start(topic.stream().with_backpressure(100).with_concurrency(2).to_custom(sink))
    wait_until(lambda: handle.metrics().backpressure_pause_count)

    topic.fill(range(2000), partition=lambda n: 1 + n % 2)
    topic.wait_for_commit({0: 0, 1: 1000, 2: 1000})
    assert handle.metrics().in_flight <= 300
    assert [p.paused_by for p in handle.health().partitions] == [("backpressure",), (), ()]

    sink.release()
    topic.wait_for_commit()
    assert (len(sink.done), sink.lanes_out_of_order()) == (7000, [])


def test_partition_with_nothing_running_gets_the_next_worker(source, probe, start):
    topic = source(2).fill(range(2000), partition=0)
    sink = probe(delay=lambda _: 0.02)
    start(topic.stream().with_concurrency(2).to_custom(sink))
    sink.wait_for(2)
    topic.fill([-1], partition=1)
    wait_until(lambda: -1 in sink.values())
    assert len(sink.done) < 1000


def test_memory_levels_off_while_records_pass_one_that_hangs(source, async_probe, start):
    topic, hung = source().fill(range(70_000)), async_probe(hold=lambda _: True)
    readings = []

    async def sink(record):
        if record.offset == 0:
            await hung(record)
        elif record.offset == 5000:
            tracemalloc.start()
        elif record.offset in (15_000, 65_000):
            gc.collect()
            readings.append(tracemalloc.get_traced_memory()[0])

    try:
        handle = start(topic.stream().with_backpressure(200).to_custom(sink, record=True))
        wait_until(lambda: handle.metrics().messages_processed == 69_999, timeout=60)
    finally:
        tracemalloc.stop()
    assert readings[1] - readings[0] < 200_000  # half of one pointer for each record between them
    assert (topic.committed(), handle.metrics().in_flight) == ({0: 0}, 1)


def test_partitions_that_do_not_fit_in_one_fetch_take_turns(
    source, async_probe, start, monkeypatch
):
    monkeypatch.setattr(turns, "_LONGEST_TURN_SECONDS", 0.2)
    topic, sink = source(2), async_probe(delay=lambda _: 0.02)
    for partition in (0, 1):
        topic.fill([b"x" * 100_000] * 150, key=None, partition=partition)
    one_batch_a_fetch = {"message.max.bytes": 1000, "fetch.max.bytes": 1000}
    stream = topic.stream(one_batch_a_fetch | {"queued.min.messages": 1}, kpipe.bytes)
    stream = stream.with_processing_mode("parallel").with_concurrency(1).with_backpressure(6)
    start(stream.to_custom(sink))

    def progress():
        return sorted(sum(record.partition == n for record in sink.done) for n in (0, 1))

    wait_until(lambda: progress()[0] >= 30)
    assert progress()[1] < 150
