import gzip
import json
import os
import signal
import subprocess

import pytest

import kpipe
from tests.applications.conftest import is_running, title
from tests.bed.waiting import wait_until

OFFLINE = {"bootstrap.servers": "127.0.0.1:1"}


@pytest.mark.parametrize("fork", [True, False], ids=["fork", "spawn"])
def test_each_handler_has_a_titled_process_and_term_drains_them_all(program, kafka, topic_of, fork):
    topic, group = topic_of([1]), program.group
    program.write(
        """
        note("loaded")

        def handle(record):
            note("began")
            wait_for("go")

        app = kpipe.App()
        app.register(id=GROUP + "-a", topic=TOPIC, handler=handle, record=True)
        app.register(kpipe.json(TOPIC).to_custom(handle, record=True))
        if __name__ == "__main__":
            note("ended", processed={id: m.messages_processed for id, m in app.run().items()})
        """,
        TOPIC=topic,
        GROUP=group,
        fork=fork,
    ).python()
    pids = [note["pid"] for note in program.notes("began", 2)]
    assert title(program.process.pid) == "kpipe [master]"
    assert set(map(title, pids)) == {f"kpipe [{group}]", f"kpipe [{group}-a]"}
    assert len(program.notes("loaded")) == (1 if fork else 3)

    program.process.terminate()
    program.release("go")
    assert program.status() == 0, program.err
    assert program.notes("ended")[0]["processed"] == {group: 1, f"{group}-a": 1}
    assert kafka.committed(group, topic) == kafka.committed(f"{group}-a", topic) == {0: 1}
    assert not any(map(is_running, pids))


STUCK = """
    def handle(value):
        note("began")
        wait_for("go")

    def hog(value):
        note("began")
        sum(range(10**13))  # never lets go of the GIL

    app = kpipe.App()
    app.register(id=GROUP, topic=TOPIC, handler=handle)
    app.register(id=GROUP + "-b", topic=TOPIC, handler=hog if HOG else handle)
    app.run()
"""


@pytest.fixture
def stuck(program, topic_of):
    def start(hog=False):
        topic = topic_of([1])
        program.write(STUCK, TOPIC=topic, GROUP=program.group, HOG=hog).python()
        return topic, [note["pid"] for note in program.notes("began", 2)]

    return start


def test_no_child_outlives_a_killed_master(program, kafka, stuck):
    topic, pids = stuck(hog=True)
    program.process.kill()
    wait_until(lambda: not any(map(is_running, pids)), timeout=10)
    assert kafka.committed(program.group, topic).get(0, 0) == 0


def test_ctrl_c_for_the_whole_process_group_counts_as_one_signal(program, kafka, stuck):
    topic, pids = stuck()
    os.killpg(program.process.pid, signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):  # it waits for the calls
        program.process.wait(0.3)
    assert all(map(is_running, pids))
    program.release("go")
    assert program.status() == 0, program.err
    assert kafka.committed(program.group, topic) == {0: 1}


def test_a_second_signal_ends_master_and_children_at_once(program, stuck):
    _, pids = stuck()
    wait_until(lambda: program.process.terminate() or program.process.poll() is not None, 10)
    assert program.status() == -signal.SIGTERM
    assert not any(map(is_running, pids))


def test_when_handlers_fail_the_others_go_on_and_the_app_ends_non_zero(program, kafka, topic_of):
    topic, group = topic_of([1, 2]), program.group
    program.write(
        """
        import traceback

        def raises(n):
            note("attempt", n=n)
            if n == 2:
                raise KeyError("no such customer")

        def report(error, handler):
            cause = error.__cause__
            where = cause and traceback.extract_tb(cause.__traceback__)[-1].name
            note("reported", id=handler.id, topic=handler.topic, text=str(error), where=where)
            raise RuntimeError("the pager is down too")

        app = kpipe.App(exception_handler=report)
        same = {"topic": TOPIC, "parser": "json"}
        app.register(id=GROUP + "-raises", handler=raises, retries=2, **same)
        app.register(id=GROUP + "-dies", handler=lambda n: os.kill(os.getpid(), 9), **same)
        app.register(id=GROUP, handler=lambda n: note("handled", n=n), **same)
        app.run()
        """,
        TOPIC=topic,
        GROUP=group,
    ).python()
    reports = {note["id"]: note for note in program.notes("reported", 2)}
    raised, died = reports[f"{group}-raises"], reports[f"{group}-dies"]
    assert (raised["topic"], raised["where"]) == (topic, "raises")
    assert f"{topic}[0]@1" in raised["text"]
    assert "killed by SIGKILL" in died["text"]
    wait_until(lambda: not is_running(raised["pid"]))

    kafka.produce(topic, [3])
    assert [note["n"] for note in program.notes("handled", 3)] == [1, 2, 3]
    assert program.process.poll() is None
    program.process.terminate()
    assert program.status() == 1
    assert "2 of 3 handlers failed" in program.err
    assert len(program.notes("reported")) == 2
    assert [note["n"] for note in program.notes("attempt")] == [1, 2, 2, 2]
    assert kafka.committed(f"{group}-raises", topic) == {0: 1}
    assert kafka.committed(group, topic) == {0: 3}


def test_the_app_ends_by_itself_once_every_handler_has_failed(program, topic_of):
    program.write(
        """
        import logging

        def logger(name):
            made = logging.getLogger(name)
            made.addHandler(logging.FileHandler(name + ".log"))
            made.setLevel(logging.INFO)
            return made

        async def report(error, handler):
            note("reported", id=handler.id)

        app = kpipe.App(logger=logger("shared"), exception_handler=report)
        app.register(id=GROUP + "-a", topic=TOPIC, handler=lambda _: 1 / 0)
        app.register(id=GROUP + "-b", topic=TOPIC, handler=lambda _: {}[1], logger=logger("own"))
        app.run()
        """,
        TOPIC=topic_of([1]),
        GROUP=program.group,
    ).python()
    assert program.status() == 1
    assert len(program.notes("reported")) == 2
    shared, own = ((program.folder / f"{name}.log").read_text() for name in ("shared", "own"))
    assert "ZeroDivisionError" in shared
    assert "KeyError" not in shared
    assert "KeyError" in own
    assert f"{program.group}-a" not in own


def test_parsers_partition_order_and_offsets_kept_by_id(program, kafka, topic_of):
    numbers = list(range(60))
    packed = [gzip.compress(json.dumps(n).encode()) for n in numbers]
    topic = topic_of(packed, partitions=2, key=lambda value: value)
    source = """
        import gzip, random

        async def handle(record):
            import asyncio
            await asyncio.sleep(random.random() / 500)
            note("named", value=record.value, place=[record.partition, record.offset])

        app = kpipe.App(offset_store="disk", path="offsets.db")
        app.register(id=ID, topic=TOPIC, handler=handle, parser=["gzip", "json"], record=True)
        app.register(id=GROUP + "-raw", topic=TOPIC, handler=lambda b: note("raw", hex=b.hex()))
        app.register(
            id=GROUP + "-chain", topic=TOPIC, parser=[gzip.decompress, "string", int],
            handler=lambda n: note("chain", value=n), delay=0.01,
        )
        app.run(until_caught_up=True)
    """
    program.write(source, TOPIC=topic, GROUP=program.group, ID=program.group).python()
    assert program.status() == 0, program.err
    named = program.notes("named")
    assert sorted(note["value"] for note in named) == numbers
    for partition in (0, 1):
        offsets = [note["place"][1] for note in named if note["place"][0] == partition]
        assert offsets == list(range(kafka.end_offsets(topic)[partition]))
    assert {bytes.fromhex(note["hex"]) for note in program.notes("raw")} == set(packed)
    assert sorted(note["value"] for note in program.notes("chain")) == numbers
    assert (program.folder / "offsets.db").exists()

    program.write(source, TOPIC=topic, GROUP=program.group, ID=f"{program.group}-new").python()
    assert program.status() == 0, program.err
    assert [len(program.notes(what)) for what in ("named", "raw", "chain")] == [120, 60, 60]


def test_without_fork_an_app_that_cannot_be_imported_says_so(program):
    source = """
        def main():
            app = kpipe.App()
            app.register(id="a", topic="orders", handler=print)
            app.run()

        main()
    """
    assert program.write(source, fork=False).python().status() == 1
    assert "at the top level of a module" in program.err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"id": "taken"}, "Two handlers have the id 'taken'"),
        ({"id": "a\nb"}, "printable text"),
        ({"parser": "jsno"}, "Did you mean 'json'"),
        ({"parser": ["gzp", "json"]}, "Did you mean 'gzip'"),
        ({"retries": -1}, "whole number"),
        ({"retrys": 1}, "retrys"),
        ({"handler": 5}, "takes a function"),
        ({"tombstones": "skp"}, "Did you mean 'skip'"),
        ({"logger": "name"}, "logging.getLogger"),
        ({"pipeline": kpipe.json("orders")}, "a pipeline that has its sink"),
    ],
)
def test_a_handler_that_cannot_work_is_refused(keywords, message):
    app = kpipe.App(OFFLINE)
    app.register(id="taken", topic="orders", handler=print)
    with pytest.raises(kpipe.ConfigError, match=message):
        app.register(**{"id": "a", "topic": "orders", "handler": print} | keywords)
    assert list(app.handlers) == ["taken"]


def test_an_app_without_handlers_is_refused():
    with pytest.raises(kpipe.ConfigError, match="no handler"):
        kpipe.App(OFFLINE).run()
