"""A sink that remembers its calls, in a plain and an async form, and a topic to feed it from."""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import contextmanager

import kpipe
from tests.bed.waiting import wait_until

PROTOCOLS = {
    "eager": {"partition.assignment.strategy": "range", "heartbeat.interval.ms": 50},
    "cooperative": {"heartbeat.interval.ms": 50},
    "kip848": {"group.protocol": "consumer"},
}


def lane_of(record):
    return record.topic, record.partition, record.raw_key


class Probe:
    """Calls for which `hold(record)` is true wait for `release`; others take `delay(record)`."""

    takes_record = True
    name = "probe"

    def __init__(self, hold=None, delay=None):
        self.hold = hold or (lambda _: False)
        self.delay = delay or (lambda _: 0)
        self.started, self.done, self.interrupted, self.overlaps = [], [], [], []
        self.running = self.peak = 0
        self._lanes = Counter()
        self._lock = threading.Lock()
        self._released = Future()
        self._released.set_running_or_notify_cancel()

    def release(self):
        if not self._released.done():
            self._released.set_result(None)

    def values(self):
        return [record.value for record in self.done]

    def wait_for(self, count):
        wait_until(lambda: len(self.done) >= count)

    def wait_for_running(self, count):
        wait_until(lambda: self.running >= count)

    def lanes_out_of_order(self, lane=lane_of):
        """Goes by each record's first delivery, as a redelivery is allowed."""
        offsets = defaultdict(dict)
        for record in self.done:
            offsets[lane(record)][record.offset] = None
        return [name for name, seen in offsets.items() if list(seen) != sorted(seen)]

    @contextmanager
    def _call(self, record):
        with self._lock:
            self.started.append(record)
            self.running += 1
            self.peak = max(self.peak, self.running)
            if self._lanes[lane_of(record)]:
                self.overlaps.append(record)
            self._lanes[lane_of(record)] += 1
        outcome = self.interrupted
        try:
            yield
            outcome = self.done
        finally:
            with self._lock:
                outcome.append(record)
                self.running -= 1
                self._lanes[lane_of(record)] -= 1


class PlainProbe(Probe):
    def __call__(self, record):
        with self._call(record):
            if self.hold(record):
                self._released.result()
            elif seconds := self.delay(record):
                time.sleep(seconds)


class AsyncProbe(Probe):
    async def __call__(self, record):
        with self._call(record):
            if self.hold(record):
                await asyncio.wrap_future(self._released)
            elif seconds := self.delay(record):
                await asyncio.sleep(seconds)


class Source:
    """A new topic, with a new group to read it."""

    def __init__(self, kafka, partitions=1, name=None, **topic_config):
        self.kafka = kafka
        self.partitions = partitions
        self.name = kafka.topic(partitions, name, **topic_config)
        self.config = kafka.config()
        self.group = self.config["group.id"]

    def fill(self, values, **options):
        """Unless told otherwise, each number has its own key and they go round the partitions."""
        defaults = {"key": str}
        if "key" not in options:
            defaults["partition"] = lambda n: n % self.partitions if isinstance(n, int) else 0
        self.kafka.produce(self.name, values, **defaults | options)
        return self

    def stream(self, config=None, read=kpipe.json):
        stream = read(self.name, self.config | (config or {}))
        return stream.with_commit_interval(0.05).with_poll_timeout(0.02)

    def committed(self):
        return self.kafka.committed(self.group, self.name)

    def wait_for_commit(self, offsets=None):
        """By default, for the end of every partition."""
        offsets = offsets or self.kafka.end_offsets(self.name)
        wait_until(lambda: self.committed().items() >= offsets.items())


def catch_up(stream):
    """Runs until caught up, and returns the values that reached the sink."""
    values = []
    stream.to_custom(values.append).run(until_caught_up=True)
    return values


def owned(handle):
    """The numbers of the partitions that have found their position."""
    return [p.partition.partition for p in handle.health().partitions if p.lag is not None]


def logged(caplog, text):
    return [message for message in caplog.messages if text in message]
