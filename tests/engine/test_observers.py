"""Observers and lifespans: what they hear, and when."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import catch_up, logged


def test_observers_add_up_and_hear_every_outcome(source, on_driver):
    topic = source().fill([2, 1, 0], key="one")
    filtered, failures, results, stops = [], [], [], []
    stream = (
        topic.stream()
        .on_filtered(on_driver(filtered.append))
        .filter(lambda n: n != 1)
        .pipe(lambda n: 10 // n)
        .on_filtered(filtered.append)
        .on_failed(on_driver(failures.append))
        .peek_result(on_driver(results.append))
        .on_stopped(on_driver(stops.append))
    )
    with pytest.raises(kpipe.PipelineError) as stop:
        catch_up(stream)

    assert [(record.offset, record.value) for record in filtered] == [(1, 1), (1, 1)]
    assert (failures, stops) == ([stop.value.__cause__], [stop.value])
    outcomes = {type(result): result.record.value for result in results}
    assert (len(results), outcomes) == (3, {kpipe.Passed: 5, kpipe.Filtered: 1, kpipe.Failed: b"0"})


def test_observer_that_raises_is_logged_and_changes_nothing(source, on_driver, caplog):
    def broken(_):
        raise RuntimeError

    topic, heard = source().fill([1, 0], key="one"), []
    stream = topic.stream().filter(bool)
    for observe in ("on_filtered", "peek_result", "on_assigned", "on_revoked", "on_stopped"):
        stream = getattr(getattr(stream, observe)(on_driver(broken)), observe)(heard.append)

    assert (catch_up(stream), topic.committed()) == ([1], {0: 2})
    assert len(heard) == len(logged(caplog, "broken raised")) == 6


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_run_unfolds_from_the_lifespan_to_the_last_commit_and_back(source, on_driver, kind):
    topic, events = source().fill([7]), []

    @contextmanager
    def plain(name):
        events.append(f"enter {name}")
        yield
        events.append((f"leave {name}", topic.committed()))

    @asynccontextmanager
    async def awaited(name):
        with plain(name):
            yield

    lifespan = plain if kind == "plain" else awaited
    (
        topic.stream()
        .with_commit_interval(60)
        .with_lifespan(lambda: lifespan("outer"))
        .with_lifespan(lambda: lifespan("inner"))
        .on_assigned(on_driver(lambda partitions: events.append(("assigned", partitions))))
        .on_revoked(on_driver(lambda partitions: events.append(("revoked", partitions))))
        .on_stopped(lambda error: events.append(("stopped", error)))
        .to_custom(on_driver(events.append))
    ).run(until_caught_up=True)

    assert events == [
        *("enter outer", "enter inner", ("assigned", [(topic.name, 0)]), 7),
        *(("revoked", [(topic.name, 0)]), ("leave inner", {0: 1}), ("leave outer", {0: 1})),
        ("stopped", None),
    ]


def test_lifespan_is_entered_on_the_loop_of_the_workers(source):
    loops = []

    @asynccontextmanager
    async def lifespan():
        loops.append(asyncio.get_running_loop())
        yield

    async def current_loop(_):
        return asyncio.get_running_loop()

    assert catch_up(source().fill([1]).stream().with_lifespan(lifespan).pipe(current_loop)) == loops


def test_sink_that_is_a_context_manager_is_left_even_after_a_failure(source):
    events = []

    class Sink:
        def __enter__(self):
            events.append("enter")

        def __exit__(self, *_):
            events.append("leave")
            return True  # must not hide the failure

        def __call__(self, value):
            raise ValueError(value)

    with pytest.raises(kpipe.PipelineError, match="ValueError: 1"):
        source().fill([1]).stream().to_custom(Sink()).run(until_caught_up=True)
    assert events == ["enter", "leave"]


def test_lifespan_that_cannot_be_entered_stops_the_run_before_any_record(source):
    topic, events = source().fill([1]), []

    @contextmanager
    def fine():
        yield
        events.append("left")

    @contextmanager
    def database():
        raise OSError("no route")
        yield

    stream = topic.stream().with_lifespan(fine).with_lifespan(database)
    with pytest.raises(kpipe.PipelineError, match=r"database.*no route"):
        stream.to_custom(events.append).run()
    assert (events, topic.committed()) == (["left"], {})


def test_lifespan_that_cannot_be_left_fails_the_run_after_its_commit(source):
    @contextmanager
    def database():
        yield
        raise OSError("flush failed")

    topic = source().fill([1])
    with pytest.raises(kpipe.PipelineError, match="flush failed"):
        catch_up(topic.stream().with_lifespan(database))
    assert topic.committed() == {0: 1}


@pytest.mark.parametrize("hangs_in", ["enter", "leave"])
def test_lifespan_that_hangs_does_not_outlast_the_deadline(source, start, hangs_in):
    reached = []

    @asynccontextmanager
    async def lifespan():
        reached.append(True)
        await asyncio.sleep(600 * (hangs_in == "enter"))
        yield
        await asyncio.sleep(600)

    handle = start(source().stream().with_lifespan(lifespan).to_custom(repr))
    wait_until(lambda: reached)
    handle.stop(0.2)
    assert handle.await_shutdown(10)


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, GeneratorExit])
def test_no_exception_of_an_observer_fails_its_record(source, on_driver, error):
    def broken(_):
        raise error

    topic = source().fill(range(300))
    assert sorted(catch_up(topic.stream().peek_result(on_driver(broken)))) == list(range(300))
