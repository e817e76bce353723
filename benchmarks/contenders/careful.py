"""Bare loops that also do what one of kpipe's promises takes, in the cheapest way found.

They show how much of a gap to the bare loop is the promise's. They still run one call at a time,
and have no rebalances, backpressure or commits of their own.
"""

import heapq
import os
import time
from collections import deque
from functools import partial

from confluent_kafka import Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from orjson import dumps, loads

from benchmarks.contenders.bare import BATCH, console_line, dead_letter_headers
from benchmarks.contenders.work import ignore

UNSETTLED = 10_000  # kpipe's default


def producer_of(job, **settings):
    safe = {"enable.idempotence": True, "partitioner": "murmur2_random"}
    return Producer({"bootstrap.servers": job.servers} | safe | settings)


def forward(consumer, work, job):
    """Keeps the timestamp, and each record until the broker has acknowledged its output."""
    producer, unsettled = producer_of(job), {}

    def settle(place, error, _):
        if error is None:
            del unsettled[place]

    while True:
        for message in consumer.consume(BATCH, 0.1):
            unsettled[place := (message.partition(), message.offset())] = message
            value, report = dumps(work(loads(message.value()))), partial(settle, place)
            key, (_, millis), headers = message.key(), message.timestamp(), message.headers()
            producer.produce(job.output, value, key, -1, report, None, millis, headers)
        producer.poll(0)
        while len(unsettled) > UNSETTLED:
            producer.poll(0.001)


def in_key_order(consumer, work, job):
    """A failed record holds its key until its retry or its dead letter's acknowledgement. A retry
    starts from the bytes."""
    held, timers, released = {}, [], deque()
    producer = producer_of(job, **{"compression.type": "zstd"})

    def fail(message, error):
        key = message.key()
        if "backoff" in job.options:
            held[key] = [message]
            heapq.heappush(timers, (time.monotonic() + job.options["backoff"], key))
        else:
            held[key] = []
            headers = dead_letter_headers(message, error, work, job)
            report = partial(release, key)
            producer.produce(job.output, message.value(), key, -1, report, None, 0, headers)

    def release(key, *_):
        released.extend(held.pop(key))

    def run(messages):
        for message in messages:
            if (key := message.key()) in held:
                held[key].append(message)
                continue
            try:
                work(loads(message.value()))
            except ValueError as error:
                fail(message, error)

    while True:
        run(consumer.consume(BATCH, 0.1))
        producer.poll(0)
        while timers and timers[0][0] <= time.monotonic():
            release(heapq.heappop(timers)[1])
        run([released.popleft() for _ in range(len(released))])


def to_two_sinks(consumer, work, job):
    """Neither sees what the other has changed. Decoding again is the quickest copy."""
    while True:
        for message in consumer.consume(BATCH, 0.1):
            ignore(loads(message.value()))
            work(loads(message.value()))


def to_console(consumer, work, job):
    """Each line is checked for characters that a terminal would act on, and flushed."""
    with open(os.devnull, "w") as console:
        while True:
            for message in consumer.consume(BATCH, 0.1):
                if (line := console_line(message, work).decode()).isprintable():
                    console.write(line + "\n")
                    console.flush()


def watching(consumer, work, job):
    """Asks each second for the topic's id and ends, which show a recreated topic and the lag."""
    admin, due = AdminClient({"bootstrap.servers": job.servers}), 0
    while True:
        if (message := consumer.poll(0.1)) is not None:
            work(loads(message.value()))
        if time.monotonic() >= due:
            due = time.monotonic() + 1
            about = admin.describe_topics(TopicCollection([job.topic]))[job.topic].result()
            ends = {TopicPartition(job.topic, p.id): OffsetSpec.latest() for p in about.partitions}
            for end in admin.list_offsets(ends).values():
                end.result()
