"""One process with two pipelines, which end in a Kafka sink and a batch sink. It samples itself.

Its argument is the JSON that `Crew` gives it.
"""

import asyncio
import faulthandler
import gc
import json
import logging
import os
import select
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from random import Random
from types import SimpleNamespace

import psutil

import kpipe
from tests.chaos import journal, numbers
from tests.chaos.trouble import flake, refuse_bad_rows, validate

TIMEOUT_SECONDS = 0.5
OUTAGE_SECONDS, OUTAGE_EVERY_SECONDS = 1, 29

given = SimpleNamespace(**json.loads(sys.argv[1]))
random = Random(f"{given.seed} {given.process}")
events = Counter()


def trouble(failing_share):
    """Fails, at random and in spells. Returns how long to take, which is now and then too long."""
    if time.time() % OUTAGE_EVERY_SECONDS < OUTAGE_SECONDS:
        raise kpipe.Unavailable("down for a spell")
    if random.random() < failing_share / 10:
        return TIMEOUT_SECONDS * 1.2
    return flake(random, failing_share)


def in_drivers_style(function, failing_share):
    def plain(value):
        if seconds := trouble(failing_share):
            time.sleep(seconds)
        return function(value)

    async def awaiting(value):
        if seconds := trouble(failing_share):
            await asyncio.sleep(seconds)
        return function(value)

    return awaiting if given.driver == "async" else plain


def screen(row):
    return kpipe.DROP if numbers.is_filtered(row["number"]) else validate(row)


def screen_for_kafka(row):
    if (row := screen(row)) is not kpipe.DROP:
        refuse_bad_rows([row])
    return row


def write(rows):
    refuse_bad_rows(rows)
    journal.append(given.journal, [(journal.WROTE, given.process, 0, r["number"]) for r in rows])


def stream(sink, step):
    return (
        kpipe.json(given.topic, given.configs[sink])
        .pipe(in_drivers_style(step, 0.005))
        # Threads follow the last minute's bursts. A low limit keeps that from hiding a leak.
        .with_concurrency(32)
        .with_timeout(TIMEOUT_SECONDS)
        .with_retry(20, backoff=0.02)
        .with_dead_letter_topic(given.dead_letter_topics[sink])
        .on_failed(lambda error: events.update([type(error)]))
        .on_assigned(lambda _: events.update(["assigned"]))
    )


def sample(handles):
    process, metrics = psutil.Process(), [handle.metrics() for handle in handles]
    return {
        "gauges": {
            "RSS, MiB": process.memory_info().rss / 2**20,
            "malloc in use, KiB": psutil.heap_info().heap_used / 2**10,
            "threads": process.num_threads(),
            "file descriptors": process.num_fds(),
            "gc objects": len(gc.get_objects()),
            "Python allocations": sys.getallocatedblocks(),
        },
        "counters": {
            "records": sum(m.messages_processed for m in metrics),
            "retries": sum(m.retries for m in metrics),
            "dead letters": sum(m.dead_lettered for m in metrics),
            "timeouts": events[TimeoutError],
            "unavailable": events[kpipe.Unavailable],
            "assignments": events["assigned"],
        },
    }


faulthandler.register(signal.SIGUSR1)
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
to_kafka = stream("kafka", screen_for_kafka).to_kafka(given.output_topic)
to_batch = stream("batch", screen).to_batch(in_drivers_style(write, 0.05), size=100, max_age=0.1)


def watch(first, second):
    while not (second.error or first.await_shutdown(0)):
        print(json.dumps(sample([first, second])), flush=True)
        if select.select([sys.stdin], [], [], 1)[0]:
            os._exit(1)  # the parent has gone
    first.stop()


def start_the_rest(first):
    second = stack.enter_context(to_batch.start())  # leaving it raises its error
    threading.Thread(target=watch, args=[first, second], daemon=True).start()


with ExitStack() as stack:
    to_kafka.run(on_start=start_the_rest)  # which owns the process, and stops at SIGTERM
