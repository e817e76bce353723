"""The three ways to run a pipeline, and how each stops."""

import asyncio
import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import PROTOCOLS, catch_up


def test_run_until_caught_up_returns_the_final_metrics(source):
    topic = source(3).fill(range(10), partition=lambda n: n % 2)
    stream = topic.stream().with_max_poll_records(1).filter(lambda n: n > 2)
    metrics = stream.to_custom(repr).run(until_caught_up=True)

    assert (metrics.messages_received, metrics.messages_processed) == (10, 7)
    assert (metrics["messages_filtered"], metrics.in_flight, metrics.lag) == (3, 0, 0)
    assert topic.committed() == {0: 5, 1: 5, 2: 0}
    assert catch_up(topic.stream()) == []


def test_run_until_caught_up_does_not_chase_records_that_keep_coming(source):
    topic = source().fill([0])
    values = catch_up(topic.stream().peek(lambda n: topic.fill([n + 1])))
    assert topic.committed() == {0: len(values)}


def test_run_until_caught_up_ends_for_a_member_that_gets_no_partition(source, start):
    topic = source().fill(range(3))
    stream = topic.stream(PROTOCOLS["cooperative"])
    owner = start(stream.to_custom(repr))
    topic.wait_for_commit()
    assert start(stream.to_custom(repr), until_caught_up=True).await_shutdown(20)
    assert owner.is_healthy()


def test_run_puts_back_what_it_changed_in_the_process(source):
    def process_state():
        return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), gc.get_threshold()

    before = process_state()
    assert catch_up(source().fill([1]).stream()) == [1]
    assert process_state() == before


def test_run_works_off_the_main_thread_where_a_shutdown_hook_is_refused(source):
    stream = source().fill([1]).stream()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(catch_up, stream).result() == [1]
        with pytest.raises(kpipe.ConfigError, match="main thread"):
            pool.submit(stream.to_custom(repr).start, shutdown_hook=True).result()


def test_pipeline_runs_once_at_a_time_and_may_run_again(source, start):
    topic, values = source().fill([1]), []
    pipeline = topic.stream().to_custom(values.append)
    with start(pipeline):
        with pytest.raises(kpipe.ConfigError, match="already running"):
            pipeline.start()
        wait_until(lambda: values)
    topic.fill([2])
    assert pipeline.run(until_caught_up=True).messages_received == 1
    assert values == [1, 2]


@pytest.mark.parametrize("fails", [False, True])
def test_stop_leaves_no_thread_behind(source, probe, fails):
    topic, before = source(2).fill(range(100)), set(threading.enumerate())
    stream = topic.stream().on_assigned(len).pipe(lambda n: 1 / (n - 50 if fails else 1))
    handle = stream.to_custom(probe(delay=lambda _: 0.01)).start(until_caught_up=True)

    assert handle.await_shutdown(30)
    assert (handle.error is not None) == fails
    wait_until(lambda: set(threading.enumerate()) <= before, timeout=5)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_stop_closes_every_kafka_client(source, program):
    service = program(
        source().fill([1]),
        """
        def held():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        pipelines = [stream.to_custom(repr) for _ in range(3)]
        pipelines[0].run(until_caught_up=True)
        while held()[0] > 1:
            time.sleep(0.01)
        first = held()
        for pipeline in pipelines[1:]:
            pipeline.run(until_caught_up=True)
        while held() > first:
            time.sleep(0.01)
        """,
    )
    assert service.process.wait(20) == 0


def test_shutdown_ends_running_calls_starts_no_more_and_commits(source, probe, start):
    topic, sink = source().fill(range(10), key="one"), probe(hold=lambda r: r.offset == 3)
    handle = start(topic.stream().with_commit_interval(60).to_custom(sink))
    wait_until(lambda: len(sink.started) == 4)

    handle.stop()
    assert not handle.await_shutdown(0.2)
    assert handle.health().state == "stopping"
    sink.release()

    assert handle.shutdown_gracefully()
    assert (sink.values(), topic.committed()) == ([0, 1, 2, 3], {0: 4})


def test_call_cut_off_by_shutdown_is_uncommitted_and_no_failure(source, driver, probe, start):
    topic, later, failures = source().fill(range(3), key="one"), [], []
    step = probe(hold=lambda record: record.offset == 1)
    stream = topic.stream().on_failed(failures.append).peek(step, record=True)
    handle = start(stream.to_custom(later.append))
    wait_until(lambda: len(step.started) == 2)

    assert not handle.shutdown_gracefully(1)
    step.release()
    wait_until(lambda: not step.running)

    assert len(step.interrupted) == (driver == "loop")
    assert (later, failures, handle.error, topic.committed()) == ([0], [], None, {0: 1})


def test_async_with_runs_on_the_hosts_loop_and_keeps_plain_functions_off_it(source):
    topic, threads, loops = source().fill(range(1000)), set(), set()

    async def sink(_):
        loops.add(asyncio.get_running_loop())

    async def host():
        before = signal.getsignal(signal.SIGTERM)
        stream = topic.stream().peek(lambda _: threads.add(threading.current_thread()))
        async with stream.to_custom(sink) as handle:
            assert signal.getsignal(signal.SIGTERM) == before
            while handle.metrics().messages_processed < 1000:
                await asyncio.sleep(0.01)
        assert loops == {asyncio.get_running_loop()}
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(host())
    assert threading.current_thread() not in threads
    assert topic.committed() == {0: 1000}


def test_async_with_raises_the_failure_from_wait_and_again_on_exit(source, on_driver):
    pipeline = source().fill([0]).stream().to_custom(on_driver(lambda n: 1 / n))
    raised_by_wait = []

    async def host():
        async with pipeline as handle:
            raised_by_wait.extend(await asyncio.gather(handle.wait(), return_exceptions=True))

    with pytest.raises(kpipe.PipelineError, match="ZeroDivisionError") as stop:
        asyncio.run(host())
    assert raised_by_wait == [stop.value]


def test_cancelling_the_host_task_drains_and_commits(source, async_probe):
    topic, sink = source().fill([0]), async_probe(delay=lambda _: 0.2)

    async def serve():
        async with topic.stream().with_commit_interval(60).to_custom(sink) as handle:
            await handle.wait()

    async def host():
        task = asyncio.create_task(serve())
        await asyncio.to_thread(wait_until, lambda: sink.started)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(host())
    assert (sink.values(), topic.committed()) == ([0], {0: 1})


def test_host_gets_turns_during_a_backlog_that_never_awaits(source):
    topic, seen_by_host = source().fill(range(2000)), set()
    done = []

    async def sink(n):
        done.append(sum(range(10_000)))

    async def host():
        async with topic.stream().to_custom(sink):
            while len(done) < 2000:
                seen_by_host.add(len(done))
                await asyncio.sleep(0.001)

    asyncio.run(host())
    assert len(seen_by_host) > 5


def test_stops_amid_quick_records_repeat_and_lose_none(source, on_driver, start):
    topic, done = source(2).fill(range(30_000), key=lambda n: str(n % 100)), []
    pipeline = topic.stream().to_custom(on_driver(done.append))
    for count in (1, 8000, 16_000):
        with start(pipeline):
            wait_until(lambda count=count: len(done) >= count)
    pipeline.run(until_caught_up=True)
    assert sorted(done) == list(range(30_000))


def test_close_straight_after_start_is_graceful(source, on_driver):
    pipeline = source().stream().to_custom(on_driver(repr))
    before = set(threading.enumerate())
    assert all(pipeline.start().shutdown_gracefully() for _ in range(3))
    wait_until(lambda: set(threading.enumerate()) <= before, timeout=10)
