import asyncio
import inspect
import json
import threading
from contextlib import ExitStack
from functools import cached_property

import pytest

import kpipe


class Scene:
    """One test's topic, group and dead-letter topic, and the pipelines that it starts."""

    def __init__(self, kafka, stack):
        self.kafka = kafka
        self.config = kafka.config(**{"heartbeat.interval.ms": 100, "fetch.wait.max.ms": 10})
        self.group = self.config["group.id"]
        self._stack = stack

    def stream(self, values, *, partitions=1, **options):
        """A stream over a new topic. Unless `key` is given, each value has a key of its own."""
        self.topic = self.kafka.topic(partitions)
        self.produce(values, **options)
        return kpipe.json(self.topic, self.config).with_commit_interval(0.02)

    def produce(self, values, *, key=repr, **options):
        self.kafka.produce(self.topic, values, key=key, **options)

    def start(self, pipeline):
        handle = pipeline.start()
        self._stack.callback(handle.shutdown_gracefully, 1)
        return handle

    def gate(self):
        """An event that is set when the test ends, so that no call outlives it."""
        event = threading.Event()
        self._stack.callback(event.set)
        return event

    def committed(self):
        """The sum over the partitions."""
        return sum(self.kafka.committed(self.group, self.topic).values())

    @cached_property
    def dlq(self):
        return self.kafka.topic()

    def dead_values(self):
        return [json.loads(letter.value()) for letter in self.kafka.read(self.dlq)]


class Threads:
    """Leaves a function plain, so that the workers are threads."""

    def __call__(self, fn):
        return fn

    def wait(self, event):
        """What a function returns in order to last until `event` is set."""
        event.wait()


class Loop:
    """Makes a function `async`, so that the workers run on an event loop."""

    def __call__(self, fn):
        async def call(argument):
            await asyncio.sleep(0)
            result = fn(argument)
            return await result if inspect.isawaitable(result) else result

        call.__name__ = call.__qualname__ = fn.__name__
        return call

    async def wait(self, event):
        while not event.is_set():
            await asyncio.sleep(0.002)


@pytest.fixture
def scene(kafka):
    with ExitStack() as stack:
        yield Scene(kafka, stack)


@pytest.fixture
def other_scene(kafka):
    with ExitStack() as stack:
        yield Scene(kafka, stack)


@pytest.fixture(params=[Threads(), Loop()], ids=["threads", "loop"])
def driver(request):
    return request.param
