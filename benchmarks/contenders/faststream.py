"""FastStream on confluent-kafka: unordered batches with gather, acknowledged when done.

Logging and type casting are off, and orjson decodes. At 10 ms, batches of 10,000 beat 2,500, 5,000,
7,500 and 20,000, and uvloop beats asyncio's loop.
"""

import asyncio

import uvloop
from faststream import AckPolicy, FastStream
from faststream.confluent import KafkaBroker
from orjson import loads

from benchmarks.contenders import FAST_FETCH


async def decode(batch):
    return [loads(value) for value in batch.body]


def run(job, work):
    broker = KafkaBroker(job.servers, config=FAST_FETCH, logger=None, apply_types=False)

    @broker.subscriber(
        job.topic,
        group_id=job.consumer["group.id"],
        auto_offset_reset=job.start,
        batch=True,
        max_records=job.options["batch"],
        decoder=decode,
        ack_policy=AckPolicy.ACK,
        no_reply=True,
    )
    async def handle(orders):
        await asyncio.gather(*map(work, orders))

    uvloop.run(FastStream(broker, logger=None).run())
