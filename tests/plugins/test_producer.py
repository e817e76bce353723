import logging
import socket
import threading
from concurrent.futures import Future
from contextlib import closing

import pytest
from confluent_kafka import admin

import kpipe
from kpipe.config import producer_config
from kpipe.embedded import EmbeddedBroker
from kpipe.producer import Producer
from tests.bed.cluster import Cluster
from tests.bed.jars import KafkaUnavailable
from tests.bed.kafka import KafkaBroker
from tests.bed.waiting import wait_until

SCRAM = "SCRAM-SHA-256"


class Problems(dict):
    def __call__(self, subject, problem):
        if problem is None:
            self.pop(subject, None)
        else:
            self[subject] = problem


def producer_for(servers, problems=None, **settings):
    config = producer_config({"bootstrap.servers": servers}, settings)
    return Producer(config, Problems() if problems is None else problems, "the writer")


def send_when_ready(producer, *arguments, **keywords):
    while True:
        try:
            return send(producer, *arguments, **keywords)
        except kpipe.NotReady as unready:
            unready.future.result(30)


def send(producer, topic, value=b"v", key=b"k", headers=(), timestamp_ms=None):
    """A future of the error that `done` is given."""
    fate = Future()
    producer.send(topic, value, key, headers, timestamp_ms, fate.set_result)
    return fate


@pytest.fixture(autouse=True)
def done_is_never_called_twice(caplog):
    yield
    failures = [r for r in caplog.get_records("call") if r.name == "kpipe"]
    assert not [r.message for r in failures if r.levelno >= logging.ERROR]


def test_a_message_arrives_whole_in_each_of_two_runs(kafka):
    topic, producer = kafka.topic(), producer_for(kafka.bootstrap_servers)
    producer.expect(topic)
    headers = [("a", b"1"), ("a", None)]
    for value in (b"", None):
        with producer:
            assert send(producer, topic, value, None, headers, 1234).result(30) is None
    arrived = [(m.value(), m.key(), m.headers(), m.timestamp()[1]) for m in kafka.read(topic)]
    assert arrived == [(b"", None, headers, 1234), (None, None, headers, 1234)]


@pytest.mark.parametrize(
    ("topic_config", "message", "cause"),
    [
        ({}, {"value": b"x" * 2_000_000}, "too large"),
        ({"cleanup_policy": "compact"}, {"key": None}, "needs a key"),
        ({"message_timestamp_before_max_ms": 60_000}, {"timestamp_ms": 1}, "timestamp"),
    ],
)
def test_a_record_that_the_broker_refuses_is_rejected(kafka, topic_config, message, cause):
    topic = kafka.topic(**topic_config)
    with producer_for(kafka.bootstrap_servers) as producer:
        error = send(producer, topic, **message).result(30)
        assert send_when_ready(producer, topic).result(30) is None
    assert isinstance(error, kpipe.Reject)
    assert topic in str(error)
    assert cause in str(error)
    assert len(kafka.read(topic)) == 1


def test_a_batch_with_a_bad_record_leaves_none_unaccounted_for(kafka):
    topic = kafka.topic(cleanup_policy="compact")
    with producer_for(kafka.bootstrap_servers) as producer:
        keys = [b"a", None, b"b"]
        errors = [fate.result(30) for fate in [send(producer, topic, key=key) for key in keys]]
    assert all(error is None or isinstance(error, kpipe.Reject) for error in errors)
    confirmed = [key for key, error in zip(keys, errors, strict=True) if error is None]
    assert [message.key() for message in kafka.read(topic)] == confirmed


@pytest.mark.parametrize("count", [1, 30])
def test_a_record_that_shared_a_refused_batch_is_sent_again_with_its_headers(kafka, count):
    topic, headers = kafka.topic(cleanup_policy="compact"), [("name", b"value")] * count
    with producer_for(kafka.bootstrap_servers, **{"linger.ms": 200}) as producer:
        bad, good = (send(producer, topic, key=key, headers=headers) for key in (None, b"a"))
        assert (type(bad.result(30)), good.result(30)) == (kpipe.Reject, None)
    assert [message.headers() for message in kafka.read(topic)] == [headers]


def test_a_refusal_that_is_known_at_once_is_raised(kafka):
    with producer_for(kafka.bootstrap_servers, **{"message.max.bytes": 1000}) as producer:
        with pytest.raises(kpipe.Reject, match="too large"):
            send(producer, "orders", b"x" * 2000)
        with pytest.raises(kpipe.Reject, match="cannot be sent to orders"):
            send(producer, "orders", headers=[("\ud800", b"")])


def test_any_other_refusal_is_a_fault_of_the_pipeline(kafka):
    kafka.committed("any", "any")
    with producer_for(kafka.bootstrap_servers) as producer:
        error = send(producer, "__consumer_offsets").result(30)
    assert isinstance(error, kpipe.ConfigError)
    assert "__consumer_offsets" in str(error)


def test_a_missing_topic_is_reported_and_waited_for(kafka):
    topic, problems = kafka.config()["group.id"], Problems()
    with producer_for(kafka.bootstrap_servers, problems) as producer:
        fate = send(producer, topic)
        assert f"{topic} does not exist" in str(wait_until(lambda: problems))
        kafka.topic(name=topic)
        assert fate.result(30) is None
        wait_until(lambda: not problems)


def test_an_outage_is_reported_and_a_full_queue_waits_for_its_end():
    problems, samples = Problems(), []
    settings = {"statistics.interval.ms": 100, "stats_cb": samples.append}
    settings |= {"queue.buffering.max.messages": 1, "reconnect.backoff.max.ms": 200}
    with EmbeddedBroker() as broker:
        broker.create_topic("out")
        broker.set_down()
        with producer_for(broker.bootstrap_servers, problems, **settings) as producer:
            fate = send(producer, "out")
            with pytest.raises(kpipe.NotReady) as full:
                send(producer, "out")
            assert "no broker can be reached" in str(wait_until(lambda: problems))
            broker.set_up()
            assert fate.result(30) is None
            full.value.future.result(30)
            wait_until(lambda: not problems)
    assert samples


def test_a_silent_broker_is_reported_and_does_not_hold_up_the_exit():
    problems, before = Problems(), set(threading.enumerate())
    with EmbeddedBroker() as broker:
        broker.create_topic("out")
        settings = {"statistics.interval.ms": 100}
        with producer_for(broker.bootstrap_servers, problems, **settings) as producer:
            assert send(producer, "out").result(30) is None
            broker.set_latency(600)
            fates = [send(producer, "out") for _ in range(100)]
            wait_until(lambda: "not acknowledging" in str(problems))
        assert all(isinstance(fate.result(10), kpipe.Unavailable) for fate in fates)
        wait_until(lambda: set(threading.enumerate()) <= before, 10)


@pytest.fixture
def login_broker():
    """Apache Kafka with a second listener that asks for a password again every half second."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        broker = KafkaBroker(sasl_enabled_mechanisms=SCRAM, connections_max_reauth_ms=500)
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    properties = broker._properties
    properties["listeners"] += f",LOGIN://{address}"
    properties["listener.security.protocol.map"] += ",LOGIN:SASL_PLAINTEXT"
    properties["listener.name.login.scram-sha-256.sasl.jaas.config"] = (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    )
    with closing(broker):
        try:
            broker.start()
        except KafkaUnavailable as error:
            pytest.skip(str(error))
        yield Cluster(broker.bootstrap_servers), address


def test_credentials_that_never_worked_fail_fast_and_later_ones_are_an_outage(login_broker):
    cluster, address = login_broker
    topic, problems = cluster.topic(), Problems()
    login = {"sasl.mechanism": SCRAM, "sasl.username": "app", "sasl.password": "hunter2"}
    login |= {"security.protocol": "SASL_PLAINTEXT", "reconnect.backoff.max.ms": 200}
    producer = producer_for(address, problems, **login)

    def set_password(password):
        kind = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_256, 4096)
        change = admin.UserScramCredentialUpsertion("app", kind, password)
        cluster.admin.alter_user_scram_credentials([change])["app"].result(30)

    def error_of_a_new_run():
        with producer:
            try:
                return send(producer, topic).result(30)
            except kpipe.ConfigError as known_at_once:
                return known_at_once

    error = error_of_a_new_run()
    assert isinstance(error, kpipe.ConfigError)
    assert "authentication error" in str(error)
    assert "hunter2" not in str(error)

    set_password(b"hunter2")
    wait_until(lambda: error_of_a_new_run() is None)
    with producer:
        assert send(producer, topic).result(30) is None
        set_password(b"rotated")
        wait_until(lambda: "authentication error" in str(problems))
        fate = send(producer, topic)
        set_password(b"hunter2")
        assert fate.result(30) is None
        wait_until(lambda: not problems)
