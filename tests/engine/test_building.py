"""What building refuses, and where settings come from."""

import re
import socket
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import kpipe
from kpipe.config import producer_config, with_environment
from tests.engine.probes import catch_up, logged

NAIVE = datetime(2024, 1, 1)
AWARE = NAIVE.replace(tzinfo=UTC)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def config(listener):
    return {"bootstrap.servers": f"127.0.0.1:{listener.getsockname()[1]}", "group.id": "billing"}


def generator(value):
    yield value


def test_building_connects_to_nothing(listener, config):
    kpipe.json("orders", config).with_dead_letter_topic("dlq").to_kafka("out")
    listener.settimeout(0.3)
    with pytest.raises(TimeoutError):
        listener.accept()


@pytest.mark.parametrize(
    ("setting", "value", "says"),
    [
        ("enable.auto.commit", True, "enable.auto.commit.*Remove"),
        ("enable.auto.commit", "TRUE", "enable.auto.commit.*Remove"),
        ("enable.auto.offset.store", "true", "enable.auto.offset.store"),
        ("transactional.id", "mine", "Remove transactional.id"),
        ("auto.offset.reset", "oldest", "earliest, latest or error, not 'oldest'"),
        ("bootstrap.server", "typo", '"bootstrap.server"'),
        ("session.timeout.ms", "soon", "session.timeout.ms"),
        ("group.id", None, "group.id.*KAFKA_CONSUMER_GROUP"),
        ("bootstrap.servers", "", "bootstrap.servers.*KAFKA_BOOTSTRAP_SERVERS"),
    ],
)
def test_unsafe_or_wrong_client_setting_is_refused(config, setting, value, says):
    with pytest.raises(kpipe.ConfigError, match=says):
        kpipe.json("orders", config | {setting: value}).to_console()


@pytest.mark.parametrize("topics", ["", [], "two words", "a,b", "^orders.*", b"orders", None, [1]])
def test_what_is_no_topic_is_refused(config, topics):
    with pytest.raises(kpipe.ConfigError, match="topic"):
        kpipe.json(topics, config)


REFUSED = {
    "takes a function, not a dict": lambda s: s.pipe({}),
    "does not fit": lambda s: s.filter(lambda a, b: True),
    "generator.*flat_map": lambda s: s.pipe(generator),
    "generator": lambda s: s.to_custom(generator),
    "on_stopped calls": lambda s: s.on_stopped(lambda: None),
    "go with a plugin's name": lambda s: s.pipe(str, width=3),
    "key_ordered.*not 'fast'": lambda s: s.with_processing_mode("fast"),
    "Concurrency.*0": lambda s: s.with_concurrency(0),
    "Concurrency.*True": lambda s: s.with_concurrency(True),
    "max_keys.*-1": lambda s: s.with_key_ordered_max_keys(-1),
    "must be below": lambda s: s.with_backpressure(10, 10),
    "max_bytes": lambda s: s.with_backpressure(max_bytes=0),
    "commit interval.*'1s'": lambda s: s.with_commit_interval("1s"),
    "poll timeout.*nan": lambda s: s.with_poll_timeout(float("nan")),
    "shutdown.*-1": lambda s: s.with_drain_timeout(shutdown=-1),
    "max_poll_records": lambda s: s.with_max_poll_records(1.5),
    "with_name": lambda s: s.with_name(""),
    "without calling it": lambda s: s.with_lifespan(contextmanager(generator)(1)),
    "contextlib": lambda s: s.with_lifespan(generator),
    "time zone": lambda s: s.with_range(start=NAIVE),
    "not before its end": lambda s: s.with_range(start=AWARE, end=AWARE),
    "no plain load": lambda s: s.with_offset_store(object()).to_console(),
    "orders": lambda s: s.to_kafka("orders"),
}


@pytest.mark.parametrize("says", REFUSED)
def test_mistake_in_the_chain_is_refused_and_explained(config, says):
    with pytest.raises(kpipe.ConfigError, match=says):
        REFUSED[says](kpipe.json("orders", config))


def test_max_keys_in_another_mode_draws_a_warning(config, caplog):
    stream = kpipe.json("orders", config).with_key_ordered_max_keys(5)
    stream.with_processing_mode("parallel").to_console()
    assert logged(caplog, "with_key_ordered_max_keys does nothing")


def test_secret_shows_in_no_repr_or_refusal(config):
    config |= {"sasl.password": "hunter2"}
    stream = kpipe.json(["orders", re.compile("a.*")], config)
    with pytest.raises(kpipe.ConfigError) as refusal:
        kpipe.json("orders", config | {"sasl.passwrd": "hunter2"}).to_console()
    shown = [stream, stream.to_console(), stream.to_console().plan, refusal.value]
    assert "hunter2" not in repr(shown)


def test_environment_supplies_what_config_leaves_out(kafka, source, monkeypatch):
    topic = source().fill([1])
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", kafka.bootstrap_servers)
    monkeypatch.setenv("KAFKA_CONSUMER_GROUP", topic.group)
    monkeypatch.setenv("KPIPE_KAFKA_AUTO_OFFSET_RESET", "latest")

    assert (catch_up(kpipe.json(topic.name)), topic.committed()) == ([], {0: 1})
    own = {"group.id": f"{topic.group}-own", "auto.offset.reset": "earliest"}
    assert catch_up(kpipe.json(topic.name, own)) == [1]


def test_log_level_comes_from_the_environment_and_reaches_the_other_clients(monkeypatch):
    monkeypatch.setenv("KPIPE_KAFKA_LOG_LEVEL", "3")
    assert producer_config(with_environment({}))["log_level"] == "3"


def test_auto_commit_from_the_environment_is_refused_too(config, monkeypatch):
    monkeypatch.setenv("KPIPE_KAFKA_ENABLE_AUTO_COMMIT", "true")
    with pytest.raises(kpipe.ConfigError, match=r"enable\.auto\.commit"):
        kpipe.json("orders", config).to_console()


def test_pipeline_that_relies_on_a_missing_variable_builds_and_refuses_to_run(monkeypatch):
    monkeypatch.delenv("KAFKA_BOOTSTRAP_SERVERS", raising=False)
    pipeline = kpipe.json("orders").to_console()
    with pytest.raises(kpipe.ConfigError, match="KAFKA_BOOTSTRAP_SERVERS"):
        pipeline.run()


def test_later_change_to_config_does_not_reach_the_stream(source):
    topic = source().fill([1])
    config = dict(topic.config)
    stream = kpipe.json(topic.name, config)
    config["auto.offset.reset"] = "latest"
    assert catch_up(stream) == [1]
