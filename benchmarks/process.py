"""A contender's process, seen from the harness."""

import json
import os
import select
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from benchmarks.environments import CACHE, ROOT, python_for
from benchmarks.topics import LIVE, OUTPUT

PATIENCE_S = 30


class ContenderFailed(Exception):
    pass


def command(scenario, contender, servers, kpipe_python=None, dsn="", registry=""):
    backlog = contender.backlog or scenario.backlog
    job = {
        "program": contender.program,
        "work": contender.work or scenario.work,
        "options": contender.options,
        "servers": servers,
        "topic": ",".join(backlog.topics) if backlog else LIVE,
        "start": "earliest" if backlog else "latest",
        "output": OUTPUT,
        "dsn": dsn,
        "format": scenario.framed and scenario.framed.format,
        "registry": registry,
    }
    python = python_for(contender.program, kpipe_python)
    return [str(python), "-m", "benchmarks.contenders", json.dumps(job)]


@contextmanager
def running(scenario, contender, servers, kpipe_python=None, database=None, registry=""):
    CACHE.mkdir(parents=True, exist_ok=True)
    log = CACHE / f"{scenario.name}.{contender.name}.log"
    dsn = database.dsn if database else ""
    arguments = [*command(scenario, contender, servers, kpipe_python, dsn, registry), "--samples"]
    backlog = contender.backlog or scenario.backlog
    with (
        log.open("w") as errors,
        TemporaryDirectory() as scratch,  # A killed process cannot remove its own files.
        subprocess.Popen(
            arguments,
            bufsize=0,  # So that select() sees every line that has not been read.
            cwd=ROOT,
            env=os.environ | {"TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as child,
    ):
        try:
            yield Process(child, backlog and backlog.size, database)
        except ContenderFailed as error:
            last_words = "".join(log.read_text().splitlines()[-1:])
            raise ContenderFailed(f"{error}. See {log}: {last_words}") from None
        finally:
            child.kill()


class Process:
    def __init__(self, child, backlog, database):
        self._child = child
        self.database = database
        self.backlog = backlog

    def samples(self):
        """Time, count, CPU seconds and delays, as the process reports them every 50 ms."""
        count, deadline = 0, time.monotonic() + PATIENCE_S
        while select.select([self._child.stdout], [], [], PATIENCE_S)[0]:
            if not (line := self._child.stdout.readline()):
                raise ContenderFailed(f"it exited with status {self._child.wait()}")
            sample = SimpleNamespace(**json.loads(line))
            if sample.count > count:
                count, deadline = sample.count, sample.time + PATIENCE_S
            elif sample.time > deadline:
                break
            yield sample
        raise ContenderFailed(f"it finished no record for {PATIENCE_S} s")

    def proportional_mb(self):
        """For the process and its children, each shared page split among its users. Linux only."""
        pids = [self._child.pid]
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):  # It has ended meanwhile.
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self._child.pid:
                    pids.append(stat.parent.name)
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
        return sum(int(text.split("Pss:")[1].split()[0]) for text in rollups) * 1024 / 1e6

    def peak_mb(self):
        """The most memory that has been resident so far. Linux only."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        if "VmHWM:" not in status:
            raise ContenderFailed("it exited")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
