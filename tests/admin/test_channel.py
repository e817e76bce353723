import re
import socket
import subprocess
import sys
import uuid

import pytest

import kpipe
from kpipe.embedded import EmbeddedBroker
from kpipe_admin import Fleet, Target, agent
from tests.admin.conftest import SECRET
from tests.bed.waiting import wait_until


def test_copied_altered_and_old_commands_are_not_obeyed(site, monkeypatch):
    [first] = site.start()
    site.fleet.set_workers(site.target, 7)
    [sent] = [m.value() for m in site.kafka.read(site.admin_topic) if m.key() == b"Command"]
    site.fleet.set_workers(site.target, 9)
    [later] = site.start()
    altered = re.sub(rb'"id":"\w', b'"id":"x', sent)
    site.kafka.produce(site.admin_topic, [sent, altered, sent[64:], b"", None], key="Command")

    assert site.fleet.switch("resume", site.target).ok  # so the messages before it were read
    assert (first.metrics().concurrency, later.metrics().concurrency) == (9, 256)

    monkeypatch.setattr(agent, "_COMMAND_LIFE_SECONDS", 0)
    outcome = site.fleet.set_workers(site.target, 2)
    assert {(ack.ok, ack.detail) for ack in outcome.acks} == {(False, "the command is too old")}
    assert first.metrics().concurrency == 9
    assert all(SECRET.encode() not in (m.value() or b"") for m in site.kafka.read(site.admin_topic))


def test_another_secret_sees_nothing_and_is_told_why(site):
    site.start()
    stranger = site.connect("another secret altogether")
    assert stranger.consumers() == []
    assert "another secret" in stranger.explain_silence()


def test_a_missing_admin_topic_is_created(site):
    site.admin_topic = f"admin-{uuid.uuid4().hex}"
    site.fleet = site.connect()
    site.start()
    assert site.fleet.switch("pause", Target(topic=site.topic)).ok
    assert list(site.kafka.end_offsets(site.admin_topic)) == [0]


def test_the_instruments_wait_for_no_broker():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        config = {"bootstrap.servers": f"127.0.0.1:{unanswered.getsockname()[1]}", "group.id": "g"}
        stream = kpipe.json("orders", config).with_admin(secret=SECRET)
        stream = stream.with_worker_balancer(total=8, minimum=2, maximum=4)
        with stream.with_lag_throttle("other", above=1, delay=1).to_console().start() as handle:
            wait_until(lambda: handle.metrics().concurrency == 2, timeout=10)
            assert handle.is_healthy()
        assert handle.error is None


def test_an_outage_is_told_from_an_empty_fleet_and_is_outlived():
    with EmbeddedBroker() as broker, Fleet(broker.config("g"), secret=SECRET) as fleet:
        broker.create_topic("orders")
        broker.create_topic("kpipe.admin")
        assert fleet.consumers() == []
        broker.set_down()
        stream = kpipe.json("orders", broker.config("g")).with_admin(secret=SECRET, interval=0.2)
        with stream.to_console().start() as handle:
            with pytest.raises(kpipe.Unavailable, match="do not answer"):
                fleet.consumers()
            broker.set_up()
            wait_until(fleet.consumers)
            assert fleet.switch("pause", Target(group="g")).ok
            assert handle.health().state == "paused"


def test_what_cannot_work_is_refused(site, monkeypatch):
    monkeypatch.delenv("KPIPE_ADMIN_SECRET", raising=False)
    stream = kpipe.json(site.topic, site.config)
    with pytest.raises(kpipe.ConfigError, match="16 characters") as short:
        stream.with_admin(secret="hunter2")
    assert "hunter2" not in str(short.value)
    with pytest.raises(kpipe.ConfigError, match="above its maximum"):
        stream.with_worker_balancer(total=8, minimum=5, maximum=4)
    for wrong, advice in [
        (stream.with_admin(), "KPIPE_ADMIN_SECRET"),
        (stream.with_admin(topic=site.topic, secret=SECRET), "covers the admin topic"),
        (stream.with_lag_throttle(site.group, above=1, delay=1), "own group"),
    ]:
        with pytest.raises(kpipe.PipelineError, match=advice):
            wrong.to_console().run()


def test_the_entry_module_imports_nothing_heavy():
    code = "import sys, kpipe_admin; print(*{'fastapi', 'pydantic', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
