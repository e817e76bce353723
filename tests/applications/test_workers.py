import json
import os
import re
import signal

import pytest

from tests.applications.conftest import QUICK_GROUP, is_running, title
from tests.bed.waiting import wait_until

APP = """
    def handle(n):
        if n == "bad":
            raise KeyError("no such customer")
        note("began", n=n)
        if n == "slow":
            wait_for("go")

    pipeline = (
        kpipe.json(TOPIC)
        .with_name("billing")
        .on_assigned(lambda partitions: note("assigned", partitions=[p[1] for p in partitions]))
        .on_revoked(lambda partitions: note("revoked", partitions=[p[1] for p in partitions]))
        .to_custom(handle)
    )
"""


def two_owners(program):
    """Waits until two live processes have a partition each, and returns them by partition."""

    def owners():
        held = {}
        for sign, what in ((1, "assigned"), (-1, "revoked")):
            for note in program.notes(what):
                for partition in note["partitions"]:
                    held[partition, note["pid"]] = held.get((partition, note["pid"]), 0) + sign
        live = {partition: pid for (partition, pid), n in held.items() if n and is_running(pid)}
        return len(set(live.values())) == 2 and live

    return wait_until(owners)


@pytest.fixture
def workers(program, kafka):
    def start(fork=True, **environment):
        topic = kafka.topic(2)
        program.write(APP, TOPIC=topic, fork=fork)
        program.kpipe("run", "app:pipeline", "--workers", "2", **QUICK_GROUP, **environment)
        return topic, two_owners(program)

    return start


@pytest.mark.parametrize("fork", [True, False], ids=["fork", "spawn"])
def test_workers_share_one_group_and_term_drains_them(program, kafka, workers, fork):
    topic, owners = workers(fork, KPIPE_KAFKA_GROUP_INSTANCE_ID="host")
    assert title(program.process.pid) == "kpipe [master]"
    assert set(map(title, owners.values())) == {"kpipe [billing-1]", "kpipe [billing-2]"}
    for partition in owners:
        kafka.produce(topic, ["slow"], partition=partition)
    assert {note["pid"] for note in program.notes("began", 2)} == set(owners.values())
    program.process.terminate()
    program.release("go")
    assert program.status() == 0, program.err
    assert kafka.committed(program.group, topic) == {0: 1, 1: 1}
    assert "2 processed" in program.err


def test_a_killed_worker_is_replaced_and_its_record_runs_again(program, kafka, workers):
    topic, owners = workers()
    kafka.produce(topic, ["slow"], partition=0)
    program.notes("began", 1)
    name = title(owners[0])
    os.kill(owners[0], signal.SIGKILL)
    wait_until(lambda: not is_running(owners[0]))
    program.release("go")
    [new] = set(two_owners(program).values()) - set(owners.values())
    assert title(new) == name
    wait_until(lambda: kafka.committed(program.group, topic).get(0) == 1)
    assert len(program.notes("began")) >= 2
    program.process.terminate()
    assert program.status() == 0, program.err


def test_a_worker_that_keeps_dying_is_replaced_ever_more_slowly(program, kafka):
    source = "pipeline = kpipe.json(TOPIC).with_lifespan(lambda: os.kill(os.getpid(), 9))"
    program.write(source + ".to_console()", TOPIC=kafka.topic())
    program.kpipe("run", "app:pipeline", "--workers", "1")
    wait_until(lambda: program.err.count("Replacing") >= 3)
    program.process.terminate()
    assert re.findall(r"SIGKILL. Replacing it in (\S+) s", program.err)[:3] == ["0.5", "1", "2"]
    assert program.status() == 0


def test_a_pipeline_error_in_one_drains_them_all_and_exits_1(program, kafka, workers):
    topic, owners = workers()
    kafka.produce(topic, ["slow"], partition=0)
    program.notes("began", 1)
    kafka.produce(topic, ["bad"], partition=1)
    wait_until(lambda: not is_running(owners[1]))
    assert is_running(owners[0])
    program.release("go")
    assert program.status() == 1
    committed = kafka.committed(program.group, topic)
    assert (committed[0], committed.get(1, 0)) == (1, 0)
    assert f"kpipe skip app:pipeline '{topic}[1]@0'" in program.err
    assert 'raise KeyError("no such customer")' in program.err
    assert "Replacing" not in program.err


def test_workers_run_a_file_until_caught_up(program, kafka, topic_of):
    topic = topic_of(range(40), partitions=4)
    (program.folder / "kpipe.toml").write_text(f"sources.topics = '{topic}'\nsinks = ['console']")
    arguments = "run", "--config", "kpipe.toml", "--workers", "2", "--until-caught-up"
    assert program.kpipe(*arguments, **QUICK_GROUP).status() == 0, program.err
    assert {json.loads(line)["value"] for line in program.out.splitlines()} == set(range(40))
    assert kafka.committed(program.group, topic) == kafka.end_offsets(topic)


@pytest.mark.parametrize(
    "arguments",
    [
        ["app:pipeline", "--until-caught-up"],
        ["app:pipeline", "--until-caught-up", "--workers", "1"],
        ["app:app", "--until-caught-up"],
        ["app:ranged"],
    ],
    ids=" ".join,
)
def test_a_job_that_is_stopped_before_its_end_exits_1(program, topic_of, arguments):
    source = """
        def handle(n):
            note("began")
            if not os.path.exists("go"):
                raise kpipe.Unavailable("not yet")

        pipeline = kpipe.json(TOPIC).to_custom(handle)
        ranged = kpipe.json(TOPIC).with_range(end="latest").to_custom(handle)
        app = kpipe.App()
        app.register(pipeline)
    """
    program.write(source, TOPIC=topic_of([1, 2]))
    program.kpipe("run", *arguments).notes("began", at_least=1)
    program.process.terminate()
    assert program.status() == 1
    assert "stopped before its end" in program.err
    program.release("go")
    assert program.kpipe("run", *arguments).status() == 0, program.err
    assert "Lag: 0." in program.err


def test_a_worker_may_have_a_pool_of_its_own(program, topic_of):
    source = """
        def work(n):
            note("worked")
            return n

        pipeline = kpipe.json(TOPIC).pipe(kpipe.in_process(work, workers=1)).to_console()
    """
    program.write(source, TOPIC=topic_of([1]))
    arguments = "run", "app.py:pipeline", "--workers", "1", "--until-caught-up"
    assert program.kpipe(*arguments).status() == 0, program.err
    [worked] = program.notes("worked")
    assert not is_running(worked["pid"])


def test_the_command_runs_an_app(program, topic_of):
    source = "app = kpipe.App()\napp.register(id=ID, topic=TOPIC, handler=lambda v: note('seen'))"
    program.write(source, TOPIC=topic_of([1]), ID=program.group)
    assert program.kpipe("run", "app:app", "--until-caught-up").status() == 0, program.err
    assert len(program.notes("seen")) == 1
    assert program.kpipe("run", "app:app", "--workers", "2").status() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["app:pipeline", "--workers", "0"], "--workers"),
        (["app:pipeline", "--config", "app.py"], "not both"),
        ([], "KAFKA_TOPIC"),
    ],
)
def test_a_wrong_call_exits_2(program, arguments, message):
    assert program.write("").kpipe("run", *arguments).status() == 2
    assert message in program.err
