import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import pytest

from tests.bed.waiting import wait_until

# Every program begins with this. `note` is how its processes tell the test what they did.
PRELUDE = """\
import json, os, signal, time
import kpipe

def note(what, **facts):
    with open("notes", "a") as file:
        file.write(json.dumps({"what": what, "pid": os.getpid(), **facts}) + "\\n")

def wait_for(file):
    while not os.path.exists(file):
        time.sleep(0.01)

"""
WITHOUT_FORK = "import multiprocessing; multiprocessing.get_all_start_methods = lambda: ['spawn']"
# A killed member's partitions move on after two seconds, and others hear of it soon.
QUICK_GROUP = {"KPIPE_KAFKA_SESSION_TIMEOUT_MS": "2000", "KPIPE_KAFKA_HEARTBEAT_INTERVAL_MS": "100"}


class Program:
    """A folder with an `app.py`, and the process that was last started there."""

    def __init__(self, folder, kafka):
        self.folder = folder
        self.group = kafka.config()["group.id"]
        self.environment = {
            "KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
            "KAFKA_CONSUMER_GROUP": self.group,
        }
        self.process = None

    def write(self, source, *, fork=True, **constants):
        lines = [f"{name} = {value!r}" for name, value in constants.items()]
        text = "\n".join([PRELUDE, *lines, "" if fork else WITHOUT_FORK, dedent(source)])
        (self.folder / "app.py").write_text(text)
        return self

    def python(self, **environment):
        return self._start([sys.executable, "app.py"], environment)

    def kpipe(self, *arguments, **environment):
        return self._start([Path(sys.executable).with_name("kpipe"), *arguments], environment)

    def _start(self, command, environment):
        self.close()
        with open(self.folder / "out", "w") as out, open(self.folder / "err", "w") as err:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self.environment | environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        return self

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def err(self):
        return (self.folder / "err").read_text()

    def notes(self, what, at_least=0):
        def read():
            path = self.folder / "notes"
            lines = path.read_text().split("\n")[:-1] if path.exists() else []
            return [note for note in map(json.loads, lines) if note["what"] == what]

        wait_until(lambda: self.process.poll() is not None or len(read()) >= at_least)
        assert len(read()) >= at_least, self.err
        return read()

    def release(self, file):
        (self.folder / file).touch()

    def status(self):
        return self.process.wait(40)

    def close(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def title(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().strip("\0 ")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.fixture
def program(tmp_path, kafka):
    if sys.platform != "linux":
        pytest.skip("these tests look at processes through /proc")
    made = Program(tmp_path, kafka)
    yield made
    made.close()


@pytest.fixture
def topic_of(kafka):
    """Makes a topic with these values, dealt out to its partitions in turn."""

    def make(values, partitions=1, **options):
        topic, turns = kafka.topic(partitions), iter(range(10**9))
        if "key" not in options:
            options["partition"] = lambda _: next(turns) % partitions
        kafka.produce(topic, values, **options)
        return topic

    return make
