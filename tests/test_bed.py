"""The brokers that the other tests stand on."""

import socket
import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from kpipe.embedded import EmbeddedBroker
from tests.bed.cluster import Cluster
from tests.bed.waiting import wait_until

PRODUCE = 0


@pytest.fixture
def embedded():
    with EmbeddedBroker() as broker:
        broker.create_topic("orders", 3)
        yield broker


def listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def values(messages):
    return [message.value() for message in messages]


@pytest.mark.parametrize("protocol", ["consumer", "classic"])
def test_group_reads_and_commits_on_the_embedded_broker(embedded, protocol):
    Cluster(embedded.bootstrap_servers).produce("orders", [b"a", b"b"], partition=2)
    config = embedded.config("g") | {"group.protocol": protocol, "auto.offset.reset": "earliest"}
    with closing(Consumer(config)) as consumer:
        consumer.subscribe(["orders"])
        assert values(consumer.consume(2, 30)) == [b"a", b"b"]
        consumer.commit(asynchronous=False)
        assert len(consumer.assignment()) == 3
        assert consumer.committed([TopicPartition("orders", 2)], 30)[0].offset == 2


def test_embedded_broker_keeps_its_records_through_an_outage(embedded):
    cluster = Cluster(embedded.bootstrap_servers)
    cluster.produce("orders", [b"kept"])
    embedded.set_down()
    assert not listens(embedded.bootstrap_servers)
    embedded.set_up()
    assert values(cluster.read("orders")) == [b"kept"]


def test_embedded_broker_can_go_silent(embedded):
    producer = Producer({"bootstrap.servers": embedded.bootstrap_servers, "log_level": 0})
    producer.list_topics(timeout=30)
    embedded.set_latency(60)
    producer.produce("orders", b"unanswered")
    assert producer.flush(0.2) == 1
    assert listens(embedded.bootstrap_servers)
    embedded.set_latency(0)
    Cluster(embedded.bootstrap_servers).produce("orders", [b"heard"])


def test_embedded_broker_fails_only_the_requests_it_is_told_to(embedded):
    cluster = Cluster(embedded.bootstrap_servers)
    embedded.fail_requests(PRODUCE, [KafkaError.MSG_SIZE_TOO_LARGE])
    with pytest.raises(KafkaException, match="MSG_SIZE_TOO_LARGE"):
        cluster.produce("orders", [b"refused"])
    cluster.produce("orders", [b"taken"])
    assert values(cluster.read("orders")) == [b"taken"]


@pytest.mark.parametrize(
    ("name", "partitions", "complaint"),
    [("orders", 1, "already exists"), ("a b", 1, "not a topic name"), ("a", 0, "partitions")],
)
def test_embedded_broker_refuses_a_bad_topic(embedded, name, partitions, complaint):
    with pytest.raises(ValueError, match=complaint):
        embedded.create_topic(name, partitions)


def test_embedded_broker_opens_and_closes_without_a_word(capfd):
    with EmbeddedBroker() as broker:
        assert broker.bootstrap_servers.startswith("127.0.0.1:")
    broker.close()
    assert not listens(broker.bootstrap_servers)
    with pytest.raises(RuntimeError, match="closed"):
        broker.set_up()
    assert capfd.readouterr() == ("", "")


def test_cluster_reports_records_and_commits(kafka):
    topic, config = kafka.topic(3), kafka.config()
    kafka.produce(topic, [{"n": 1}, None, b""], key="k", partition=1)
    with closing(Consumer(config)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 1, 2, "note")], asynchronous=False)
    assert values(kafka.read(topic, at_least=1)) == [b'{"n": 1}', None, b""]
    assert kafka.end_offsets(topic) == {0: 0, 1: 3, 2: 0}
    assert kafka.committed(config["group.id"], topic) == {1: 2}
    assert kafka.commit_metadata(config["group.id"], topic) == {1: "note"}


def test_kafka_keeps_its_records_through_a_restart(own_broker):
    cluster = Cluster(own_broker.bootstrap_servers)
    topic = cluster.topic()
    cluster.produce(topic, [b"kept"])
    own_broker.restart()
    assert values(cluster.read(topic)) == [b"kept"]


@pytest.mark.usefixtures("own_broker")  # skips where Kafka cannot run
def test_kafka_ends_when_its_owner_is_killed(pytestconfig):
    command = [sys.executable, "-m", "tests.bed.kafka"]
    with subprocess.Popen(
        command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True
    ) as owner:
        try:
            address = owner.stdout.readline().strip().removeprefix("bootstrap.servers=")
            assert listens(address)
        finally:
            owner.kill()
    wait_until(lambda: not listens(address))
