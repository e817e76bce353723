import asyncio
import contextvars
import threading

import pytest

import kpipe
from tests.bed.waiting import wait_until


def plain(name, seen):
    def middleware(record, call_next):
        seen.append(f"{name} in")
        call_next(record)
        seen.append(f"{name} out")

    return middleware


def awaiting(name, seen):
    async def middleware(record, call_next):
        seen.append(f"{name} in")
        await call_next(record)
        seen.append(f"{name} out")

    return middleware


@pytest.mark.parametrize("first", [plain, awaiting])
@pytest.mark.parametrize("second", [plain, awaiting])
@pytest.mark.parametrize("async_sink", [False, True])
def test_each_wraps_everything_after_it(numbers, first, second, async_sink):
    seen = []

    async def sink(value):
        await asyncio.sleep(0)
        seen.append(value)

    stream = numbers(1).use(first("a", seen)).use(second("b", seen)).pipe(str).use(first("c", seen))
    metrics = stream.to_custom(sink if async_sink else seen.append).run(until_caught_up=True)
    assert seen == ["a in", "b in", "c in", "0", "c out", "b out", "a out"]
    assert metrics.messages_processed == 1


def test_quick_records_are_each_counted_as_passed_or_filtered(numbers):
    def odd_only(record, call_next):
        if record.value % 2:
            call_next(record.replace(value=-record.value))

    out = []
    metrics = numbers(5000).use(odd_only).to_custom(out.append).run(until_caught_up=True)
    assert sorted(out) == [-n for n in range(4999, 0, -2)]
    assert (metrics.messages_processed, metrics.messages_filtered) == (2500, 2500)


@pytest.mark.parametrize("around", [plain, awaiting])
def test_a_failure_comes_through_and_names_its_own_step(numbers, around):
    def charge(value):
        raise ValueError("declined")

    seen = []
    pipeline = numbers(1).use(around("a", seen)).with_retry(1, 0).to_custom(charge)
    with pytest.raises(kpipe.PipelineError, match="failed in charge after 2 attempts"):
        pipeline.run(until_caught_up=True)
    assert seen == ["a in", "a in"]


def test_a_failure_after_call_next_names_the_middleware(numbers):
    def audit(record, call_next):
        call_next(record)
        raise ValueError("full")

    with pytest.raises(kpipe.PipelineError, match="failed in audit"):
        numbers(1).use(audit).to_custom(lambda value: None).run(until_caught_up=True)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_forgotten_await_stops_the_pipeline_and_commits_nothing(kafka, numbers):
    async def forgetful(record, call_next):
        call_next(record)

    pipeline = numbers(1).use(forgetful).skip_failed().to_custom(print)
    with pytest.raises(kpipe.PipelineError, match="without awaiting"):
        pipeline.run(until_caught_up=True)
    assert kafka.committed(pipeline.plan.group, pipeline.plan.topics.names[0]) == {0: 0}


def test_a_timeout_cancels_the_async_call_under_a_plain_middleware(numbers):
    variable, seen = contextvars.ContextVar("tenant"), []

    def bind(record, call_next):
        variable.set("acme")
        call_next(record)

    async def hang(value):
        try:
            await asyncio.Event().wait()
        finally:
            seen.append(variable.get())

    stream = numbers(values=[0, 10]).use(bind).with_timeout(0.3).skip_failed()
    assert stream.to_custom(hang).run(until_caught_up=True).messages_skipped == 2
    assert seen[:1] == ["acme"]


def test_the_kafka_sinks_middleware_stamps_values_and_tombstones(kafka, numbers):
    def stamp(record, call_next):
        call_next(record.with_header("by", "billing"))

    output = kafka.topic()
    numbers(values=[10, None]).to_kafka(output, middleware=[stamp]).run(until_caught_up=True)
    written = [(message.value(), message.headers()) for message in kafka.read(output)]
    assert written == [(b"10", [("by", b"billing")]), (None, [("by", b"billing")])]


@pytest.mark.parametrize("awaits", [False, True])
@pytest.mark.parametrize(("lifetime", "built"), [("consumer", 1), ("worker", 3), ("record", 6)])
def test_a_class_is_built_and_closed_once_for_its_lifetime(numbers, awaits, lifetime, built):
    made, three_at_once = [], threading.Barrier(3)

    class Plain:
        def __init__(self):
            self.closes = 0
            made.append(self)

        def __call__(self, record, call_next):
            assert not self.closes
            call_next(record)

        def close(self):
            self.closes += 1

    class Async(Plain):
        async def __call__(self, record, call_next):
            assert not self.closes
            await call_next(record)

    stream = numbers(6).use(Async if awaits else Plain, lifetime=lifetime).with_concurrency(3)
    stream.to_custom(lambda value: three_at_once.wait(20)).run(until_caught_up=True)
    assert [instance.closes for instance in made] == [1] * built


def test_what_cannot_be_middleware_is_refused():
    with pytest.raises(kpipe.ConfigError, match="2 arguments"):
        kpipe.json("orders").use(lambda record: None)
    with pytest.raises(kpipe.ConfigError, match="go with a class"):
        kpipe.json("orders").use(plain("a", []), lifetime="record")
    with pytest.raises(kpipe.ConfigError, match="needs a method __call__"):
        kpipe.json("orders").use(dict)


@pytest.mark.parametrize("awaits", [False, True])
def test_returning_the_record_instead_of_passing_it_on_stops_the_pipeline(numbers, awaits):
    async def stamp(record, call_next):
        return record

    stream = numbers(1).use(stamp if awaits else lambda record, call_next: record)
    with pytest.raises(kpipe.PipelineError, match="Pass it to call_next") as raised:
        stream.to_custom(print).run(until_caught_up=True)
    assert "kpipe skip" not in str(raised.value)


@pytest.mark.parametrize("beside_loop", [False, True])
def test_call_next_raises_if_the_attempt_timed_out_before_the_sink(numbers, beside_loop):
    timed_out, seen = threading.Event(), []

    def audit(record, call_next):
        try:
            call_next(record)
        except BaseException:
            seen.append("given up")
            raise
        seen.append("delivered")

    async def passes(number):
        return number

    stream = numbers(1).use(audit).peek(lambda _: timed_out.wait(20))
    stream = stream.pipe(passes) if beside_loop else stream
    stream = stream.with_timeout(0.1).on_failed(lambda _: timed_out.set()).skip_failed()
    stream.to_custom(seen.append).run(until_caught_up=True)
    assert wait_until(lambda: seen) == ["given up"]
