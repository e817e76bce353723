import functools
import os
import subprocess
import sys
import textwrap

import pytest

from tests.bed.waiting import wait_until
from tests.engine.probes import AsyncProbe, PlainProbe, Source


@pytest.fixture
def source(kafka):
    return functools.partial(Source, kafka)


@pytest.fixture(params=["threads", "loop"])
def driver(request):
    return request.param


@pytest.fixture
def on_driver(driver):
    """Gives a plain function the form that puts the workers on this test's driver."""

    def make_async(fn):
        @functools.wraps(fn)
        async def call(item):
            return fn(item)

        return call

    return make_async if driver == "loop" else lambda fn: fn


@pytest.fixture
def probe_of(start):
    """It depends on `start` so that held calls end before their pipelines are stopped."""
    made = []

    def make(kind, **behaviour):
        made.append(kind(**behaviour))
        return made[-1]

    yield make
    for probe in made:
        probe.release()


@pytest.fixture
def plain_probe(probe_of):
    return functools.partial(probe_of, PlainProbe)


@pytest.fixture
def async_probe(probe_of):
    return functools.partial(probe_of, AsyncProbe)


@pytest.fixture
def probe(driver, plain_probe, async_probe):
    return async_probe if driver == "loop" else plain_probe


@pytest.fixture
def start():
    """Starts a pipeline that will not outlive the test."""
    handles = []

    def start(pipeline, **options):
        handles.append(pipeline.start(**options))
        return handles[-1]

    yield start
    for handle in handles:
        handle.stop(2)
    for handle in handles:
        assert handle.await_shutdown(15)


class Program:
    """A user's program in a process of its own. It has `stream`, and `say` to write a line."""

    PRELUDE = """
        import asyncio, os, random, sys, threading, time
        import kpipe

        def say(*words):
            os.write(1, " ".join(map(str, words)).encode() + b"\\n")

        stream = kpipe.json(sys.argv[1]).with_commit_interval(0.05)
    """

    def __init__(self, output, source, code, environment):
        self._output = output
        environment = {
            "KAFKA_BOOTSTRAP_SERVERS": source.config["bootstrap.servers"],
            "KAFKA_CONSUMER_GROUP": source.group,
            **environment,
        }
        code = textwrap.dedent(self.PRELUDE) + textwrap.dedent(code)
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-c", code, source.name], stdout=file, env=os.environ | environment
            )

    def lines(self):
        return self._output.read_text().splitlines()

    def wait_for(self, line):
        wait_until(lambda: line in self.lines() or self.process.poll() is not None)
        assert line in self.lines()


@pytest.fixture
def program(tmp_path):
    programs = []

    def launch(source, code, **environment):
        programs.append(Program(tmp_path / f"output-{len(programs)}", source, code, environment))
        return programs[-1]

    yield launch
    for launched in programs:
        launched.process.kill()
        launched.process.wait()
