"""On the embedded broker, as Apache Kafka cannot be told to refuse one commit."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

import kpipe
from kpipe.embedded import EmbeddedBroker
from tests.bed.waiting import wait_until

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
