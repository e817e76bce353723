"""Finds the oldest and the newest Python to install on."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

OLDEST = (3, 11)


class Python(NamedTuple):
    version: tuple
    path: str

    def __str__(self):
        return f"Python {'.'.join(map(str, self.version))} ({self.path})"


@cache
def chosen():
    named = [
        file
        for folder in os.get_exec_path()
        for file in Path(folder).glob("python3.*")
        if re.fullmatch(r"python3\.[1-9]\d", file.name)
    ]
    found = filter(None, map(_probe, {sys.executable, *named}))
    usable = sorted(python for python in found if python.version >= OLDEST)
    newest = usable[-1]
    if given := os.environ.get("KPIPE_TEST_NEWEST_PYTHON"):
        newest = _probe(shutil.which(given))
        if newest is None:
            raise pytest.UsageError(
                f"KPIPE_TEST_NEWEST_PYTHON is {given!r}, which is no Python with venv and pip. "
                "Name one that is, or unset it to use the newest on PATH."
            )
    return {"oldest": usable[0], "newest": newest}


def _probe(path):
    """None if it cannot make a virtual environment, as a version manager's idle shim cannot."""
    if path is None or not os.access(path, os.X_OK):
        return None
    code = "import ensurepip, sys; print(*sys.version_info[:3]); print(sys._base_executable)"
    done = subprocess.run([path, "-c", code], capture_output=True, text=True)
    if done.returncode:
        return None
    version, executable = done.stdout.splitlines()
    return Python(tuple(map(int, version.split())), executable)
