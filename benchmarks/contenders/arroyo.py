"""Arroyo: RunTask, or RunTaskInThreads (unordered) when the scenario gives it threads."""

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
                return RunTaskInThreads(
                    task, threads, job.options.get("pending", 10_000), CommitOffsets(commit)
                )
            return RunTask(task, CommitOffsets(commit))

    manual = {"enable.auto.commit": False, "enable.auto.offset.store": False}
    consumer = KafkaConsumer(job.consumer | FAST_FETCH | manual)
    StreamProcessor(consumer, Topic(job.topic), Factory()).run()
