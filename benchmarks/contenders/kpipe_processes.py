"""kpipe on several processes. The first one counts for them all, and the others end with it."""

import json
import os
import subprocess
import sys
import threading

import kpipe
from benchmarks.contenders import work
from kpipe.applications.workers import run_workers


def run_as_workers(stream, count):
    """What `kpipe run --workers` does."""
    tick = _shared_tick()
    run_workers(stream.to_custom(lambda order: tick()), None, count, False, str)


def run_forked(job, count):
    """Counts the handlers that have had a record."""
    app, tick = kpipe.App(job.consumer), _shared_tick()
    for number in range(count):
        group = f"{job.consumer['group.id']}-{number}"
        app.register(id=group, topic=job.topic, handler=_once(tick), parser="json")
    app.run()


def run_separately(job, stream, count):
    """Counts the processes that have had a record, this one among them."""
    alone = json.dumps(vars(job) | {"options": {"separate": 1}})
    for _ in range(count - 1):
        command = [sys.executable, "-m", "benchmarks.contenders", alone, "--samples"]
        child = subprocess.Popen(command, stdout=subprocess.PIPE)
        threading.Thread(target=_follow, args=[child], daemon=True).start()
    stream.with_processing_mode("sequential").to_custom(_once(work.tick)).run()


def _follow(child):
    tick = _once(work.tick)
    for line in child.stdout:
        if json.loads(line)["count"]:
            tick(line)


def _once(tick):
    unused = threading.Lock()
    return lambda _: unused.acquire(blocking=False) and tick()


def _shared_tick():
    reading, writing = os.pipe()

    def count():
        while ticks := os.read(reading, 4096):
            work.committed(len(ticks))

    threading.Thread(target=count, daemon=True).start()
    return lambda: os.write(writing, b".")
