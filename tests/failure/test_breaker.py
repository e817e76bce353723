import time

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import BatchSink, Sink, always, by_key, modulo

HOUR = 3600


def is_open(handle):
    return "circuit breaker" in handle.health().paused_by


def test_a_long_outage_costs_one_window_of_dead_letters_and_one_probe_a_period(scene, driver):
    breaker, sink = kpipe.CircuitBreaker(0.5, 10, 0.1), Sink(always(OSError("down")))
    stream = scene.stream(range(300), key=modulo(30), partitions=3).with_circuit_breaker(breaker)
    handle = scene.start(stream.with_dead_letter_topic(scene.dlq).to_custom(driver(sink)))
    wait_until(lambda: is_open(handle) and len(sink.calls) == handle.metrics().processing_errors)
    since, calls = sink.times[9], len(sink.calls)  # it cannot have opened before the tenth
    wait_until(lambda: len(sink.calls) >= calls + 8)
    assert time.monotonic() - since >= 0.6
    assert (handle.health().live, handle.health().state) == (True, "waiting")
    sink.fault = always(None)
    wait_until(lambda: scene.committed() == 300)
    dead = scene.dead_values()
    assert len(dead) <= 10
    assert by_key(sink.written, 30) == by_key([n for n in range(300) if n not in dead], 30)
    assert (breaker.state, handle.metrics().circuit_breaker_trips) == ("closed", 1)


def test_a_long_outage_of_a_batch_sink_costs_one_window_too(scene):
    sink = BatchSink(always(OSError("down")))
    stream = scene.stream(range(300), key=modulo(30)).with_circuit_breaker(0.5, 10, 0.05)
    handle = scene.start(stream.skip_failed().to_batch(sink, size=50, max_age=0.02))
    wait_until(lambda: is_open(handle))
    calls = len(sink.calls)
    wait_until(lambda: len(sink.calls) >= calls + 10)
    sink.fault = always(None)
    wait_until(lambda: scene.committed() == 300)
    assert len(sink.written) >= 290
    assert by_key(sink.written, 30) == by_key(sorted(set(sink.written)), 30)


def test_it_opens_only_once_the_window_is_full_and_the_share_is_reached(scene):
    # The window starts with 2 failures of 2, then stays under 3 of 4 until record 11.
    sink = Sink(always(OSError(), 0, 1, 4, 8, 10, 11))
    stream = scene.stream(range(20), key="one").with_circuit_breaker(0.75, 4, HOUR).skip_failed()
    handle = scene.start(stream.to_custom(sink))
    wait_until(lambda: is_open(handle))
    assert handle.shutdown_gracefully()
    assert sink.calls == list(range(12))


def test_bad_records_and_retries_that_succeed_do_not_count(scene):
    sink = Sink(lambda n, attempt: kpipe.Reject() if n < 5 else attempt < 3 and OSError())
    stream = scene.stream([b"{", b"}", *range(10)]).with_circuit_breaker(0.5, 2, HOUR)
    handle = scene.start(stream.with_retry(2, backoff=0).skip_failed().to_custom(sink))
    wait_until(lambda: scene.committed() == 12)
    assert handle.metrics().circuit_breaker_trips == 0


def test_each_unavailable_counts_and_probes_use_no_retry(scene):
    errors = [kpipe.Unavailable(), kpipe.Unavailable(), *[OSError()] * 5, None]
    sink = Sink(lambda _, attempt: errors[attempt - 1])
    stream = scene.stream([1]).with_circuit_breaker(1, 2, 0.02).with_retry(1)
    metrics = stream.to_custom(sink).run(until_caught_up=True)
    assert (sink.written, metrics.circuit_breaker_trips, metrics.retries) == ([1], 1, 0)


def test_a_bad_record_that_probes_cannot_hold_it_open(scene, driver):
    sink = Sink(always(OSError(), 0, 1, 2, 3))
    stream = scene.stream(range(20)).with_circuit_breaker(1, 3, 0.02).with_concurrency(1)
    handle = scene.start(stream.skip_failed().to_custom(driver(sink)))
    wait_until(lambda: scene.committed() == 20)
    assert sorted(sink.written) == list(range(4, 20))
    assert handle.metrics().circuit_breaker_trips == 1


@pytest.mark.parametrize(("window", "key"), [(1, repr), (2, repr), (2, "one")])
def test_a_bad_record_that_opens_it_does_not_open_it_for_ever(scene, window, key):
    sink = Sink(always(OSError(), 1))
    stream = scene.stream(range(20), key=key).with_circuit_breaker(0.5, window, 0.02)
    handle = scene.start(stream.with_concurrency(1).skip_failed().to_custom(sink))
    wait_until(lambda: scene.committed() == 20, 10)
    assert sorted(sink.written) == [0, *range(2, 20)]
    assert handle.metrics().circuit_breaker_trips >= 1


def test_a_new_record_may_probe_when_only_bad_ones_are_at_hand(scene):
    sink = Sink(always(OSError(), 0, 1, 2, 3))
    stream = scene.stream(range(4)).with_circuit_breaker(1, 3, 0.02).with_concurrency(1)
    handle = scene.start(stream.skip_failed().to_custom(sink))
    wait_until(lambda: sink.calls.count(3) >= 3)
    scene.produce([4])
    wait_until(lambda: scene.committed() == 5)
    assert (sink.written, handle.metrics().messages_skipped) == ([4], 4)


def test_a_filtered_probe_does_not_close_it(scene):
    sink = Sink(always(OSError()))
    stream = scene.stream(range(40)).filter(lambda n: n % 2).with_circuit_breaker(1, 2, 0.02)
    handle = scene.start(stream.with_concurrency(1).skip_failed().to_custom(sink))
    wait_until(lambda: len(sink.calls) >= 8)
    assert handle.metrics().circuit_breaker_trips == 1
    assert handle.metrics().messages_skipped <= 2


def test_pipelines_that_share_a_breaker_stop_and_start_together(scene, other_scene):
    breaker, failing, bystander = kpipe.CircuitBreaker(1, 2, 1), Sink(always(OSError())), Sink()
    second = scene.start(other_scene.stream([]).with_circuit_breaker(breaker).to_custom(bystander))
    stream = scene.stream(range(5)).with_circuit_breaker(breaker).skip_failed()
    wait_until(lambda: second.health().state == "idle")
    scene.start(stream.to_custom(failing))
    wait_until(lambda: is_open(second))
    failing.fault = always(None)
    other_scene.produce(range(5))
    wait_until(lambda: (scene.committed(), other_scene.committed()) == (5, 5))
    assert bystander.times[0] - failing.times[0] >= 1
    assert breaker.trips == 1


@pytest.mark.parametrize("reason", ["user", "circuit breaker"])
def test_intake_stays_paused_for_another_reason_when_backpressure_ends(scene, reason):
    breaker, held = kpipe.CircuitBreaker(1, 1, HOUR), []
    stream = scene.stream(range(100)).with_backpressure(10).with_circuit_breaker(breaker)
    handle = scene.start(stream.with_manual_completion().to_custom(held.append, record=True))

    def reasons():
        return [partition.paused_by for partition in handle.health().partitions]

    wait_until(lambda: reasons() == [("backpressure",)])
    received = handle.metrics().messages_received
    wait_until(lambda: len(held) == received)
    if reason == "user":
        handle.pause()
    else:
        held[-1].fail(kpipe.Unavailable())
    wait_until(lambda: reasons() == [(reason, "backpressure")])
    for record in held:
        record.complete()
    wait_until(lambda: reasons() == [(reason,)] and scene.committed() >= received - 1)
    assert handle.metrics().messages_received == received
    handle.resume()
    if reason == "user":
        wait_until(lambda: len(held) > received)
    else:
        assert reasons() == [(reason,)]


def test_a_pause_outlasts_the_breaker(scene):
    sink = Sink(always(kpipe.Unavailable()))
    handle = scene.start(scene.stream([0]).with_circuit_breaker(1, 1, 0.02).to_custom(sink))
    wait_until(lambda: handle.metrics().circuit_breaker_trips)
    handle.pause()
    scene.produce([1])
    sink.fault = always(None)
    wait_until(lambda: scene.committed() == 1 and handle.health().paused_by == ("user",))
    assert sink.written == [0]
    handle.resume()
    wait_until(lambda: sink.written == [0, 1])
