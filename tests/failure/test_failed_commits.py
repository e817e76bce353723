"""On the embedded broker, as Apache Kafka cannot be told to refuse one commit."""

import ctypes
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

import kpipe
from kpipe.embedded import EmbeddedBroker
from kpipe.librdkafka import library
from tests.bed.waiting import stands_still, wait_until

OFFSET_COMMIT = 8


@pytest.mark.parametrize("store", ["kafka", "memory"])
def test_a_refused_commit_is_made_again_though_no_record_follows(store):
    with EmbeddedBroker() as broker, closing(Consumer(broker.config("billing"))) as monitor:
        broker.create_topic("orders")
        producer = Producer({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0})

        def committed():
            return monitor.committed([TopicPartition("orders", 0)], timeout=10)[0].offset

        stream = kpipe.json("orders", broker.config("billing")).with_commit_interval(0.02)
        with stream.with_offset_store(store).to_custom(repr).start():
            wait_until(lambda: committed() == 0)
            broker.fail_requests(OFFSET_COMMIT, [KafkaError.REBALANCE_IN_PROGRESS])
            producer.produce("orders", b"1")
            producer.flush(10)
            wait_until(lambda: committed() == 1, 10)


def test_no_call_starts_while_the_group_has_long_accepted_no_commit(monkeypatch):
    """As when it reaches the other brokers, but not its coordinator."""
    monkeypatch.setattr("kpipe.engine.watcher._LONGEST_SAFE_SILENCE_SECONDS", 1)
    written, delay = [], 0.05

    def sink(n):
        time.sleep(delay)
        written.append(n)

    with EmbeddedBroker() as broker:
        broker.create_topic("orders")
        with Producer({"bootstrap.servers": broker.bootstrap_servers}) as producer:
            for n in range(2000):
                producer.produce("orders", str(n), "one")
        with kpipe.json("orders", broker.config("billing")).to_custom(sink).start():
            wait_until(lambda: written)
            broker.fail_requests(OFFSET_COMMIT, [KafkaError.REBALANCE_IN_PROGRESS] * 10_000)
            wait_until(lambda: stands_still(written))
            delay = 0
            library().rd_kafka_mock_clear_request_errors(
                ctypes.c_void_p(broker._cluster), OFFSET_COMMIT
            )
            wait_until(lambda: len(written) == 2000)
    assert written == list(range(2000))
