"""Dependencies that are down, slow or short of capacity."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import Sink, always, at_first, by_key, modulo


def test_an_outage_is_waited_out_visibly_and_uses_no_retry(scene, driver):
    sink = Sink(lambda n, _: ConnectionError("refused") if n % 2 else kpipe.Unavailable("refused"))
    stream = scene.stream(range(6), key=modulo(2)).treat_as_unavailable(ConnectionError)
    handle = scene.start(stream.with_retry(1).skip_failed().to_custom(driver(sink)))
    wait_until(lambda: min(sink.calls.count(0), sink.calls.count(1)) >= 3)
    health = handle.health()
    assert (health.live, health.state) == (True, "waiting")
    assert "refused" in str(health.problems)
    assert scene.committed() == 0
    sink.fault = always(None)
    wait_until(lambda: scene.committed() == 6)
    assert by_key(sink.written, 2) == by_key(range(6), 2)
    assert (handle.metrics().retries, handle.metrics().messages_skipped) == (0, 0)


def test_an_outage_leaves_all_the_retries_and_then_health_recovers(scene):
    errors = [OSError(), kpipe.Unavailable(), OSError(), None]
    sink = Sink(lambda _, attempt: errors[attempt - 1])
    handle = scene.start(scene.stream([1]).with_retry(2, backoff=0).to_custom(sink))
    wait_until(lambda: sink.written and handle.health().state == "idle")
    assert handle.health().problems == {}


def test_an_outage_that_ended_just_before_a_stop_leaves_the_health(scene):
    sink = Sink(at_first(1, kpipe.Unavailable(), 0))
    handle = scene.start(scene.stream([0]).to_custom(sink))
    wait_until(lambda: sink.written)
    handle.close()
    wait_until(lambda: handle.health().problems == {})


def test_retry_after_holds_the_other_keys_too(scene, driver):
    sink = Sink(at_first(1, kpipe.Unavailable("429", retry_after=0.3), 0))
    stream = scene.stream(range(5)).with_concurrency(1)
    stream.to_custom(driver(sink)).run(until_caught_up=True)
    assert sink.gaps()[0] >= 0.3
    assert sorted(sink.written) == [0, 1, 2, 3, 4]


def test_a_stop_does_not_wait_for_an_outage_to_end(scene):
    sink = Sink(always(kpipe.Unavailable(retry_after=3600), 1))
    handle = scene.start(scene.stream(range(3)).with_concurrency(1).to_custom(sink))
    wait_until(lambda: sink.calls == [0, 1])
    assert handle.shutdown_gracefully()
    assert scene.committed() == 1


def test_a_timeout_is_a_failed_attempt_that_names_its_step(scene, driver):
    never, handled, written = scene.gate(), [], []

    def look_up(n):
        return driver.wait(never) if n == 1 else None

    stream = scene.stream(range(3)).peek(driver(look_up)).with_timeout(0.3).skip_failed()
    stream.with_error_handler(handled.append).to_custom(written.append).run(until_caught_up=True)
    [failed] = handled
    assert (failed.record.offset, type(failed.error)) == (1, TimeoutError)
    assert "look_up" in failed.step
    assert (sorted(written), scene.committed()) == ([0, 2], 3)


def test_a_timeout_cancels_an_async_call_before_its_retry(scene):
    events = []

    async def save(_):
        events.append("called")
        if len(events) == 1:
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.02)
                events.append("cleaned up")

    stream = scene.stream([1]).with_timeout(0.2).with_retry(1, backoff=0)
    stream.to_custom(save).run(until_caught_up=True)
    assert events == ["called", "cleaned up", "called"]


def test_a_plain_call_that_timed_out_holds_its_key_and_its_result_is_discarded(scene, driver):
    release, calls, written = scene.gate(), [], []

    def look_up(n):
        calls.append(n)
        if n == 0 and not release.is_set():
            release.wait()
            return "late"
        return n

    stream = scene.stream([0, 2], key=modulo(2)).pipe(look_up).with_timeout(0.3)
    handle = scene.start(stream.with_retry(1, backoff=0).to_custom(driver(written.append)))
    wait_until(lambda: handle.metrics().retries)
    scene.produce([1], key=modulo(2))
    wait_until(lambda: written == [1])
    assert calls == [0, 1]
    release.set()
    wait_until(lambda: scene.committed() == 3)
    assert written == [1, 0, 2]


def test_a_timeout_does_not_count_the_wait_for_a_turn(scene, driver):
    def save(_):
        time.sleep(0.01)

    stream = scene.stream(range(60)).with_concurrency(1).with_timeout(0.4)
    assert stream.to_custom(driver(save)).run(until_caught_up=True).messages_processed == 60


def test_a_hung_thread_that_timed_out_does_not_keep_other_keys_from_running(scene):
    never, written = scene.gate(), []
    stream = scene.stream(range(20)).with_concurrency(2).with_timeout(0.2).skip_failed()
    scene.start(stream.to_custom(lambda n: never.wait() if n == 0 else written.append(n)))
    wait_until(lambda: scene.committed() == 20)
    assert sorted(written) == list(range(1, 20))


def test_the_rate_limit_spaces_attempts_out_retries_included(scene, driver):
    sink, assigned = Sink(at_first(1, OSError())), []
    stream = scene.stream(range(10), partitions=2).with_rate_limit(5, per=0.1).with_retry(1, 0)
    stream = stream.on_assigned(lambda _: assigned.append(time.monotonic()))
    stream.to_custom(driver(sink)).run(until_caught_up=True)
    assert len(sink.calls) == 20
    assert all(at - assigned[0] >= index * 0.02 for index, at in enumerate(sink.times))


def test_a_burst_starts_at_once_and_the_rest_wait_without_delaying_a_stop(scene, driver):
    sink = Sink()
    stream = scene.stream(range(10)).with_rate_limit(1, per=3600, burst=4)
    handle = scene.start(stream.to_custom(driver(sink)))
    wait_until(lambda: scene.committed() == 4)
    assert handle.shutdown_gracefully()
    assert sorted(sink.calls) == [0, 1, 2, 3]


@pytest.mark.parametrize("error", [asyncio.CancelledError, StopIteration, GeneratorExit])
def test_an_exception_that_python_treats_specially_fails_only_its_record(scene, driver, error):
    done = threading.Event()
    sink = Sink(always(error(), 1))
    stream = scene.stream(range(3)).skip_failed().on_stopped(lambda _: done.set())
    handle = scene.start(stream.to_custom(driver(sink)))
    wait_until(lambda: scene.committed() == 3 or done.is_set(), 10)
    assert (handle.error, sorted(sink.written)) == (None, [0, 2])


@pytest.mark.parametrize("retry_after", [-1, 0, float("nan"), "0.01", timedelta(seconds=0.01)])
def test_an_odd_retry_after_does_not_strand_the_record(scene, retry_after):
    sink = Sink(at_first(1, kpipe.Unavailable(retry_after=retry_after)))
    scene.start(scene.stream(range(3)).to_custom(sink))
    wait_until(lambda: scene.committed() == 3, 10)


def test_an_async_call_that_swallows_its_cancellation_has_still_timed_out(scene):
    written = []

    async def look_up(n):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(3600 if n == 0 else 0)
        return n

    stream = scene.stream(range(3), key="one").pipe(look_up).with_timeout(0.3).skip_failed()
    stream.to_custom(written.append).run(until_caught_up=True)
    assert written == [1, 2]
