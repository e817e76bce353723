"""pyrallel-consumer: key-ordered, on its asyncio engine and uvloop.

On its defaults it is ten times slower. Polls of 250
beat 100, 500, 1,000 and 2,000. Switching off its completion monitor gains nothing.
"""

import uvloop
from orjson import loads
from pyrallel_consumer.config import KafkaConfig
from pyrallel_consumer.consumer import PyrallelConsumer

from benchmarks.contenders import FAST_FETCH


class Config(KafkaConfig):
    def get_consumer_config(self):
        return super().get_consumer_config() | FAST_FETCH


def run(job, work):
    config = Config(BOOTSTRAP_SERVERS=[job.servers], CONSUMER_GROUP=job.consumer["group.id"])
    config.parallel_consumer.poll_batch_size = 250
    config.parallel_consumer.queue_max_messages = 20_000
    config.parallel_consumer.execution.max_in_flight = 10_000

    async def worker(item):
        await work(loads(item.payload))

    async def main():
        consumer = PyrallelConsumer(config, worker, job.topic)
        await consumer.start()
        await consumer.wait_closed()

    uvloop.run(main())
