import asyncio
import threading
from datetime import timedelta

import pytest

import kpipe
from kpipe.engine import inspector
from tests.bed.waiting import wait_until
from tests.engine.probes import PROTOCOLS, owned


def test_health_follows_a_pipeline_from_idle_to_stopped(source, probe, start):
    topic, sink = source(), probe(hold=lambda _: True)
    handle = start(topic.stream().with_name("billing").to_custom(sink))

    def reaches(state):
        wait_until(lambda: handle.health().state == state)
        return handle.is_healthy()

    assert reaches("idle")
    topic.fill([1])
    assert reaches("running")
    handle.pause()
    assert reaches("paused")
    sink.release()
    handle.close()
    assert not reaches("stopped")
    assert (handle.health().name, handle.error) == ("billing", None)


def test_member_without_partitions_is_idle_and_healthy(source, start):
    stream = source().stream(PROTOCOLS["cooperative"])
    handles = [start(stream.to_custom(repr)) for _ in range(2)]
    wait_until(
        lambda: (
            sorted((h.health().state, owned(h)) for h in handles) == [("idle", []), ("idle", [0])]
        )
    )
    assert all(handle.is_healthy() for handle in handles)


def test_each_partition_reports_its_oldest_unsettled_record(source, probe, start):
    topic, sink = source(2).fill(range(10)), probe(hold=lambda record: record.value in (4, 8))
    handle = start(topic.stream().to_custom(sink))
    wait_until(lambda: [p.committed for p in handle.health().partitions] == [2, 5])
    wait_until(lambda: handle.metrics().messages_processed == 8)

    stuck, clear = handle.health().partitions
    assert (stuck.partition, stuck.in_flight, stuck.lag) == ((topic.name, 0), 2, 2)
    oldest = stuck.oldest
    assert (oldest.offset, oldest.step, oldest.attempt, oldest.last_error) == (2, "probe", 1, None)
    assert 0 < oldest.age_seconds < handle.health().partitions[0].oldest.age_seconds
    assert (clear.oldest, clear.lag) == (None, 0)


def test_hung_loop_fails_liveness_until_it_turns_again(source, start, monkeypatch):
    monkeypatch.setattr(inspector, "HUNG_LOOP_SECONDS", 0.2)  # 10 s, with no public setting
    unblocked = threading.Event()

    async def blocks_the_loop(_):
        unblocked.wait(30)

    handle = start(source().fill([1]).stream().to_custom(blocks_the_loop))
    wait_until(lambda: handle.health().state == "hung" and not handle.is_healthy())
    unblocked.set()
    wait_until(handle.is_healthy)


def test_pause_finishes_what_was_taken_and_takes_no_more_until_resume(source, probe, start):
    topic, sink = source().fill(range(5), key="one"), probe(hold=lambda _: True)
    handle = start(topic.stream().to_custom(sink))
    wait_until(lambda: handle.metrics().in_flight == 5)

    handle.pause()
    topic.fill(range(5, 10), key="one")
    assert not handle.wait_for_drain(timedelta(milliseconds=20))
    sink.release()
    assert handle.wait_for_drain(20)
    topic.wait_for_commit({0: 5})
    assert (handle.metrics().messages_received, handle.health().paused_by) == (5, ("user",))

    handle.resume()
    topic.wait_for_commit()
    assert sink.values() == list(range(10))


def test_pausing_and_resuming_in_mid_flow_skips_and_repeats_nothing(source, probe, start):
    topic = source(3).fill(range(3000), key=lambda n: str(n % 30))
    sink = probe(delay=lambda _: 0.001)
    handle = start(topic.stream().with_backpressure(50).to_custom(sink))
    for count in range(100, 3000, 200):
        sink.wait_for(count)
        handle.pause()
        assert handle.wait_for_drain(20)
        handle.resume()

    topic.wait_for_commit()
    assert (sorted(sink.values()), sink.lanes_out_of_order()) == (list(range(3000)), [])


def test_deepest_keys_come_first(source, probe, start):
    topic = source().fill(list("abbbcc"), key=str)
    handle = start(topic.stream().to_custom(probe(hold=lambda _: True)))
    wait_until(lambda: handle.metrics().in_flight == 6)
    partition = topic.name, 0
    assert handle.top_key_queue_depths(2) == [(partition, b"b", 3), (partition, b"c", 2)]


def test_await_shutdown_only_waits_and_closing_twice_is_harmless(source, start):
    handle = start(source().stream().to_custom(repr))
    assert not handle.await_shutdown(0.05)
    assert handle.is_healthy()
    assert handle.shutdown_gracefully()
    handle.close()
    assert handle.await_shutdown(0)
    asyncio.run(handle.wait())


def test_leaving_a_handle_raises_what_stopped_it(source, start):
    handle = start(source().fill([0]).stream().to_custom(lambda n: 1 / n))
    with pytest.raises(kpipe.PipelineError, match="ZeroDivisionError"), handle:
        handle.await_shutdown(30)
    assert (handle.shutdown_gracefully(), handle.wait_for_drain(0)) == (False, False)


def test_step_may_use_the_handle_and_close_it(source, on_driver, start):
    topic, seen = source(), []

    def sink(_):
        seen.append((handle.health().state, handle.metrics().in_flight))
        handle.close()

    handle = start(topic.stream().to_custom(on_driver(sink)))
    topic.fill([1])
    assert handle.await_shutdown(20)
    assert (seen, topic.committed(), handle.error) == ([("running", 1)], {0: 1}, None)
