import gc
import os
import platform
import subprocess
import sys
import time
import weakref
from contextlib import closing

import pytest
from confluent_kafka import Uuid

import kpipe
from kpipe import memory
from kpipe.cluster import Cluster
from tests.bed.waiting import wait_until


class Value:
    pass


@pytest.mark.parametrize("batched", [False, True])
def test_failed_records_are_freed_without_the_collector(kafka, batched):
    alive = weakref.WeakSet()

    def decode(data):
        alive.add(value := Value())
        return value

    def sink(item):
        time.sleep(0.001)  # so that the worker often rests, with a failure as its last outcome
        raise kpipe.Reject("no")

    topic = kafka.topic()
    kafka.produce(topic, range(400), key=str)
    stream = kpipe.custom(topic, kafka.config(), format=decode).with_concurrency(1)
    stream = stream.with_error_handler(lambda failed: kpipe.DROP)
    pipeline = stream.to_batch(sink, size=4) if batched else stream.to_custom(sink)
    gc.disable()
    try:
        assert pipeline.run(until_caught_up=True).messages_skipped == 400
        assert len(alive) < 20
    finally:
        gc.enable()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("error", [kpipe.Unavailable, ValueError])
def test_records_that_wait_for_another_attempt_keep_no_decoded_value(kafka, start, error, is_async):
    alive = weakref.WeakSet()

    def decode(data):
        alive.add(value := Value())
        return value

    def sink(value):
        raise error("down")

    async def async_sink(value):
        sink(value)

    topic = kafka.topic()
    kafka.produce(topic, range(400), key=str)
    stream = kpipe.custom(topic, kafka.config(), format=decode).with_retry(1, backoff=30)
    handle = start(stream.with_concurrency(4).to_custom(async_sink if is_async else sink))
    wait_until(lambda: handle.metrics().in_flight == 400 <= handle.metrics().processing_errors)
    wait_until(lambda: len(alive) < 20)
    assert handle.health().partitions[0].oldest.last_error == f"{error.__name__}: down"


def test_a_quiet_process_still_collects_its_cycles(monkeypatch):
    with memory.RelaxedCollector() as collector:
        cycle = Value()
        cycle.itself, alive = cycle, weakref.ref(cycle)
        del cycle
        collector.collect_if_due(0)
        assert alive() is not None
        monkeypatch.setattr(memory, "_SECONDS_BETWEEN_COLLECTIONS", 0)
        collector.collect_if_due(0)
        assert alive() is None


def test_asking_about_a_topic_leaks_nothing(kafka):
    topic = kafka.topic()
    with closing(Cluster(kafka.config())) as cluster:
        ids = {cluster.describe([topic])[topic].id for _ in range(200)}
    gc.collect()
    assert len(ids) == 1
    assert sum(type(each) is Uuid and str(each) in ids for each in gc.get_objects()) == 0


_FREE_A_BURST = """
import mmap, pathlib, threading
from kpipe import memory

def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

def burst():
    before = resident()
    blocks = [None] * 300
    for index in range(300):
        blocks[index] = b"x" * (100_000 + index)
    del blocks
    print((resident() - before) >> 20)

[b"x" * size for size in [20 << 20]]  # as a large fetch does, this raises glibc's thresholds
memory.TrimmedHeap()
threading.Thread(target=burst).start()
"""


@pytest.mark.parametrize(
    ("chosen", "is_returned"), [({}, True), ({"MALLOC_TRIM_THRESHOLD_": "1000000000"}, False)]
)
def test_memory_from_a_threads_burst_is_returned_unless_the_user_keeps_it(chosen, is_returned):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("it needs glibc")
    command = [sys.executable, "-c", _FREE_A_BURST]
    kept_mib = int(subprocess.check_output(command, env=os.environ | chosen))
    assert (kept_mib < 10) == is_returned
