import pytest

import kpipe
from tests.bed.waiting import wait_until


def start(scene, stream, wrap=lambda fn: fn):
    held = []
    pipeline = stream.with_manual_completion().to_custom(wrap(held.append), record=True)
    return scene.start(pipeline), held


def test_a_key_advances_at_hand_over_and_the_commit_only_on_completion(scene, driver):
    handle, held = start(scene, scene.stream(range(4), key="one"), driver)
    wait_until(lambda: len(held) == 4)
    assert [record.value for record in held] == [0, 1, 2, 3]
    for index in (3, 0, 2):
        held[index].complete()
    wait_until(lambda: handle.metrics().in_flight == 1 and scene.committed() == 1)
    held[1].complete()
    wait_until(lambda: scene.committed() == 4)


def test_fail_is_a_failed_attempt_and_only_the_first_answer_counts(scene, driver):
    handled, error = [], OSError("refused")
    stream = scene.stream([1]).with_retry(1, backoff=0).with_error_handler(handled.append)
    handle, held = start(scene, stream.skip_failed(), driver)
    wait_until(lambda: held)[0].fail(error)
    held[0].complete()
    wait_until(lambda: len(held) == 2)
    held[0].complete()
    held[1].fail(error)
    wait_until(lambda: scene.committed() == 1)
    assert [(failed.error, failed.attempts) for failed in handled] == [(error, 2)]
    assert handle.metrics().messages_processed == 0


def test_a_sink_may_answer_before_it_returns(scene, driver):
    def save(record):
        record.fail(OSError()) if record.value % 2 else record.complete()

    stream = scene.stream(range(100), key="one").with_manual_completion().skip_failed()
    metrics = stream.to_custom(driver(save), record=True).run(until_caught_up=True)
    assert (metrics.messages_processed, metrics.messages_skipped) == (50, 50)


def test_the_timeout_covers_a_completion_that_never_comes(scene):
    handle, held = start(scene, scene.stream([1]).with_timeout(0.1))
    assert handle.await_shutdown(30)
    assert isinstance(handle.error.__cause__, TimeoutError)
    held[0].complete()
    assert scene.committed() == 0


def test_a_stop_waits_for_completions(scene):
    handle, held = start(scene, scene.stream([1]))
    wait_until(lambda: held)
    handle.stop()
    assert not handle.await_shutdown(0.2)
    held[0].complete()
    assert handle.shutdown_gracefully()
    assert scene.committed() == 1


def test_a_record_with_several_outputs_needs_them_all_and_a_filtered_one_none(scene):
    handle, held = start(scene, scene.stream(["", "ab", "c"], key="one").flat_map(list))
    wait_until(lambda: len(held) == 3)
    held[0].complete()
    held[2].complete()
    wait_until(lambda: handle.metrics().in_flight == 1 and scene.committed() == 1)
    held[1].complete()
    wait_until(lambda: scene.committed() == 3)


def test_completing_without_asking_for_it_stops_the_pipeline_and_names_the_option(scene):
    pipeline = scene.stream([1]).skip_failed().to_custom(kpipe.Record.complete, record=True)
    with pytest.raises(kpipe.PipelineError, match="with_manual_completion"):
        pipeline.run(until_caught_up=True)


def test_a_completion_that_comes_after_the_partition_has_left_is_ignored(scene):
    stream = scene.stream(range(2), partitions=2, partition=int).with_drain_timeout(revoke=0.05)
    _, first = start(scene, stream)
    wait_until(lambda: len(first) == 2)
    _, second = start(scene, stream)
    [moved] = wait_until(lambda: second)
    for record in first:
        record.complete()
    wait_until(lambda: scene.committed() == 1)
    assert scene.kafka.committed(scene.group, scene.topic).get(moved.partition, 0) == 0
    moved.complete()
    wait_until(lambda: scene.committed() == 2)


def test_many_headers_survive_the_wait_for_a_retry_and_a_dead_letter(scene):
    headers, seen = [(f"name-{n % 20}", None if n == 3 else b"%d" % n) for n in range(30)], []

    def refuse(record):
        seen.append(list(record.headers))
        record.fail(OSError())

    stream = scene.stream([1], headers=headers).with_manual_completion().with_retry(1, backoff=0)
    stream.with_dead_letter_topic(scene.dlq).to_custom(refuse, record=True).run(
        until_caught_up=True
    )
    [letter] = scene.kafka.read(scene.dlq)
    assert [*seen, letter.headers()[:30]] == [headers] * 3
