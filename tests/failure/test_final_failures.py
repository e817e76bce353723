"""Where a record goes once it has failed for good: dead letter, handler, skip or stop."""

import random
import threading
import time

import pytest

import kpipe
from tests.bed.cluster import Cluster
from tests.bed.waiting import wait_until
from tests.failure.sinks import Sink, always, modulo


def test_with_no_way_out_running_calls_end_and_the_pipeline_stops_naming_the_record(scene, driver):
    cause, started, release = KeyError("total"), threading.Event(), scene.gate()

    def save(n):
        if n == 0:
            started.set()
            return driver.wait(release)
        assert n == 1, "a record ran after the one that failed, under the same key"
        raise cause

    stream = scene.stream([0, 1, 3], key=modulo(2))
    handle = scene.start(stream.to_custom(driver(save)))
    wait_until(lambda: started.is_set() and handle.error)
    release.set()
    assert handle.await_shutdown(30)
    place = f"{scene.topic}[0]@1"
    for part in (place, "save", "KeyError: 'total'", f"kpipe skip APP '{place}'", "kpipe peek"):
        assert part in str(handle.error)
    assert handle.error.__cause__ is cause
    assert handle.metrics().processing_errors == 1
    assert scene.committed() == 1


def test_a_dead_letter_is_the_original_record_stamped_now_with_one_set_of_headers(scene):
    month_ago = int(time.time() - 30 * 86_400) * 1000
    own = [("trace", b"a"), ("empty", None), ("trace", b"b")]
    earlier = [("x-dlq-step", b"an earlier failure")]

    def rewrite(record):
        record.value["total"] = 0
        return record.replace(key=b"other", headers={})

    stream = scene.stream(
        [b'{ "total":  1 }'],
        key=b"\xff",
        headers=own + earlier,
        timestamp=month_ago,
        partitions=2,
        partition=1,
    )
    before = int(time.time() * 1000)
    stream = stream.pipe(rewrite, record=True).with_retry(1, 0).with_dead_letter_topic(scene.dlq)
    stream.to_custom(Sink(always(OSError("disk full")))).run(until_caught_up=True)
    [letter] = scene.kafka.read(scene.dlq)
    assert (letter.key(), letter.value()) == (b"\xff", b'{ "total":  1 }')
    assert letter.timestamp()[1] >= before
    assert letter.headers()[:3] == own
    assert [(name, value.decode()) for name, value in letter.headers()[3:]] == [
        ("x-dlq-exception-class", "OSError"),
        ("x-dlq-exception-message", "disk full"),
        ("x-dlq-source-topic", scene.topic),
        ("x-dlq-source-partition", "1"),
        ("x-dlq-source-offset", "0"),
        ("x-dlq-source-timestamp", str(month_ago)),
        ("x-dlq-group", scene.group),
        ("x-dlq-step", "save"),
        ("x-dlq-attempts", "2"),
    ]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_data_alone_never_stops_a_pipeline_that_has_a_dead_letter_topic(scene, driver):
    errors = {1: OSError("é" * 100_000), 2: OSError("\ud800\0"), 3: Unprintable()}
    bad = [b"1", b"2", b"3", b"4", b"{", b"", b"\xff", b"[" * 5000, None]
    sink = Sink(lambda n, _: errors.get(n))
    stream = scene.stream([*bad, 5], key="one").pipe(driver(lambda n: None if n == 4 else n))
    stream.with_dead_letter_topic(scene.dlq).to_custom(sink).run(until_caught_up=True)
    letters = scene.kafka.read(scene.dlq)
    assert [letter.value() for letter in letters] == bad
    texts = [dict(letter.headers())["x-dlq-exception-message"].decode() for letter in letters]
    assert texts[0] == "é" * 500
    assert "returned None" in texts[3]
    assert "skip_tombstones" in texts[-1]
    assert (sink.written, scene.committed()) == ([5], 10)


def test_a_dead_letter_that_is_too_large_for_its_headers_goes_without_them(scene):
    values = [b"small", random.Random(1).randbytes(1900), b"small too"]
    dlq = scene.kafka.topic(max_message_bytes=2048)
    stream = scene.stream(values, key=lambda value: str(len(value)), headers=[("own", b"1")])
    stream.with_dead_letter_topic(dlq).to_custom(Sink()).run(until_caught_up=True)
    headers = {letter.value(): len(letter.headers()) for letter in scene.kafka.read(dlq)}
    assert headers == dict(zip(values, [10, 1, 10], strict=True))


def test_a_dead_letter_that_is_refused_stops_the_pipeline_uncommitted(scene):
    dlq = scene.kafka.topic(max_message_bytes=2048)
    stream = scene.stream([1, random.Random(1).randbytes(5000), 2], key="one").skip_failed()
    sink = Sink()
    with pytest.raises(kpipe.PipelineError) as stopped:
        stream.with_dead_letter_topic(dlq).to_custom(sink).run(until_caught_up=True)
    for part in (f"{scene.topic}[0]@1", dlq, "too large", "not valid JSON"):
        assert part in str(stopped.value)
    assert (sink.written, scene.committed()) == ([1], 1)


def test_an_outage_of_the_dead_letter_cluster_is_waited_out_holding_the_key(scene, own_broker):
    elsewhere = Cluster(own_broker.bootstrap_servers)
    dlq, sink, handled = elsewhere.topic(), Sink(always(OSError(), 0)), []
    own_broker.freeze()
    stream = scene.stream(range(4), key=modulo(2)).with_error_handler(handled.append)
    config = {"bootstrap.servers": own_broker.bootstrap_servers}
    handle = scene.start(stream.with_dead_letter_topic(dlq, config=config).to_custom(sink))
    wait_until(
        lambda: sink.written == [1, 3] and scene.kafka.commit_metadata(scene.group, scene.topic)
    )
    assert (scene.committed(), handled, handle.is_healthy()) == (0, [], True)
    assert sink.written == [1, 3]
    own_broker.thaw()
    wait_until(lambda: scene.committed() == 4)
    assert [letter.value() for letter in elsewhere.read(dlq)] == [b"0"]
    assert (sink.written, len(handled)) == ([1, 3, 2], 1)


def test_a_missing_dead_letter_topic_shows_in_health_and_is_waited_for(scene):
    dlq = f"{scene.group}.dlq"
    stream = scene.stream([b"{"]).with_dead_letter_topic(dlq)
    handle = scene.start(stream.to_custom(Sink()))
    wait_until(lambda: handle.metrics().processing_errors and dlq in str(handle.health().problems))
    assert scene.committed() == 0
    scene.kafka.topic(name=dlq)
    wait_until(lambda: scene.committed() == 1)
    assert len(scene.kafka.read(dlq)) == 1


def test_only_drop_from_the_handler_lets_a_record_go(scene, driver):
    def handler(failed):
        return kpipe.DROP if failed.record.offset == 0 else None

    sink = Sink(always(OSError(), 0, 2))
    stream = scene.stream(range(4), key="one").with_error_handler(driver(handler))
    with pytest.raises(kpipe.PipelineError, match=r"(?s)@2 .*kpipe\.DROP"):
        stream.to_custom(sink).run(until_caught_up=True)
    assert (sink.written, scene.committed()) == ([1], 2)


def test_a_handler_that_raises_lets_nothing_go_whatever_an_observer_returns(scene, caplog):
    stream = scene.stream([b"{"]).peek_result(lambda _: kpipe.DROP)
    with pytest.raises(kpipe.PipelineError):
        stream.with_error_handler(lambda _: 1 / 0).to_custom(Sink()).run(until_caught_up=True)
    assert "ZeroDivisionError" in caplog.text
    assert scene.committed() == 0


def test_skip_failed_logs_and_counts_each_record(scene, caplog):
    stream = scene.stream(range(4)).skip_failed()
    metrics = stream.to_custom(Sink(always(OSError(), 1, 2))).run(until_caught_up=True)
    assert (metrics.messages_skipped, metrics.messages_processed, scene.committed()) == (2, 2, 4)
    assert f"{scene.topic}[0]@1 failed" in caplog.text
    assert f"{scene.topic}[0]@2 failed" in caplog.text


@pytest.mark.parametrize("error", [kpipe.ConfigError("no such table"), SystemExit(3)], ids=repr)
def test_a_fault_of_the_program_is_neither_retried_nor_skipped(scene, driver, error):
    sink = Sink(always(error))
    pipeline = scene.stream([1]).with_retry(3).skip_failed().to_custom(driver(sink))
    with pytest.raises(kpipe.PipelineError, match=type(error).__name__):
        pipeline.run(until_caught_up=True)
    assert (sink.calls, scene.committed()) == ([1], 0)
