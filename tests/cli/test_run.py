"""`kpipe run`, `plugins` and `broker`, as the installed program."""

import json
import os
import pty
import re
import signal
from contextlib import suppress

import pytest

from kpipe.embedded import EmbeddedBroker
from tests.bed.cluster import Cluster
from tests.cli.conftest import printed_command

APP = """\
import kpipe

def check(order):
    if order["id"] == {bad}:
        raise ValueError(order["note"])
    return order

stream = kpipe.json({topic!r}, {config!r}).pipe(check)
pipeline = stream.to_console()
"""
HOSTILE = "\x1b[2J[bold]\x9b"


@pytest.fixture
def app(kafka, tmp_path):
    def write(bad=None):
        topic, config = kafka.topic(), kafka.config()
        kafka.produce(topic, [{"id": n, "note": HOSTILE} for n in range(5)], key=b"k")
        (tmp_path / "app.py").write_text(APP.format(topic=topic, config=config, bad=bad))
        return topic, config["group.id"]

    return write


def ids(out):
    return [json.loads(line)["value"]["id"] for line in out.splitlines()]


def test_run_until_caught_up_puts_data_on_stdout_and_logs_on_stderr(app, shell, kafka):
    topic, group = app()
    out, err = shell("run", "app:pipeline", "--until-caught-up")
    assert ids(out) == [0, 1, 2, 3, 4]
    assert "assigned" in err
    assert "5 processed" in err
    assert "Lag: 0." in err
    assert "in flight" not in err
    assert kafka.committed(group, topic) == {0: 5}


def test_a_run_that_never_connected_claims_no_lag(spawn, tmp_path):
    with EmbeddedBroker() as broker:
        broker.set_down()
        (tmp_path / "app.py").write_text(APP.format(topic="t", config=broker.config("g"), bad=0))
        process = spawn("run", "app:pipeline")
        next(line for line in process.stderr if "cannot reach" in line)
        process.terminate()
        err = process.stderr.read()
    assert "Stopped after 0 records" in err
    assert "Lag" not in err


def test_progress_shows_on_a_terminal_and_leaves_piped_data_alone(app, spawn):
    app()
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = spawn("run", "app.py:pipeline", "--until-caught-up", stderr=theirs, env=env)
    os.close(theirs)
    screen = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    assert ids(process.stdout.read()) == [0, 1, 2, 3, 4]
    assert b"5 done" in screen
    assert b"lag 0  in flight 0" in screen


def test_sigterm_stops_a_run_gracefully(app, spawn, kafka):
    topic, group = app()
    process = spawn("run", "app:pipeline")
    for _ in range(5):
        process.stdout.readline()
    process.terminate()
    assert process.wait(30) == 0
    assert kafka.committed(group, topic) == {0: 5}


def test_failure_shows_the_users_frames_and_commands_that_work(app, shell):
    app(bad=2)
    out, err = shell("run", "app:pipeline", "--until-caught-up", status=1)
    assert ids(out) == [0, 1]
    [frame] = [line for line in err.splitlines() if line.startswith("  File")]
    assert frame.endswith('app.py", line 5, in check')
    assert r"ValueError: \x1b[2J[bold]\x9b" in err
    assert not {"\x1b", "\x9b"} & set(err)

    assert "'id': 2" in shell(*printed_command(err, "To look at it:"))[0]
    shell(*printed_command(err, "To let it go:"), "--execute")
    assert ids(shell("run", "app:pipeline", "--until-caught-up")[0]) == [3, 4]


def test_a_record_that_cannot_be_decoded_gets_no_traceback(app, shell, kafka):
    topic, _ = app()
    kafka.produce(topic, [b"{"], key=b"k")
    _, err = shell("run", "app:pipeline", "--until-caught-up", status=1)
    assert f"{topic}[0]@5 failed in decode" in err
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("name", "status", "advice"),
    [
        ("mistakes", 2, "module:attribute"),
        ("absent:pipeline", 2, "There is no module absent"),
        ("absent.py:pipeline", 2, "There is no file absent.py"),
        ("mistakes:pipelin", 2, "Its pipelines: pipeline."),
        ("mistakes:stream", 2, "has no sink"),
        ("mistakes:kpipe", 2, "not a pipeline"),
        ("mistakes:pipeline", 1, "set KAFKA_BOOTSTRAP_SERVERS"),
        ("refused:pipeline", 1, "refused.py, line 2: 'a b' is not a topic's name"),
    ],
)
def test_a_mistake_gets_its_fix_and_no_traceback(shell, tmp_path, name, status, advice):
    (tmp_path / "refused.py").write_text("import kpipe\nkpipe.json('a b')")
    (tmp_path / "mistakes.py").write_text(
        "import kpipe\nstream = kpipe.json('t')\npipeline = stream.to_console()"
    )
    env = {k: v for k, v in os.environ.items() if not k.startswith("KAFKA_")}
    out, err = shell("run", name, status=status, env=env)
    assert advice in err
    assert "Traceback" not in err
    assert not out


@pytest.mark.parametrize("name", ["broken:pipeline", "broken.py:pipeline"])
def test_an_exception_in_the_users_module_keeps_its_traceback(shell, tmp_path, name):
    (tmp_path / "broken.py").write_text("x = 1\nimport not_installed_anywhere")
    _, err = shell("run", name, status=1)
    [frame] = [line for line in err.splitlines() if line.startswith("  File")]
    assert 'broken.py", line 2' in frame
    assert "No module named 'not_installed_anywhere'" in err


def test_plugins_lists_offers_and_names_what_is_wrong(shell, tmp_path):
    out, _ = shell("plugins")
    assert re.search(r"^offset stores +kpipe_disk_offsets +disk$", out, re.MULTILINE)

    (tmp_path / "stranger-1.dist-info").mkdir()
    (tmp_path / "stranger-1.dist-info/METADATA").write_text("Name: stranger\nVersion: 1")
    (tmp_path / "stranger-1.dist-info/entry_points.txt").write_text("[kpipe]\na = twin\nb = wreck")
    (tmp_path / "wreck.py").write_text("raise RuntimeError('no luck')")
    (tmp_path / "twin.py").write_text(
        "import click, kpipe\n"
        "@kpipe.hookimpl\n"
        "def kpipe_commands():\n"
        "    hello = click.Command('hello', callback=lambda: print('hi'))\n"
        "    return {'lag': lambda: hello, 'hello': lambda: hello}"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    _, err = shell("plugins", status=1, env=env)
    assert "wreck is broken and left out. RuntimeError: no luck" in err
    assert "each offer 'lag' among the commands" in err
    assert shell("hello", env=env)[0] == "hi\n"
    assert "rewind" in shell("--help", env=env)[0]
    assert "Uninstall one" in shell("lag", "app:pipeline", status=1, env=env)[1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_broker_serves_its_topics_until_a_signal(spawn, stop):
    process = spawn("broker", "--topic", "orders:3", "--topic", "audit")
    broker = Cluster(process.stdout.readline().strip().removeprefix("bootstrap.servers="))
    broker.produce("orders", [1], partition=2)
    assert broker.end_offsets("orders") == {0: 0, 1: 0, 2: 1}
    assert broker.end_offsets("audit") == {0: 0}
    process.send_signal(stop)
    assert process.wait(30) == 0


@pytest.mark.parametrize("topic", ["a b", "orders:many", "orders:0"])
def test_broker_refuses_a_bad_topic(cli, topic):
    assert "--topic" in cli("broker", "--topic", topic, status=2).stderr
