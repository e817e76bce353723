"""The kit jumps over kpipe's waits. These would take hours on a real clock."""

import asyncio
import threading

import pytest

import kpipe
from kpipe import Record
from kpipe.testing import run

HOUR = 3600


def failing(error, times=None):
    calls = []

    def deliver(value):
        calls.append(value)
        if times is None or len(calls) <= times:
            raise error

    return deliver, calls


def test_backoff_takes_no_time(on_driver):
    deliver, calls = failing(OSError())
    stream = kpipe.json("in").with_retry(120, HOUR, max_backoff=HOUR).with_dead_letter_topic("dlq")
    outcome = run(stream.to_custom(on_driver(deliver)), [1])

    assert len(calls) == 121
    assert outcome.dead_letters[0].headers.get("x-dlq-attempts") == b"121"
    assert outcome.skipped_seconds == pytest.approx(120 * HOUR, abs=60)


def test_a_batch_fills_up_or_comes_of_age(on_driver):
    batches = []
    pipeline = kpipe.json("in").to_batch(on_driver(batches.append), size=2, max_age=HOUR)
    outcome = run(pipeline, range(5))

    assert batches == [[0, 1], [2, 3], [4]]
    assert outcome.skipped_seconds == pytest.approx(HOUR, abs=60)


def test_a_long_rate_limited_wait_for_a_batch_is_not_taken_for_an_outage():
    batches = []
    stream = kpipe.json("in").with_rate_limit(1, per=HOUR)
    outcome = run(stream.to_batch(batches.append, size=150, max_age=1000 * HOUR), range(150))

    assert batches == [list(range(150))]
    assert outcome.skipped_seconds > 148 * HOUR


def test_an_outage_that_passes_loses_nothing(on_driver):
    deliver, calls = failing(kpipe.Unavailable("busy", retry_after=HOUR), times=3)
    outcome = run(kpipe.json("in").to_custom(on_driver(deliver)), [1, 2])

    assert calls == [1, 1, 1, 1, 2]
    assert outcome.outputs == [1, 2]
    assert outcome.skipped_seconds == pytest.approx(3 * HOUR, abs=60)


@pytest.mark.parametrize("kind", ["single", "batch", "breaker"])
def test_an_endless_outage_ends_the_test_and_names_its_cause(kind):
    outage = kpipe.Unavailable("the database is down")
    deliver, _ = failing(outage)
    stream = kpipe.json("in").with_dead_letter_topic("dlq")
    pipeline = {
        "single": stream.to_custom(deliver),
        "batch": stream.to_batch(deliver),
        "breaker": stream.with_circuit_breaker(0.5, 2, HOUR).to_custom(deliver),
    }[kind]

    with pytest.raises(TimeoutError, match=r"20 unsettled.*the database is down") as raised:
        run(pipeline, [Record(n, key=str(n)) for n in range(20)])
    assert raised.value.__cause__ is outage


def test_a_shared_breaker_works_and_is_left_as_it_was():
    breaker = kpipe.CircuitBreaker(1, 1, HOUR)
    deliver, _ = failing(OSError(), times=2)
    outcome = run(kpipe.json("in").with_circuit_breaker(breaker).to_custom(deliver), [1, 2])

    assert outcome.outputs == [1, 2]
    assert outcome.skipped_seconds == pytest.approx(2 * HOUR, abs=60)
    assert breaker.trips == 0


def test_the_clock_does_not_jump_past_a_running_calls_timeout():
    async def slow(value):
        await asyncio.sleep(0.02)

    def complete_soon(record):
        threading.Timer(0.02, record.complete).start()

    stream = kpipe.json("in").with_timeout(HOUR)
    by_hand = stream.with_manual_completion().to_custom(complete_soon, record=True)

    assert run(stream.to_custom(slow), [1]).outputs == [1]
    assert run(by_hand, [1]).outputs == [1]


async def hang(value):
    await asyncio.Event().wait()


def test_a_hung_call_meets_the_pipelines_timeout():
    outcome = run(kpipe.json("in").with_timeout(0.02).skip_failed().to_custom(hang), [1])

    assert [type(failed.error) for failed in outcome.failed] == [TimeoutError]


def test_a_hung_call_with_no_timeout_ends_the_test_and_is_named():
    with pytest.raises(TimeoutError, match=r"in\[0\]@0 is at hang"):
        run(kpipe.json("in").to_custom(hang), [1], timeout=0.5)
