"""One consumer process. Its argument is the JSON that `Group` gives it."""

import asyncio
import faulthandler
import json
import logging
import os
import select
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random
from types import SimpleNamespace

import kpipe
from tests.chaos import journal, numbers
from tests.chaos.trouble import flake, refuse_bad_rows, validate

given = SimpleNamespace(**json.loads(sys.argv[1]))
random = Random(f"{given.seed} {given.process}")
assignments = Counter()  # how often this process has been given each partition


def mark_assignment(row):
    """A call can outlast its partition's loss and return, so the sink is too late to tell."""
    return row | {"assignment": assignments[row["number"] % numbers.PARTITIONS]}


def write(rows):
    refuse_bad_rows(rows)
    entries = [(journal.WROTE, given.process, row["assignment"], row["number"]) for row in rows]
    journal.append(given.journal, entries)


def flaky_step(_):
    if seconds := flake(random, 0.005):
        time.sleep(seconds)


def plain_sink(row):
    flaky_step(row)
    write([row])


async def async_sink(row):
    if seconds := flake(random, 0.005):
        await asyncio.sleep(seconds)
    write([row])


def batch_sink(rows):
    time.sleep(flake(random, 0.1))
    write(rows)


def build():
    stream = (
        kpipe.json(given.topic, given.config)
        .filter(lambda row: not numbers.is_filtered(row["number"]))
        .pipe(validate)
        .with_concurrency(16)  # a dozen of these processes share one machine
        .with_retry(20, backoff=0.02)
        .with_dead_letter_topic(given.dead_letter_topic)
    )
    if given.dsn:
        from kpipe_postgres_sink import PostgresSink

        sink = PostgresSink(given.dsn, given.table, exactly_once=True)
        return stream.peek(flaky_step).to_batch(sink, size=100, max_age=0.1)
    stream = stream.on_assigned(note_assigned).pipe(mark_assignment)
    if given.process % 3 == 2:
        return stream.to_batch(batch_sink, size=100, max_age=0.1)
    return stream.to_custom(async_sink if given.process % 3 else plain_sink)


def note_assigned(partitions):
    assignments.update(number for _, number in partitions)
    entries = [(journal.ASSIGNED, given.process, assignments[n], n) for _, n in partitions]
    journal.append(given.journal, entries)


def show_when_busy(handle):
    """Touches a file while records are settling and others are in flight. Ends with the parent."""
    processed = 0
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        metrics = handle.metrics()
        if metrics.in_flight and metrics.messages_processed > processed:
            Path(given.busy_file).touch()
        processed = metrics.messages_processed
    os._exit(1)


faulthandler.register(signal.SIGUSR1)
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
build().run(
    on_start=lambda handle: threading.Thread(
        target=show_when_busy, args=[handle], daemon=True
    ).start()
)
