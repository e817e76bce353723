"""What a failure does to a pipeline that has no retry, dead-letter topic or handler."""

import asyncio
import json
import logging
import subprocess

import pytest

import kpipe
from tests.bed.waiting import wait_until
from tests.engine.probes import catch_up, logged


def test_failure_lets_running_calls_end_commits_them_and_names_the_record(source, probe, start):
    topic, sink = source().fill(range(3)), probe(hold=lambda _: True)
    cause = KeyError("customer")

    def enrich(n):
        if n == 2:
            sink.wait_for_running(2)
            raise cause
        return n

    handle = start(topic.stream().pipe(enrich).to_custom(sink))
    error = wait_until(lambda: handle.error)
    assert not handle.is_healthy()
    assert not handle.await_shutdown(0.1)
    sink.release()

    assert handle.await_shutdown(20)
    assert (sorted(sink.values()), topic.committed()) == ([0, 1], {0: 2})
    assert f"{topic.name}[0]@2 failed in enrich: KeyError: 'customer'" in str(error)
    assert error.__cause__ is error.failed.error is cause
    assert (error.failed.record.value, error.failed.step) == (b"2", "enrich")
    assert (error.failed.attempts, handle.metrics().processing_errors) == (1, 1)


def test_no_later_record_of_a_key_runs_after_one_fails_and_a_new_run_resumes_there(
    source, on_driver
):
    topic, calls = source().fill(range(6), key="one"), []

    def sink(n):
        calls.append(n)
        if calls == [0, 1, 2]:
            raise ValueError("once")

    pipeline = topic.stream().to_custom(on_driver(sink))
    with pytest.raises(kpipe.PipelineError):
        pipeline.run(until_caught_up=True)
    pipeline.run(until_caught_up=True)
    assert calls == [0, 1, 2, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, StopIteration, GeneratorExit, asyncio.CancelledError]
)
@pytest.mark.parametrize("beside_async", [False, True])
def test_exception_that_steers_python_is_a_failure_like_any_other(
    source, start, kind, beside_async
):
    async def identity(n):
        return n

    def sink(n):
        if n == 1:
            raise kind

    topic = source().fill(range(3), key="one")
    stream = topic.stream().pipe(identity) if beside_async else topic.stream()
    handle = start(stream.to_custom(sink))
    assert handle.await_shutdown(10)
    assert f"{topic.name}[0]@1" in str(handle.error)
    assert topic.committed() == {0: 1}


def test_record_that_cannot_be_decoded_is_rejected_with_its_place(source):
    topic = source().fill([b"1", b"{oops", b"3"], key="one")
    with pytest.raises(kpipe.PipelineError, match=rf"{topic.name}\[0\]@1") as stop:
        catch_up(topic.stream())
    assert isinstance(stop.value.__cause__, kpipe.Reject)
    assert topic.committed() == {0: 1}


def test_unavailable_dependency_is_waited_for_in_plain_sight(source, on_driver, start):
    topic, saved, is_up = source().fill(range(3), key="one"), [], []

    def save(n):
        if not is_up:
            raise kpipe.Unavailable("the database is down")
        saved.append(n)

    def retried():
        oldest = [p.oldest for p in handle.health().partitions]
        return oldest and oldest[0] and oldest[0].attempt > 2 and oldest[0]

    handle = start(topic.stream().to_custom(on_driver(save)))
    oldest = wait_until(retried)
    assert (oldest.offset, oldest.step) == (0, "save")
    assert "the database is down" in oldest.last_error
    assert (handle.is_healthy(), handle.health().state) == (True, "waiting")

    is_up.append(True)
    topic.wait_for_commit()
    assert saved == [0, 1, 2]
    wait_until(lambda: handle.health().state == "idle")


def test_raising_callback_or_logger_in_config_loses_no_record(source, probe, start, caplog):
    class Broken(logging.Handler):
        def emit(self, record):
            lines.append(record)
            raise RuntimeError("a broken log handler")

    def on_stats(text):
        reports.append(json.loads(text)["type"])
        raise RuntimeError("a broken callback")

    lines, reports, logger = [], [], logging.Logger("broken")
    logger.addHandler(Broken())
    config = {
        "stats_cb": on_stats,
        "statistics.interval.ms": 20,
        "logger": logger,
        "debug": "fetch",
    }
    topic, sink = source().fill(range(3000)), probe(delay=lambda _: 0.002)
    handle = start(topic.stream(config).with_backpressure(100).to_custom(sink))

    topic.wait_for_commit()
    wait_until(lambda: lines and reports and logged(caplog, "raised, which changes nothing"))
    assert (sorted(sink.values()), handle.error) == (list(range(3000)), None)


@pytest.fixture
def bad_header(kafka, source, kcat):
    topic = source()
    command = [kcat, "-P", "-b", kafka.bootstrap_servers, "-t", topic.name, "-H", b"\xff\xfe=x"]
    subprocess.run(command, input=b"1\n", check=True, timeout=30)
    return topic


def test_header_name_that_is_not_utf8_troubles_no_pipeline_that_leaves_headers_alone(bad_header):
    assert catch_up(bad_header.stream()) == [1]


def test_header_name_that_is_not_utf8_is_rejected_however_often_it_is_read(bad_header, source):
    # Python checks calls less once it has run them often.
    catch_up(source().fill(range(500)).stream().peek(lambda record: record.headers, record=True))
    with pytest.raises(kpipe.PipelineError, match="not UTF-8") as stop:
        catch_up(bad_header.stream().pipe(lambda record: list(record.headers), record=True))
    with pytest.raises(kpipe.Reject, match="not UTF-8"):
        list(stop.value.failed.record.headers)
    assert bad_header.committed() == {0: 0}


def test_failure_amid_quick_records_commits_exactly_up_to_it(source, on_driver):
    topic, done = source().fill(range(8000), key=lambda n: str(n % 10)), []

    def sink(n):
        if n == 5005:
            raise ValueError
        done.append(n)

    with pytest.raises(kpipe.PipelineError, match="@5005"):
        topic.stream().to_custom(on_driver(sink)).run(until_caught_up=True)
    assert topic.committed() == {0: min(set(range(8000)) - set(done))}
    assert max(n for n in done if n % 10 == 5) == 4995
