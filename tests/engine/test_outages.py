"""A broker of its own, which refuses passwords, goes silent and goes away."""

import asyncio
import signal
import socket
import threading
import time
import uuid
from contextlib import closing

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

import kpipe
from tests.bed.cluster import Cluster
from tests.bed.jars import KafkaUnavailable
from tests.bed.kafka import KafkaBroker
from tests.bed.waiting import stands_still, wait_until
from tests.engine.probes import Source, logged


class BrokerWithPasswords(KafkaBroker):
    """It has a second listener, which asks for the password again every second."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as reserved:
            super().__init__()
            self.sasl_servers = f"127.0.0.1:{reserved.getsockname()[1]}"
        self._properties["listeners"] += f",SASL_PLAINTEXT://{self.sasl_servers}"
        self._properties["listener.security.protocol.map"] += ",SASL_PLAINTEXT:SASL_PLAINTEXT"
        self._properties |= {
            "sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "connections.max.reauth.ms": 1000,
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
        }


@pytest.fixture(scope="module")
def reused_broker():
    with closing(BrokerWithPasswords()) as broker:
        yield broker


@pytest.fixture
def broker(reused_broker):
    try:
        reused_broker.start()
    except KafkaUnavailable as error:
        pytest.skip(str(error))
    return reused_broker


@pytest.fixture
def topic(broker):
    return Source(Cluster(broker.bootstrap_servers))


@pytest.fixture
def login(broker):
    return {
        "bootstrap.servers": broker.sasl_servers,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": uuid.uuid4().hex,
        "sasl.password": "hunter2",
        "reconnect.backoff.max.ms": 200,
    }


def set_password(topic, login, password):
    user, how = login["sasl.username"], ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    change = UserScramCredentialUpsertion(user, how, password.encode(), b"salt")
    topic.kafka.admin.alter_user_scram_credentials([change])[user].result(30)


def test_credentials_that_never_worked_fail_fast_and_stay_secret(topic, login, start, caplog):
    handle = start(topic.stream(login).to_custom(repr))
    assert handle.await_shutdown(10)
    assert "uthentication" in str(handle.error)
    assert "hunter2" not in str(handle.error) + caplog.text


def test_credentials_that_stop_working_are_an_outage(topic, login, plain_probe, start):
    set_password(topic, login, "hunter2")
    sink = plain_probe()
    handle = start(topic.fill([1]).stream(login).to_custom(sink))
    topic.wait_for_commit()

    set_password(topic, login, "another")
    wait_until(lambda: handle.error or "uthentication" in str(handle.health().problems))
    assert (handle.error, handle.is_healthy()) == (None, True)

    set_password(topic, login, "hunter2")
    topic.fill([2]).wait_for_commit()
    assert set(sink.values()) == {1, 2}


COMMIT_PENDING = """
    async def sink(n):
        say("running")
        while not os.path.exists(os.environ["GO"]):
            await asyncio.sleep(0.01)
        say("done")

    stream.with_drain_timeout(shutdown=float(os.environ["DEADLINE"])).to_custom(sink).run()
"""


@pytest.mark.parametrize("outage", ["freeze", "kill"])
def test_sigterm_with_a_commit_pending_and_no_broker_ends_by_the_deadline_or_a_second_signal(
    broker, topic, program, tmp_path, outage
):
    go = tmp_path / "go"
    topics = topic.fill([1]), Source(topic.kafka).fill([1])
    patient, impatient = services = [
        program(own, COMMIT_PENDING, GO=str(go), DEADLINE=deadline)
        for own, deadline in zip(topics, ["1", "600"], strict=True)
    ]
    for service in services:
        service.wait_for("running")
    getattr(broker, outage)()
    try:
        go.touch()
        for service in services:
            service.wait_for("done")
            service.process.terminate()

        assert patient.process.wait(5) == 0
        assert impatient.process.poll() is None
        impatient.process.terminate()
        assert impatient.process.wait(2) != 0
    finally:
        if outage == "freeze":
            broker.thaw()


def test_missing_broker_is_awaited_in_plain_sight(reused_broker, plain_probe, start, caplog):
    reused_broker.kill()
    servers, sink = reused_broker.bootstrap_servers, plain_probe()
    config = {"bootstrap.servers": servers, "group.id": "waits", "reconnect.backoff.max.ms": 200}
    stream = kpipe.json("awaited", config | {"topic.metadata.refresh.interval.ms": 200})

    async def host():
        async with stream.with_drain_timeout(shutdown=0.5).to_custom(repr) as handle:
            return handle.is_healthy()

    assert asyncio.run(host())
    handle = start(stream.to_custom(sink))
    wait_until(lambda: servers in str(handle.health().problems))
    assert (handle.is_healthy(), handle.health().state) == (True, "waiting")
    assert logged(caplog, servers)

    reused_broker.start()
    Source(Cluster(servers), name="awaited").fill([1])
    sink.wait_for(1)
    wait_until(lambda: handle.health().state == "idle")


def test_process_that_follows_a_lag_outlives_an_outage(broker, topic, program):
    code = """
        import logging

        logging.basicConfig(stream=sys.stdout, level="INFO")
        stream.with_worker_balancer(total=4, minimum=1, maximum=4).to_custom(say).run()
    """
    service = program(topic.fill([1]), code)

    def has_said(words):
        assert service.process.poll() is None
        return any("the lag of group" in line and words in line for line in service.lines())

    topic.wait_for_commit()
    broker.kill()
    wait_until(lambda: has_said("Unavailable"))
    time.sleep(5)  # in which a further question goes unanswered
    broker.start()
    wait_until(lambda: has_said("is well again"), 60)
    topic.fill([2])
    service.wait_for("2")


def test_process_that_wakes_during_an_outage_leaves_its_records_to_the_new_owner(
    broker, topic, program, start, async_probe, tmp_path
):
    topic.fill(range(2000), key="one")
    thawed = tmp_path / "thawed"
    code = """
        import logging

        def sink(n):
            if not os.path.exists(os.environ["THAWED"]):
                time.sleep(0.05)
            say(n)

        logging.basicConfig(stream=sys.stdout)
        stream.on_revoked(lambda _: say("lost")).to_custom(sink).run()
    """
    # Under KIP-848 the client cannot tell by itself that its session has run out.
    frozen = program(topic, code, THAWED=str(thawed), KPIPE_KAFKA_GROUP_PROTOCOL="consumer")
    frozen.wait_for("10")
    frozen.process.send_signal(signal.SIGSTOP)
    start(topic.stream({"group.protocol": "consumer"}).to_custom(async_probe()))
    topic.wait_for_commit()
    before = len(frozen.lines())
    thawed.touch()
    broker.freeze()
    try:
        frozen.process.send_signal(signal.SIGCONT)
        wait_until(lambda: any("cannot reach" in line for line in frozen.lines()[before:]))
    finally:
        broker.thaw()
    frozen.wait_for("lost")
    assert sum(map(str.isdigit, frozen.lines()[before : frozen.lines().index("lost")])) <= 2


def test_consumer_that_is_cut_off_holds_its_records_until_kafka_answers(
    broker, topic, plain_probe, start, monkeypatch
):
    monkeypatch.setattr("kpipe.engine.watcher._LONGEST_SAFE_SILENCE_SECONDS", 1)
    is_back = threading.Event()
    sink = plain_probe(delay=lambda _: 0 if is_back.is_set() else 0.05)
    topic.fill(range(2000), key="one")
    start(topic.stream({"group.protocol": "consumer"}).to_custom(sink))
    sink.wait_for(10)

    broker.freeze()
    try:
        wait_until(lambda: stands_still(sink.started))
        assert len(sink.started) < 1000
    finally:
        is_back.set()
        broker.thaw()
    wait_until(lambda: 1999 in sink.values())
    assert list(dict.fromkeys(sink.values())) == list(range(2000))
