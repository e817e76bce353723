"""On the mock, as Kafka lists no brokers only for a moment, and cannot be told to."""

import ctypes

from confluent_kafka import KafkaError, Producer

import kpipe
from kpipe.embedded import EmbeddedBroker
from kpipe.librdkafka import handle_of, library
from tests.bed.waiting import wait_until

FETCH = 1


def test_a_pipeline_comes_back_after_the_cluster_has_listed_no_brokers(start):
    def mock(function, *arguments):
        library()[f"rd_kafka_mock_{function}"](ctypes.c_void_p(broker._cluster), *arguments)

    def send_ten():
        with Producer({"bootstrap.servers": broker.bootstrap_servers}) as producer:
            for n in range(10):
                producer.produce("in", str(n))

    with EmbeddedBroker() as broker:
        for topic in ("in", "out"):
            broker.create_topic(topic)
        asking = {"topic.metadata.refresh.interval.ms": 50}
        stream = kpipe.json("in", broker.config("copier") | asking)
        handle = start(stream.to_kafka("out", config=asking))
        send_ten()
        wait_until(lambda: handle.metrics().messages_processed == 10)

        # The mock crashes if it looks at a fetch from a partition that has no leader.
        broker.fail_requests(FETCH, [KafkaError.REQUEST_TIMED_OUT] * 10_000)
        mock("broker_remove_from_metadata", 1)  # it goes on answering at the bootstrap address
        wait_until(lambda: "Kafka" in handle.health().problems)
        mock("broker_add", 2)
        mock("set_controller_id", 2)
        mock("coordinator_set", b"group", b"copier", 2)
        for topic in (b"in", b"out"):
            mock("partition_set_leader", topic, 0, 2)
        mock("clear_request_errors", FETCH)

        send_ten()
        wait_until(lambda: [p.committed for p in handle.health().partitions] == [20], 40)
        assert handle.metrics().messages_processed >= 20
        handle.close()


def test_only_an_open_client_of_the_known_layout_has_a_handle():
    client = Producer({"error_cb": lambda error: None, "log_level": 0})
    assert library().rd_kafka_type(handle_of(client)) == 0  # a producer
    client.close()
    others = [client, Producer({"log_level": 0}), object()]
    assert list(map(handle_of, others)) == [None] * 3
