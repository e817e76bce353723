"""Plain loops on confluent-kafka and orjson. They promise nothing: the client commits whatever it
has handed over, done or not, and the asynchronous loop keeps no order.
"""

import asyncio
import inspect
import itertools
import os
from datetime import UTC, datetime
from io import BytesIO

import uvloop
from confluent_kafka import Consumer, Producer
from orjson import dumps, loads

from benchmarks.contenders import FAST_FETCH, neighbours, schemas
from benchmarks.contenders.decoding import decoder

BATCH = 1000  # 500 and 2,000 are as fast; 100 and 10,000 are about 10% slower.
COPY_BATCH = 10_000


def run(job, work):
    consumer = Consumer(job.consumer | FAST_FETCH | {"auto.commit.interval.ms": 1000})
    consumer.subscribe(job.topics)
    if job.options.get("interface") == "service":
        from benchmarks.contenders import service

        service.serve(service.as_task(on_loop(consumer, work, job)))
    elif inspect.iscoroutinefunction(work):
        uvloop.run(on_loop(consumer, work, job))
    elif "careful" in job.options:
        from benchmarks.contenders import careful

        getattr(careful, job.options["careful"])(consumer, work, job)
    elif "loop" in job.options:
        globals()[job.options["loop"]](consumer, work, job)
    elif job.options.get("headers"):
        with_headers(consumer, work)
    elif job.options.get("to_kafka"):
        forward(consumer, work, job)
    elif job.options.get("to_postgres"):
        copy_to_postgres(consumer, work, job)
    elif job.format:
        {"avro": consume_avro, "protobuf": consume_protobuf}[job.format](consumer, work)
    elif job.options.get("poll"):
        poll(consumer, work)
    else:
        consume(consumer, work, decoder(job))


def consume(consumer, work, loads):
    while True:
        for message in consumer.consume(BATCH, 0.1):
            work(loads(message.value()))


def with_headers(consumer, work):
    while True:
        for message in consumer.consume(BATCH, 0.1):
            work(loads(message.value()), message.headers())


def in_batches(consumer, work, job):
    while True:
        work([loads(message.value()) for message in consumer.consume(500, 0.1)])


def to_console(consumer, work, job):
    """The facts that kpipe prints, flushed after each poll."""
    with open(os.devnull, "wb") as console:
        while True:
            for message in consumer.consume(BATCH, 0.1):
                console.write(console_line(message, work) + b"\n")
            console.flush()


def console_line(message, work):
    line = {
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC),
        "key": message.key().decode(),
        "headers": message.headers() or [],
        "value": loads(message.value()),
    }
    work(line["value"])
    return dumps(line)


def to_http(consumer, work, job):
    """One request at a time, as the endpoint answers at once."""
    import httpx

    client, url = httpx.Client(trust_env=False), neighbours.start_endpoint()
    while True:
        for message in consumer.consume(BATCH, 0.1):
            place = f"{message.topic()}:{message.partition()}:{message.offset()}:0"
            headers = {"Content-Type": "application/json", "Idempotency-Key": place}
            work(order := loads(message.value()))
            client.post(url, content=dumps(order), headers=headers).raise_for_status()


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


def polls_and_producer(consumer, job):
    """Each poll's messages, with a producer that is served between them."""
    producer = Producer({"bootstrap.servers": job.servers, "enable.idempotence": True})
    while True:
        yield consumer.consume(BATCH, 0.1), producer
        producer.poll(0)
        while len(producer) > 50_000:
            producer.poll(0.001)


def forward(consumer, work, job):
    for messages, producer in polls_and_producer(consumer, job):
        for message in messages:
            value = dumps(work(loads(message.value())))
            producer.produce(job.output, value, message.key(), headers=message.headers())


def with_dead_letters(consumer, work, job):
    for messages, producer in polls_and_producer(consumer, job):
        for message in messages:
            try:
                work(loads(message.value()))
            except ValueError as error:
                headers = dead_letter_headers(message, error, work, job)
                producer.produce(job.output, message.value(), message.key(), headers=headers)


def dead_letter_headers(message, error, work, job):
    return {
        "x-dlq-exception-class": type(error).__name__,
        "x-dlq-exception-message": str(error),
        "x-dlq-source-topic": message.topic(),
        "x-dlq-source-partition": str(message.partition()),
        "x-dlq-source-offset": str(message.offset()),
        "x-dlq-source-timestamp": str(message.timestamp()[1]),
        "x-dlq-group": job.consumer["group.id"],
        "x-dlq-step": work.__name__,
        "x-dlq-attempts": "1",
    }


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


def on_loop(consumer, work, job):
    if "concurrency" in job.options:
        return task_per_record(consumer, work, job.options["concurrency"])
    return one_after_another(consumer, work)


async def one_after_another(consumer, work):
    """The loop's other tasks get a turn after each poll."""
    awaits = inspect.iscoroutinefunction(work)
    while True:
        messages = consumer.consume(BATCH, 0)
        for message in messages:
            outcome = work(loads(message.value()))
            if awaits:
                await outcome
        await asyncio.sleep(0 if messages else 0.001)


async def task_per_record(consumer, work, concurrency):
    running = set()
    while True:
        messages = consumer.consume(min(BATCH, concurrency - len(running)), 0)
        for message in messages:
            task = asyncio.create_task(work(loads(message.value())))
            running.add(task)
            task.add_done_callback(running.discard)
        await asyncio.sleep(0 if messages else 0.001)
