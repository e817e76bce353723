from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.failure.sinks import BatchSink, Sink, always, at_first, by_key, modulo


def test_the_other_sinks_still_run_and_a_retry_repeats_only_the_failed(scene, driver):
    sinks = Sink(at_first(2, OSError())), Sink(), Sink(at_first(1, kpipe.Unavailable()))
    stream = scene.stream([1]).with_retry(2, backoff=0)
    stream.to_multi(*map(driver, sinks)).run(until_caught_up=True)
    assert [len(sink.calls) for sink in sinks] == [3, 1, 2]
    assert scene.committed() == 1


def test_a_record_that_two_sinks_fail_is_given_up_once(scene):
    sinks, handled = (Sink(always(OSError())), Sink(), Sink(always(KeyError()))), []
    stream = scene.stream([1]).with_error_handler(handled.append).skip_failed()
    stream.to_multi(*sinks).run(until_caught_up=True)
    assert (len(handled), sinks[1].written) == (1, [1])


def test_a_sink_that_rejected_a_record_is_not_asked_again_while_another_retries(scene):
    rejecting, flaky = Sink(always(kpipe.Reject("bad"))), Sink(at_first(2, OSError()))
    stream = scene.stream([1]).with_retry(3, backoff=0).skip_failed()
    metrics = stream.to_multi(rejecting, flaky).run(until_caught_up=True)
    assert (flaky.written, metrics.messages_skipped) == ([1], 1)
    assert rejecting.calls == [1]


def test_a_retry_after_a_timeout_leaves_out_the_sinks_that_had_succeeded(scene):
    class Hanging(Sink):
        def __call__(self, value):
            super().__call__(value)
            release.wait()

    release, first, hanging, last = scene.gate(), Sink(), Hanging(), Sink()
    stream = scene.stream([1]).with_timeout(0.3).with_retry(1, backoff=0)
    handle = scene.start(stream.to_multi(first, hanging, last))
    wait_until(lambda: handle.metrics().retries)
    release.set()
    wait_until(lambda: scene.committed() == 1)
    assert (first.calls, hanging.calls, last.calls) == ([1], [1, 1], [1])


def test_best_effort_logs_and_goes_on(scene, caplog):
    failing, batched, sound = Sink(always(OSError("no"))), BatchSink(always(KeyError())), Sink()
    stream = scene.stream([1]).with_retry(3)
    stream.to_multi(failing, kpipe.batch(batched), sound, best_effort=True).run(
        until_caught_up=True
    )
    assert (failing.calls, batched.calls, sound.written) == ([1], [[1]], [1])
    assert "OSError: no" in caplog.text
    assert "KeyError" in caplog.text
    assert scene.committed() == 1


def test_no_sink_sees_what_another_changed(scene, driver):
    seen = []

    def take(order):
        seen.append(order["items"].pop())

    stream = scene.stream([{"items": ["a", "b", "c"]}])
    sinks = driver(take), kpipe.batch(lambda orders: take(orders[0])), take
    stream.to_multi(*sinks).run(until_caught_up=True)
    assert seen == ["c", "c", "c"]


def test_kafka_batch_and_plain_sinks_each_get_every_record_once_in_key_order(scene, driver):
    out = scene.kafka.topic()
    plain = Sink(at_first(1, OSError(), *range(0, 100, 7)))
    batched = BatchSink(at_first(1, OSError(), *range(0, 100, 11)))
    stream = scene.stream(range(100), key=modulo(4)).with_retry(2, backoff=0.001)
    sinks = (
        kpipe.sink("kafka", topic=out),
        kpipe.batch(batched, size=10, max_age=0.01),
        driver(plain),
    )
    stream.to_multi(*sinks).run(until_caught_up=True)
    produced = [int(message.value()) for message in scene.kafka.read(out)]
    for written in (produced, batched.written, plain.written):
        assert by_key(written, 4) == by_key(range(100), 4)


def test_a_plain_sink_keeps_key_order_beside_a_batch_sink_that_gives_a_record_up(scene):
    plain, batched = Sink(), BatchSink(always(OSError(), 2))
    stream = scene.stream(range(6), key="one").with_retry(1, backoff=0).skip_failed()
    stream.to_multi(plain, kpipe.batch(batched)).run(until_caught_up=True)
    assert (plain.calls, batched.written) == ([0, 1, 2, 3, 4, 5], [0, 1, 3, 4, 5])


def test_a_record_is_not_committed_until_every_sink_has_it(scene):
    plain, batched = Sink(), BatchSink(always(OSError()))
    with pytest.raises(kpipe.PipelineError):
        scene.stream([1]).to_multi(plain, kpipe.batch(batched)).run(until_caught_up=True)
    assert (plain.written, scene.committed()) == ([1], 0)


def test_every_sink_gets_the_default_that_a_model_made_up(scene):
    @dataclass
    class Order:
        total: int
        id: UUID = field(default_factory=uuid4)

    scene.stream([{"total": 1}])
    first, second = [], []
    stream = kpipe.json(scene.topic, scene.config, model=Order)
    stream.to_multi(first.append, second.append).run(until_caught_up=True)
    assert (first == second, first[0] is second[0]) == (True, False)
