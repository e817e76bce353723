"""A new virtual environment outside the checkout, and the commands that a user runs on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

JOBS = Path(__file__).with_name("jobs.py")
UV = find_uv_bin()


def run(*command, cwd, variables=None, timeout=None):
    __tracebackhide__ = True
    foreign = ("AWS_", "KAFKA_", "KPIPE_", "OTEL_", "PYTHONPATH", "VIRTUAL_ENV")
    inherited = {name: v for name, v in os.environ.items() if not name.startswith(foreign)}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | {"NO_PROXY": "127.0.0.1"} | (variables or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Venv:
    """`installer` is "uv", or "pip" for the pip that comes with Python."""

    def __init__(self, folder, installer, variables=None):
        self.folder, self.variables = folder, variables or {}
        self.python = folder / "bin" / "python"
        if installer == "pip":
            run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
            self._pip = [self.python, "-m", "pip"]
        else:
            run(UV, "venv", "--python", sys.executable, folder, cwd=folder.parent)
            self._pip = [UV, "pip"]

    def pip(self, *arguments, cwd=None, **variables):
        variables = self.variables | {"VIRTUAL_ENV": str(self.folder)} | variables
        return run(*self._pip, *arguments, cwd=cwd or self.folder, variables=variables)

    def installed(self):
        return {entry["name"].lower() for entry in json.loads(self.pip("list", "--format=json"))}

    def kpipe(self, *arguments):
        return run(self.folder / "bin" / "kpipe", *arguments, cwd=self.folder, timeout=90)

    def do_jobs(self, *names, **variables):
        run(self.python, "-I", JOBS, *names, cwd=self.folder, variables=variables, timeout=90)
