import logging
import threading
from concurrent.futures import Future

import pytest

import kpipe
from kpipe.config import producer_config
from kpipe.embedded import EmbeddedBroker
from kpipe.producer import Producer
from tests.bed.waiting import wait_until


class Problems(dict):
    def __call__(self, subject, problem):
        if problem is None:
            del self[subject]
        else:
            self[subject] = problem


def producer_for(servers, problems=None, **settings):
    config = producer_config({"bootstrap.servers": servers}, settings)
    return Producer(config, Problems() if problems is None else problems, "the writer")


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
        assert send(producer, topic).result(30) is None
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
    assert not problems


def test_credentials_that_never_worked_fail_fast(kafka):
    # This listener speaks no SASL, so it refuses every login.
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "app", "sasl.password": "hunter2"}
    login["security.protocol"] = "SASL_PLAINTEXT"
    with producer_for(kafka.bootstrap_servers, **login) as producer:
        try:
            error = send(producer, "orders").result(30)
        except kpipe.ConfigError as known_at_once:
            error = known_at_once
    assert isinstance(error, kpipe.ConfigError)
    assert "SASL" in str(error)
    assert "hunter2" not in str(error)
