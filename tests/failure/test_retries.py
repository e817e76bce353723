import json
import threading
from datetime import timedelta

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import Sink, always, at_first, by_key, modulo


def test_three_retries_are_four_calls_then_one_dead_letter_and_one_handler_call(scene, driver):
    error = OSError("disk full")
    sink, heard, handled, results = Sink(always(error)), [], [], []
    metrics = (
        scene.stream([7])
        .with_retry(3, backoff=0)
        .with_dead_letter_topic(scene.dlq)
        .on_failed(heard.append)
        .with_error_handler(driver(handled.append))
        .peek_result(results.append)
        .to_custom(driver(sink))
        .run(until_caught_up=True)
    )
    assert sink.calls == [7] * 4
    assert heard == [error] * 4
    assert scene.dead_values() == [7]
    [failed] = handled
    assert (failed.attempts, failed.error, failed.record.value) == (4, error, b"7")
    assert results == [failed]
    assert (metrics.retries, metrics.processing_errors, metrics.dead_lettered) == (3, 4, 1)
    assert scene.committed() == 1


def test_a_change_in_place_is_applied_once_when_a_later_step_fails_once(scene, driver):
    def add_tax(order):
        order["total"] += 10
        return order

    check, written = Sink(at_first(1, OSError())), []
    stream = scene.stream([{"total": 100}]).pipe(driver(add_tax)).peek(check)
    stream.with_retry(1, backoff=0).to_custom(written.append).run(until_caught_up=True)
    assert len(check.calls) == 2
    assert written == [{"total": 110}]


def test_a_waiting_record_holds_its_key_but_no_worker_and_not_the_poll(scene, driver):
    sink = Sink(always(OSError("busy"), 0))
    stream = scene.stream(range(6), key=modulo(2)).with_concurrency(1).with_retry(1, backoff=30)
    handle = scene.start(stream.to_custom(driver(sink)))
    wait_until(lambda: sink.written == [1, 3, 5])
    scene.produce([6, 7], key=modulo(2))
    wait_until(lambda: sink.written == [1, 3, 5, 7])
    oldest = handle.health().partitions[0].oldest
    assert (oldest.offset, oldest.attempt, oldest.last_error) == (0, 2, "OSError: busy")
    assert handle.shutdown_gracefully()
    assert sink.calls == [0, 1, 3, 5, 7]
    assert scene.committed() == 0


def test_retries_keep_each_key_in_order(scene, driver):
    sink = Sink(lambda n, attempt: OSError() if attempt <= n % 3 else None)
    stream = scene.stream(range(300), key=modulo(10), partitions=3).with_retry(2, backoff=0.001)
    metrics = stream.to_custom(driver(sink)).run(until_caught_up=True)
    assert by_key(sink.written, 10) == by_key(range(300), 10)
    assert (metrics.retries, scene.committed()) == (300, 300)


@pytest.mark.parametrize(
    ("strategy", "least"),
    [
        ("fixed", [0.03, 0.03, 0.03, 0.03]),
        ("linear", [0.03, 0.06, 0.09, 0.12]),
        ("exponential", [0.015, 0.03, 0.06, 0.12]),
        (lambda attempt: timedelta(seconds=0.12 / attempt), [0.12, 0.06, 0.04, 0.03]),
    ],
    ids=["fixed", "linear", "exponential", "function"],
)
def test_a_retry_waits_as_long_as_its_strategy_says(scene, strategy, least):
    sink = Sink(at_first(4, OSError()))
    stream = scene.stream([1]).with_retry(4, backoff=0.03, strategy=strategy)
    stream.to_custom(sink).run(until_caught_up=True)
    assert all(gap >= wait for gap, wait in zip(sink.gaps(), least, strict=True))


def test_max_backoff_caps_a_strategy(scene):
    sink = Sink(at_first(2, OSError()))
    stream = scene.stream([1]).with_retry(2, 0, strategy=lambda _: 3600, max_backoff=0.01)
    scene.start(stream.to_custom(sink))
    wait_until(lambda: sink.written)


def test_a_broken_strategy_stops_the_pipeline_and_lets_no_record_go(scene):
    stream = scene.stream([1]).with_retry(2, strategy=lambda _: "soon").skip_failed()
    with pytest.raises(kpipe.PipelineError, match=r"strategy.*'soon'"):
        stream.to_custom(Sink(always(OSError()))).run(until_caught_up=True)
    assert scene.committed() == 0


def test_only_the_listed_errors_are_retried_and_never_a_bad_record(scene, driver):
    errors = {0: ConnectionError(), 1: KeyError(), 2: kpipe.Reject("no total")}
    sink, attempts = Sink(lambda n, _: errors.get(n)), {}
    (
        scene.stream([0, 1, 2, b"{broken", 4])
        .with_retry(2, backoff=0, on=(OSError, kpipe.Reject, json.JSONDecodeError))
        .with_error_handler(lambda failed: attempts.update({failed.record.offset: failed.attempts}))
        .skip_failed()
        .to_custom(driver(sink))
        .run(until_caught_up=True)
    )
    assert attempts == {0: 3, 1: 1, 2: 1, 3: 1}
    assert sorted(sink.calls) == [0, 0, 0, 1, 2, 4]


def test_flat_map_is_retried_whole_and_dead_lettered_once(scene):
    sink = Sink(always(OSError(), "b"))
    stream = scene.stream(["abc"]).flat_map(list).with_retry(1, backoff=0)
    stream.with_dead_letter_topic(scene.dlq).to_custom(sink).run(until_caught_up=True)
    assert sink.calls == ["a", "b", "a", "b"]
    assert scene.dead_values() == ["abc"]


def test_a_call_that_shutdown_cuts_off_has_not_failed(scene, driver):
    started, never, heard = threading.Event(), scene.gate(), []

    def hang(_):
        started.set()
        return driver.wait(never)

    stream = scene.stream([1]).on_failed(heard.append).with_error_handler(heard.append)
    handle = scene.start(stream.skip_failed().to_custom(driver(hang)))
    wait_until(started.is_set)
    assert not handle.shutdown_gracefully(0.3)
    assert (heard, handle.error, handle.metrics().processing_errors) == ([], None, 0)
    assert scene.committed() == 0
