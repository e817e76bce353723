"""Plain loops on confluent-kafka and orjson. They promise nothing: the client commits whatever it
has handed over, done or not, and the asynchronous loop keeps no order.
"""

import asyncio
import inspect
import itertools
from io import BytesIO

import uvloop
from confluent_kafka import Consumer, Producer
from orjson import dumps, loads

from benchmarks.contenders import FAST_FETCH, schemas

BATCH = 1000  # 500 and 2,000 are as fast; 100 and 10,000 are about 10% slower.
COPY_BATCH = 10_000


def run(job, work):
    consumer = Consumer(job.consumer | FAST_FETCH | {"auto.commit.interval.ms": 1000})
    consumer.subscribe([job.topic])
    if inspect.iscoroutinefunction(work):
        uvloop.run(task_per_record(consumer, work, job.options["concurrency"]))
    elif job.options.get("to_kafka"):
        forward(consumer, work, job)
    elif job.options.get("to_postgres"):
        copy_to_postgres(consumer, work, job)
    elif job.format:
        {"avro": consume_avro, "protobuf": consume_protobuf}[job.format](consumer, work)
    elif job.options.get("poll"):
        poll(consumer, work)
    else:
        consume(consumer, work)


def consume(consumer, work):
    while True:
        for message in consumer.consume(BATCH, 0.1):
            work(loads(message.value()))


def consume_avro(consumer, work):
    """This and the next know the schema, and step over its id unread."""
    from fastavro import parse_schema, schemaless_reader

    schema = parse_schema(schemas.avro_schema())
    while True:
        for message in consumer.consume(BATCH, 0.1):
            work(schemaless_reader(BytesIO(message.value()[5:]), schema))


def consume_protobuf(consumer, work):
    parse = schemas.protobuf_class().FromString
    while True:
        for message in consumer.consume(BATCH, 0.1):
            work(parse(message.value()[6:]))


def poll(consumer, work):
    while True:
        if (message := consumer.poll(0.1)) is not None:
            work(loads(message.value()))


def forward(consumer, work, job):
    producer = Producer({"bootstrap.servers": job.servers, "enable.idempotence": True})
    while True:
        for message in consumer.consume(BATCH, 0.1):
            producer.produce(job.output, dumps(work(loads(message.value()))), message.key())
        producer.poll(0)
        while len(producer) > 50_000:
            producer.poll(0.001)


def copy_to_postgres(consumer, committed, job):
    """`from_memory` copies one batch of ready rows over and over: psycopg and the server alone."""
    import psycopg

    def read():
        orders = [loads(message.value()) for message in consumer.consume(COPY_BATCH, 0.1)]
        for order in orders:
            order["items"] = dumps(order["items"]).decode()
        return [tuple(order.values()) for order in orders]

    batches = iter(read, None)
    if job.options.get("from_memory"):
        batches = itertools.repeat(next(rows for rows in batches if len(rows) == COPY_BATCH))
        consumer.close()
    cursor = psycopg.connect(job.dsn, autocommit=True).cursor()
    for rows in batches:
        with cursor.copy("COPY orders FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        committed(len(rows))


async def task_per_record(consumer, work, concurrency):
    running = set()
    while True:
        messages = consumer.consume(min(BATCH, concurrency - len(running)), 0)
        for message in messages:
            task = asyncio.create_task(work(loads(message.value())))
            running.add(task)
            task.add_done_callback(running.discard)
        await asyncio.sleep(0 if messages else 0.001)
