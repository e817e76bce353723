import shlex
import subprocess
import sys
import types
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from kpipe.cli.root import root
from tests.postgres.conftest import db, shared_postgres  # noqa: F401

KPIPE = str(Path(sys.executable).with_name("kpipe"))


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process, and checks its status. A pipeline stands for its APP."""
    module = types.ModuleType(f"app_{uuid.uuid4().hex}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def name(word):
        if isinstance(word, str | int):
            return str(word)
        module.pipeline = word
        return f"{module.__name__}:pipeline"

    def call(*words, status=0):
        result = CliRunner().invoke(root, list(map(name, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return call


@pytest.fixture
def spawn(tmp_path):
    """Starts the installed `kpipe` in an empty folder."""
    started = []

    def start(*words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        started.append(
            subprocess.Popen([KPIPE, *words], cwd=tmp_path, text=True, **pipes | options)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def shell(spawn):
    """Runs the installed `kpipe` to its end, checks its status, and gives stdout and stderr."""

    def call(*words, status=0, **options):
        process = spawn(*words, **options)
        out, err = process.communicate(timeout=60)
        assert process.returncode == status, out + err
        return out, err

    return call


def printed_command(text, label):
    """The words after `kpipe` in the line that starts with `label`."""
    [line] = [line for line in text.splitlines() if line.strip().startswith(label)]
    program, *words = shlex.split(line.strip().removeprefix(label))
    assert program == "kpipe"
    return words
