"""A consumer process, seen from outside."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.bed.waiting import wait_until

PATIENCE_SECONDS = 90

_BUSY_WITHIN_SECONDS = 0.06


class Member:
    def __init__(self, program, number, folder, settings):
        self.number = number
        self.log = folder / f"{number}.log"
        self.output = folder / f"{number}.out"
        self.thaw = None
        self._busy_file = folder / f"{number}.busy"
        given = json.dumps({**settings, "process": number, "busy_file": str(self._busy_file)})
        with self.log.open("wb") as log, self.output.open("wb") as output:
            # In a process group of its own, a frozen one is ended by the system if we are killed.
            self.process = subprocess.Popen(
                [sys.executable, "-m", program, given],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=log,
                process_group=0,
            )

    def is_busy(self):
        if self.thaw is not None and self.thaw.is_alive():
            return False
        touched = self._busy_file.stat().st_mtime if self._busy_file.exists() else 0
        return time.time() - touched < _BUSY_WITHIN_SECONDS

    def end(self):
        if self.thaw is not None:
            self.thaw.cancel()
        self.process.kill()
        self.process.communicate()

    def await_graceful_end(self):
        # One that is still starting has no handler for the signal yet.
        if self.process.wait(PATIENCE_SECONDS) not in (0, -signal.SIGTERM):
            raise RuntimeError(self.ending())

    def ending(self):
        return f"{self.log} ended with {self.process.returncode}:\n{self.log.read_text()[-3000:]}"


def expect_alive(members):
    for member in members:
        if member.process.poll() is not None:
            raise RuntimeError(member.ending())


def wait_on(members, condition, group):
    """Waits for `condition`, and fails at once if one of the members ends."""

    def holds():
        expect_alive(members)
        return condition()

    try:
        return wait_until(holds, PATIENCE_SECONDS)
    except AssertionError:
        for member in members:
            member.process.send_signal(signal.SIGUSR1)
        time.sleep(1)
        raise AssertionError(f"{group} has stalled. Its logs end in stack dumps.") from None
