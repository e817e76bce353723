import asyncio
import itertools
import time
from collections import defaultdict

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests.bed.waiting import wait_until


@pytest.mark.parametrize("driver", ["threads", "loop"])
def test_the_worker_count_changes_under_load(site, driver):
    by_key, running, overlaps, widths = defaultdict(list), set(), [], []

    def begin(n):
        if n % 40 in running:
            overlaps.append(n)
        running.add(n % 40)
        widths.append(len(running))

    def end(n):
        by_key[n % 40].append(n)
        running.discard(n % 40)

    def blocking(n):
        begin(n)
        time.sleep(0.004)
        end(n)

    async def awaiting(n):
        begin(n)
        await asyncio.sleep(0.004)
        end(n)

    def widest_of_the_next(calls):
        start = len(widths)
        wait_until(lambda: len(widths) >= start + calls)
        return max(widths[start : start + calls])

    total = 4_000
    site.kafka.produce(site.topic, range(total), key=lambda n: str(n % 40))
    site.start(site.stream().with_concurrency(1), blocking if driver == "threads" else awaiting)
    for workers in (4, 1, 6, 2):
        assert site.fleet.set_workers(site.target, workers).ok
        wait_until(lambda workers=workers: widest_of_the_next(20) == workers)
    for workers in itertools.cycle((30, 3, 100, 1)):
        site.fleet.set_workers(site.target, workers)
        if len(widths) >= total:
            break
    wait_until(lambda: sum(site.committed().values()) == total)
    assert by_key == {key: list(range(key, total, 40)) for key in range(40)}
    assert not overlaps


def test_workers_follow_each_instances_share_of_the_lag(site):
    stream = site.stream().with_worker_balancer(total=20, minimum=2, maximum=16)
    handles = site.start(stream, instances=2)
    site.fleet.switch("pause", site.target)
    handles.sort(key=lambda handle: handle.health().partitions[0].partition)

    def workers():
        return [handle.metrics().concurrency for handle in handles]

    site.kafka.produce(site.topic, range(40), partition=lambda n: int(n < 10))
    wait_until(lambda: workers() == [15, 5])
    site.kafka.produce(site.topic, range(970), partition=1)
    wait_until(lambda: workers() == [2, 16])
    outcome = site.fleet.set_workers(site.target, 3)
    assert not outcome.ok
    assert "with_worker_balancer" in outcome.acks[0].detail


def test_a_pipeline_slows_down_while_another_group_lags(site):
    output, downstream = site.kafka.topic(), site.kafka.config()["group.id"]

    def commit(offset):
        asked = ConsumerGroupTopicPartitions(downstream, [TopicPartition(output, 0, offset)])
        site.kafka.admin.alter_consumer_group_offsets([asked])[downstream].result()

    site.kafka.produce(output, range(11))
    commit(0)
    [handle] = site.start(site.stream().with_lag_throttle(downstream, above=10, delay=2))
    wait_until(lambda: f"while group {downstream} lags" in site.findings())
    site.produce([0])
    wait_until(lambda: "batch delay" in handle.health().paused_by)

    commit(1)
    wait_until(lambda: downstream not in site.findings() and not handle.health().paused_by)
    site.produce([1])
    wait_until(lambda: site.seen == [0, 1])
    assert not handle.health().paused_by
