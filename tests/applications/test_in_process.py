import asyncio
import os
import signal
import threading
from collections import defaultdict

import pytest

import kpipe
from tests.applications import steps
from tests.applications.conftest import is_running, title
from tests.bed.waiting import wait_until


def items(count):
    return [{"key": f"k{n % 10}", "n": n} for n in range(count)]


@pytest.mark.parametrize("driver", ["threads", "loop"])
def test_a_step_runs_on_several_processes_in_key_order(kafka, topic_of, driver):
    topic, seen = topic_of(items(200), partitions=2, key=lambda item: item["key"]), []

    async def keep(item):
        await asyncio.sleep(0)
        seen.append(item)

    stream = kpipe.json(topic, kafka.config()).pipe(kpipe.in_process(steps.stamp, workers=2))
    stream.to_custom(keep if driver == "loop" else seen.append).run(until_caught_up=True)

    by_key = defaultdict(list)
    for item in seen:
        by_key[item["key"]].append(item["n"])
    assert by_key == {f"k{k}": list(range(k, 200, 10)) for k in range(10)}
    pids = {item["pid"] for item in seen}
    assert len(pids - {os.getpid()}) == 2
    assert not any(map(is_running, pids))


def test_a_dead_child_fails_only_its_own_attempts(kafka, topic_of):
    values = items(100)
    values[20]["poison"] = True
    topic, letters, seen = topic_of(values, key=lambda item: item["key"]), kafka.topic(), []
    metrics = (
        kpipe.json(topic, kafka.config())
        .pipe(kpipe.in_process(steps.die_at_poison, workers=2))
        .with_retry(1, backoff=0)
        .with_dead_letter_topic(letters)
        .to_custom(seen.append)
        .run(until_caught_up=True)
    )
    assert sorted(item["n"] for item in seen) == [n for n in range(100) if n != 20]
    assert metrics.retries == 1
    [letter] = kafka.read(letters)
    headers = dict(letter.headers())
    assert headers["x-dlq-step"] == b"die_at_poison"
    assert b"killed by SIGKILL" in headers["x-dlq-exception-message"]


def test_a_child_that_dies_while_idle_fails_nothing():
    with kpipe.in_process(steps.stamp, workers=1) as step:
        first = step({"n": 0})["pid"]
        assert title(first) == "kpipe [stamp pool]"
        os.kill(first, signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        assert step({"n": 0})["pid"] != first


def test_busy_callers_do_not_starve_another():
    done, turns = threading.Event(), []
    with kpipe.in_process(steps.stamp, workers=1) as step:

        def keep_busy():
            while not done.is_set():
                turns.append(step({"n": 1}))

        (busy := threading.Thread(target=keep_busy)).start()
        wait_until(lambda: turns)
        waits = []
        for _ in range(20):
            before = len(turns)
            step({"n": 0})
            waits.append(len(turns) - before)
        done.set()
        busy.join()
    assert sorted(waits)[15] <= 2


def test_errors_and_markers_come_back_as_themselves():
    with kpipe.in_process(steps.misbehave, workers=1) as step:
        with pytest.raises(steps.Overdrawn, match="savings lacks 5") as raised:
            step("own class")
        assert raised.value.amount == 5
        assert "in misbehave" in raised.value.__notes__[0]
        with pytest.raises(kpipe.Unavailable) as outage:
            step("outage")
        assert outage.value.retry_after == 2
        with pytest.raises(RuntimeError, match="ValueError: <unlocked"):
            step("unsendable error")
        with pytest.raises(TypeError, match="cannot pickle"):
            step("unsendable result")
        assert step("drop") is kpipe.DROP


def test_records_generators_async_functions_and_registry_entries(kafka, topic_of):
    topic, seen, registry = topic_of([7]), [], kpipe.Registry()
    registry.operators.register("relabel", kpipe.in_process(steps.relabel, workers=1), record=True)
    source = kpipe.json(topic, kafka.config()).flat_map(kpipe.in_process(steps.twice, workers=1))
    sink = kpipe.sink(seen.append, record=True)
    registry.pipeline(source, ["relabel"], sink=sink).run(until_caught_up=True)
    expected = (7, b"new", f"{topic}[0]@0".encode())
    assert [(r.value, r.key, r.headers.get("seen")) for r in seen] == [expected] * 2


def test_a_stop_ends_a_child_that_hangs(kafka, topic_of, tmp_path):
    topic, config = topic_of([str(tmp_path)]), kafka.config()
    stream = kpipe.json(topic, config).pipe(kpipe.in_process(steps.hold, workers=1))
    with stream.with_drain_timeout(shutdown=1).to_custom(print).start():
        [held] = wait_until(lambda: os.listdir(tmp_path))
    wait_until(lambda: not is_running(held))
    assert kafka.committed(config["group.id"], topic).get(0, 0) == 0


SCRIPT = """
    def work(n):
        note("began")
        wait_for("go")
        return n

    pipeline = kpipe.json(TOPIC).pipe(kpipe.in_process(work, workers=1)).to_custom(print)
    if __name__ == "__main__" or not GUARDED:
        pipeline.run()
"""


def test_term_for_the_process_group_lets_a_running_call_finish(program, kafka, topic_of):
    topic = topic_of([1])
    program.write(SCRIPT, TOPIC=topic, GUARDED=True).python().notes("began", 1)
    os.killpg(program.process.pid, signal.SIGTERM)
    program.release("go")
    assert program.status() == 0, program.err
    assert kafka.committed(program.group, topic) == {0: 1}


def test_no_child_outlives_a_killed_pipeline(program, topic_of):
    [began] = program.write(SCRIPT, TOPIC=topic_of([1]), GUARDED=True).python().notes("began", 1)
    program.process.kill()
    wait_until(lambda: not is_running(began["pid"]), timeout=10)


def test_a_script_without_a_main_guard_is_told_to_add_one(program, topic_of):
    assert program.write(SCRIPT, TOPIC=topic_of([1]), GUARDED=False).python().status() == 1
    assert 'call run() under if __name__ == "__main__"' in program.err


def test_what_cannot_work_is_refused():
    with pytest.raises(kpipe.ConfigError, match="top level of a module"):
        kpipe.in_process(lambda n: n)
    with pytest.raises(kpipe.ConfigError, match="workers is a whole number"):
        kpipe.in_process(steps.stamp, workers=0)
    with pytest.raises(kpipe.ConfigError, match="with_lifespan"):
        kpipe.in_process(steps.stamp)({"n": 1})
