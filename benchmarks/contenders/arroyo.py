"""Arroyo: RunTask, or RunTaskInThreads (unordered) when the scenario gives it threads.

It commits every second. 256 to 512 threads are alike, and 1,000 are slower. 10,000 pending futures
are as fast as 2,000, and faster than 512.
"""

from arroyo import Topic
from arroyo.backends.kafka import KafkaConsumer
from arroyo.processing import StreamProcessor
from arroyo.processing.strategies import (
    CommitOffsets,
    ProcessingStrategyFactory,
    RunTask,
    RunTaskInThreads,
)
from orjson import loads

from benchmarks.contenders import FAST_FETCH


def run(job, work):
    def task(message):
        work(loads(message.payload.value))

    class Factory(ProcessingStrategyFactory):
        def create_with_partitions(self, commit, partitions):
            if threads := job.options.get("threads"):
                return RunTaskInThreads(task, threads, 10_000, CommitOffsets(commit))
            return RunTask(task, CommitOffsets(commit))

    manual = {"enable.auto.commit": False, "enable.auto.offset.store": False}
    consumer = KafkaConsumer(job.consumer | FAST_FETCH | manual)
    StreamProcessor(consumer, Topic(job.topic), Factory()).run()
