"""pyrallel-consumer: key-ordered, on its asyncio engine."""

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
    config.parallel_consumer.poll_batch_size = job.options.get("batch", 1000)
    config.parallel_consumer.queue_max_messages = job.options.get("queue", 5000)
    config.parallel_consumer.strict_completion_monitor_enabled = job.options.get("monitor", True)
    config.parallel_consumer.execution.max_in_flight = job.options.get("flight", 1000)

    async def worker(item):
        await work(loads(item.payload))

    async def main():
        consumer = PyrallelConsumer(config, worker, job.topic)
        await consumer.start()
        await consumer.wait_closed()

    uvloop.run(main())
