import threading
import time
from random import Random

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import BatchSink, Sink, always, at_first, by_key, modulo

HOUR = 3600


@pytest.mark.parametrize("mode", ["key_ordered", "sequential", "parallel"])
def test_a_lane_is_in_one_running_batch_at_most_and_keeps_its_order(scene, driver, mode):
    lanes = {"key_ordered": 12, "sequential": 3, "parallel": 600}[mode]
    busy, written, sizes, lock = set(), [], [], threading.Lock()

    def save(values):
        mine = {n % lanes for n in values}
        with lock:
            if busy & mine:
                raise kpipe.ConfigError(f"lanes {busy & mine} are in two batches")
            busy.update(mine)
        time.sleep(0.002)
        with lock:
            busy.difference_update(mine)
            written.extend(values)
            sizes.append(len(values))

    stream = scene.stream(range(600), key=modulo(12), partitions=3, partition=lambda n: n % 3)
    stream = stream.with_processing_mode(mode).peek(driver(str))
    stream.to_batch(save, size=25).run(until_caught_up=True)
    assert by_key(written, lanes) == by_key(range(600), lanes)
    assert (max(sizes), scene.committed()) == (25, 600)


def test_a_batch_goes_when_it_is_full_and_the_rest_at_shutdown(scene, driver):
    sink = BatchSink()
    stream = scene.stream(range(25), key="one")
    handle = scene.start(stream.to_batch(driver(sink), size=10, max_age=HOUR))
    wait_until(lambda: scene.committed() == 20 and handle.metrics().in_flight == 5)
    assert sink.written == list(range(20))
    assert handle.shutdown_gracefully()
    assert [len(call) for call in sink.calls] == [10, 10, 5]
    assert scene.committed() == 25


def test_a_batch_goes_when_it_is_old(scene, driver):
    step, sink = Sink(), BatchSink()
    scene.start(scene.stream(range(3)).peek(step).to_batch(driver(sink), max_age=0.2))
    wait_until(lambda: scene.committed() == 3)
    assert sink.times[0] - step.times[0] >= 0.19


def test_a_batch_goes_when_its_records_block_intake(scene, driver):
    sink = BatchSink()
    stream = scene.stream(range(300), partitions=3).with_backpressure(20)
    scene.start(stream.to_batch(driver(sink), size=1000, max_age=HOUR))
    wait_until(lambda: len(sink.written) > 270)
    assert max(map(len, sink.calls)) <= 60


def test_a_batch_goes_before_its_partition_is_revoked(scene):
    step, first, second = Sink(), BatchSink(), BatchSink()
    stream = scene.stream(range(20), partitions=2, partition=lambda n: n % 2).peek(step)
    one = scene.start(stream.to_batch(first, max_age=HOUR))
    wait_until(lambda: len(step.calls) == 20)
    two = scene.start(stream.to_batch(second, max_age=HOUR))
    wait_until(lambda: two.health().partitions and two.health().state == "idle")
    assert len(first.written) >= 10
    assert one.shutdown_gracefully()
    assert (sorted(first.written), second.calls) == (list(range(20)), [])


def test_halving_finds_the_bad_record_and_writes_the_rest_in_key_order(scene, driver):
    sink = BatchSink(always(OSError("bad row"), 37))
    stream = scene.stream(range(200), key=modulo(5)).with_dead_letter_topic(scene.dlq)
    stream.to_batch(driver(sink), size=64).run(until_caught_up=True)
    assert scene.dead_values() == [37]
    assert by_key(sink.written, 5) == by_key([n for n in range(200) if n != 37], 5)
    assert sum(37 in call for call in sink.calls) <= 7
    assert scene.committed() == 200


def test_halving_uses_no_retry_and_a_retry_comes_before_the_key_goes_on(scene, driver):
    sink = BatchSink()
    sink.fault = lambda n, _: OSError() if n == 5 and sink.calls.count([5]) < 3 else None
    stream = scene.stream(range(40), key=modulo(2)).with_retry(2, backoff=0.02)
    metrics = stream.to_batch(driver(sink), size=16).run(until_caught_up=True)
    assert by_key(sink.written, 2) == by_key(range(40), 2)
    assert metrics.retries == 2


def test_halving_is_bounded_when_everything_fails(scene):
    sink = BatchSink(always(OSError()))
    stream = scene.stream(range(500), key="one").skip_failed()
    metrics = stream.to_batch(sink, size=500, max_age=HOUR).run(until_caught_up=True)
    assert metrics.messages_skipped == 500
    assert len(sink.calls) <= 49


def test_halving_goes_on_once_a_sink_that_failed_on_everything_works_again(scene):
    sink = BatchSink()
    sink.fault = lambda n, _: OSError() if n == 457 or len(sink.calls) <= 49 else None
    stream = scene.stream(range(500), key=str).with_retry(50, backoff=0.01).skip_failed()
    stream.to_batch(sink, size=500, max_age=HOUR).run(until_caught_up=True)
    assert set(range(500)) - set(sink.written) == {457}


def test_a_run_of_rejected_records_takes_no_good_one_with_it(scene):
    sink = BatchSink(always(kpipe.Reject(), *range(70)))
    scene.stream(range(100), key="one").skip_failed().to_batch(sink).run(until_caught_up=True)
    assert sink.written == list(range(70, 100))


@pytest.mark.parametrize("error", [kpipe.Unavailable(), ConnectionError()], ids=repr)
def test_an_outage_is_never_halved(scene, error):
    sink = BatchSink(at_first(2, error))
    stream = scene.stream(range(8), key="one").treat_as_unavailable(ConnectionError)
    stream.to_batch(sink, size=8, max_age=HOUR).run(until_caught_up=True)
    assert sink.calls == [list(range(8))] * 3


@pytest.mark.parametrize("handler", [None, lambda failed: None], ids=["alone", "with a handler"])
def test_a_record_that_stops_the_pipeline_is_not_overtaken_by_its_key(scene, handler):
    sink = BatchSink(always(OSError(), 3))
    stream = scene.stream(range(16), key="one")
    stream = stream.with_error_handler(handler) if handler else stream
    with pytest.raises(kpipe.PipelineError, match="@3 "):
        stream.to_batch(sink, size=8).run(until_caught_up=True)
    assert (sink.written, scene.committed()) == ([0, 1, 2], 3)


def test_a_batch_result_reports_each_record_and_one_left_out_has_failed(scene, driver):
    calls, errors = [], {}

    def save(values):
        calls.append(values)
        return kpipe.BatchResult(succeeded=[0, 3], failed={1: OSError("refused")})

    stream = scene.stream(range(4), key="one").skip_failed()
    stream = stream.with_error_handler(lambda f: errors.update({f.record.offset: str(f.error)}))
    metrics = stream.to_batch(driver(save), size=4).run(until_caught_up=True)
    assert (calls, metrics.messages_processed, set(errors)) == ([[0, 1, 2, 3]], 2, {1, 2})
    assert errors[1] == "refused"
    assert "neither" in errors[2]


def test_a_retry_resends_what_a_batch_result_did_not_confirm_before_anything_newer(scene):
    calls = []

    def save(values):
        calls.append(values)
        return kpipe.BatchResult([0, 2], {1: OSError()}) if len(calls) == 1 else None

    stream = scene.stream(range(8), key="one").with_retry(1, backoff=0.05)
    stream.to_batch(save, size=4).run(until_caught_up=True)
    assert calls == [[0, 1, 2, 3], [1, 3], [4, 5, 6, 7]]


def test_a_batch_result_with_an_impossible_index_stops_the_pipeline(scene):
    pipeline = scene.stream([0]).skip_failed().to_batch(lambda _: kpipe.BatchResult([0, 1]))
    with pytest.raises(kpipe.PipelineError, match="index 1 in a batch of 1"):
        pipeline.run(until_caught_up=True)
    assert scene.committed() == 0


@pytest.mark.parametrize("record", [False, True], ids=["values", "records"])
@pytest.mark.parametrize("piped", [False, True], ids=["decoded", "piped"])
def test_a_sink_that_changes_its_values_is_sent_them_unchanged_again(scene, piped, record):
    written = []

    def save(items):
        rows = [item.value if record else item for item in items]
        items.clear()
        ids = [row["ids"].pop() for row in rows]
        if 5 in ids:
            raise OSError
        written.extend(ids)

    stream = scene.stream([{"ids": [n]} for n in range(8)], key="one").with_retry(1, 0)
    stream = stream.pipe(dict) if piped else stream
    stream.skip_failed().to_batch(save, record=record).run(until_caught_up=True)
    assert written == [0, 1, 2, 3, 4, 6, 7]


def test_a_delete_follows_the_buffered_write_of_its_key(scene, driver):
    events, failures = [], [OSError()]

    def save(values):
        if failures:
            raise failures.pop()
        events.extend(values)

    stream = scene.stream([1, None, 2], key="one").on_tombstone(lambda _: events.append("delete"))
    handle = scene.start(stream.with_retry(1, 0.05).to_batch(driver(save), max_age=HOUR))
    wait_until(lambda: scene.committed() == 2)
    handle.close()
    assert events == [1, "delete", 2]


def test_a_forwarded_tombstone_keeps_its_place_in_the_batch(scene):
    sink = BatchSink(at_first(1, kpipe.Unavailable()))
    stream = scene.stream([1, None, 2], key="one").forward_tombstones()
    stream.to_batch(sink).run(until_caught_up=True)
    assert sink.written == [1, kpipe.TOMBSTONE, 2]


def test_a_record_settles_once_all_its_outputs_are_written_and_fails_once(scene):
    sink, handled = BatchSink(always(OSError(), "d", "f")), []
    stream = scene.stream(["abc", "def", "", "g"], key="one").flat_map(list).skip_failed()
    stream = stream.with_error_handler(lambda failed: handled.append(failed.record.offset))
    metrics = stream.to_batch(sink, size=2).run(until_caught_up=True)
    assert (sink.written, handled) == (list("abceg"), [1])
    assert (metrics.messages_processed, metrics.messages_filtered) == (2, 1)


def test_a_step_that_is_retried_keeps_its_place_among_batched_records(scene):
    step, sink = Sink(at_first(1, OSError(), 2)), BatchSink()
    stream = scene.stream(range(6), key="one").peek(step).with_retry(1, 0.05)
    stream.to_batch(sink, size=2).run(until_caught_up=True)
    assert sink.written == list(range(6))


def test_a_batch_that_times_out_is_sent_again_whole_once_the_call_has_ended(scene, driver):
    release, calls = scene.gate(), []

    def save(values):
        calls.append(values)
        return driver.wait(release) if len(calls) == 1 else None

    stream = scene.stream(range(8), key="one").with_timeout(0.3).with_retry(1, backoff=0)
    handle = scene.start(stream.to_batch(driver(save), size=4))
    wait_until(lambda: handle.metrics().retries)
    release.set()
    wait_until(lambda: scene.committed() == 8)
    assert calls == [[0, 1, 2, 3], [0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_stop_does_not_wait_for_a_batch_that_is_waiting_out_an_outage(scene):
    sink = BatchSink(always(kpipe.Unavailable(), 4))
    handle = scene.start(scene.stream(range(12), key="one").to_batch(sink, size=4))
    wait_until(lambda: handle.metrics().processing_errors)
    assert handle.shutdown_gracefully()
    assert (sink.written, scene.committed()) == ([0, 1, 2, 3], 4)


def test_the_flush_at_a_stop_still_finds_a_bad_record_and_dead_letters_it(scene):
    step, sink = Sink(), BatchSink(always(OSError(), 2))
    stream = scene.stream(range(6), key="one").peek(step).with_dead_letter_topic(scene.dlq)
    handle = scene.start(stream.to_batch(sink, max_age=HOUR))
    wait_until(lambda: len(step.calls) == 6)
    assert handle.shutdown_gracefully()
    assert (sink.written, scene.dead_values(), scene.committed()) == ([0, 1, 3, 4, 5], [2], 6)


@pytest.mark.parametrize("mode", ["key_ordered", "sequential"])
def test_every_kind_of_failure_at_once_loses_repeats_and_reorders_nothing(scene, driver, mode):
    random, written = Random(1), []

    def flaky_step(n):
        if random.random() < 0.01:
            raise OSError

    def save(values):
        chance = random.random()
        if chance < 0.2:
            raise OSError if chance < 0.18 else kpipe.Unavailable(retry_after=0.001)
        if any(n % 97 == 0 for n in values):
            raise kpipe.Reject
        done = random.randrange(len(values)) if chance > 0.8 else len(values)
        written.extend(values[:done])
        return kpipe.BatchResult(range(done))

    stream = scene.stream(range(2000), key=modulo(7), partitions=3).with_processing_mode(mode)
    stream = stream.peek(flaky_step).with_retry(1000, 0.001).with_backpressure(200).skip_failed()
    stream = stream.with_circuit_breaker(1, 3, 0.01).with_timeout(30).with_rate_limit(1e6)
    stream.to_batch(driver(save), size=30, max_age=0.01).run(until_caught_up=True)
    assert by_key(written, 7) == by_key([n for n in range(2000) if n % 97], 7)
