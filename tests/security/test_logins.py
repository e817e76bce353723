"""Each way to log in, on Apache Kafka's own listeners."""

import logging
import threading
import time
import traceback

import pytest
import trustme

import kpipe
from tests.bed.waiting import wait_until
from tests.security.secured import KEY_PASSWORD, PASSWORD, new_token

WAYS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "mutual TLS"]
WRONG = "not-the-password"


def values(secured, topic, at_least=0):
    return [message.value() for message in secured.open.read(topic, at_least)]


@pytest.mark.parametrize("way", WAYS)
def test_one_config_serves_consumer_sink_and_dead_letters(secured, way, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    source, out, dead = (secured.open.topic() for _ in range(3))
    secured.open.produce(source, [1, b"{"])
    config = secured.login(way) | {"debug": "security,conf,broker"}

    kpipe.json(source, config).with_dead_letter_topic(dead).to_kafka(out).run(until_caught_up=True)

    assert (values(secured, out), values(secured, dead)) == ([b"1"], [b"{"])
    assert secured.open.committed(config["group.id"], source) == {0: 2}
    shown = caplog.text + "".join(capfd.readouterr())
    assert "ssl.ca.location" in shown  # the client has logged its settings
    for secret in (PASSWORD, KEY_PASSWORD, "PRIVATE KEY", new_token()[0][:40]):
        assert secret not in shown


def test_each_producer_may_log_in_its_own_way(secured):
    source, out, dead = (secured.open.topic() for _ in range(3))
    secured.open.produce(source, [1, b"{"])
    stream = kpipe.json(source, secured.login("PLAIN"))
    stream = stream.with_dead_letter_topic(dead, config=secured.login("SCRAM-SHA-512"))

    stream.to_kafka(out, config=secured.login("mutual TLS")).run(until_caught_up=True)

    assert (values(secured, out), values(secured, dead)) == ([b"1"], [b"{"])


def stop_of(pipeline):
    stops = (kpipe.PipelineError, kpipe.ConfigError)
    with pytest.raises(stops) as raised, pipeline.start() as handle:
        assert handle.await_shutdown(20), handle.health()
    return "".join(traceback.format_exception(raised.value))


def refused_config(secured, case, tmp_path):
    if case == "unknown client certificate":
        return secured.with_certificate(trustme.CA())
    if case == "untrusted broker":
        trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
        return secured.login("PLAIN") | {"ssl.ca.location": str(tmp_path / "other.pem")}
    if case == "wrong key password":
        return secured.with_certificate() | {"ssl.key.password": WRONG}
    if case == "OAUTHBEARER":
        return secured.with_tokens(lambda _: (WRONG, time.time() + 600))
    return secured.with_password(case, WRONG)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("PLAIN", "Invalid username or password"),
        ("SCRAM-SHA-512", "invalid credentials"),
        ("OAUTHBEARER", "invalid_token"),
        ("unknown client certificate", "certificate"),
        ("untrusted broker", "certificate verify failed"),
        ("wrong key password", "ssl.key.pem"),
    ],
)
def test_a_login_that_never_worked_fails_fast_and_shows_no_secret(
    secured, case, cause, tmp_path, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    config = refused_config(secured, case, tmp_path)

    error = stop_of(kpipe.json("orders", config).to_console())

    assert cause in error
    shown = error + caplog.text + "".join(capfd.readouterr())
    for secret in (WRONG, PASSWORD, KEY_PASSWORD, "PRIVATE KEY"):
        assert secret not in shown


@pytest.mark.parametrize("producer", ["sink", "dead letters"])
def test_a_producer_that_cannot_log_in_stops_the_pipeline_uncommitted(secured, producer, caplog):
    source, target = secured.open.topic(), secured.open.topic()
    secured.open.produce(source, [b"{"])
    config, wrong = secured.login("PLAIN"), {"sasl.password": WRONG}
    if producer == "sink":
        pipeline = kpipe.bytes(source, config).to_kafka(target, config=wrong)
    else:
        pipeline = (
            kpipe.json(source, config).with_dead_letter_topic(target, config=wrong).to_console()
        )

    error = stop_of(pipeline)

    assert "Invalid username or password" in error
    assert WRONG not in error + caplog.text
    assert secured.open.committed(config["group.id"], source).get(0, 0) == 0


class Issuer:
    """Gives short tokens. Once it `falters`, each client's next renewal fails, and only that."""

    def __init__(self):
        self.falters = False
        self.refused = set()  # each client asks on a thread of its own
        self.last_expiry = 0

    def __call__(self, _config):
        if not self.falters:
            token, self.last_expiry = new_token(lifetime=6)
            return token, self.last_expiry
        if threading.get_native_id() in self.refused:
            return new_token()
        self.refused.add(threading.get_native_id())
        raise ConnectionError("the identity provider is down")


def test_a_token_expires_on_an_idle_topic_and_one_renewal_fails(secured, caplog):
    source, out, dead = (secured.open.topic() for _ in range(3))
    issuer = Issuer()
    config = secured.with_tokens(issuer)
    stream = kpipe.json(source, config).with_commit_interval(0.05).with_dead_letter_topic(dead)

    def deliver(total):
        secured.open.produce(source, [1, b"{"])
        group = config["group.id"]
        wait_until(lambda: handle.error or secured.open.committed(group, source) == {0: total}, 60)

    with stream.to_kafka(out).start() as handle:
        deliver(2)
        issuer.falters = True
        wait_until(lambda: len(issuer.refused) == 4)  # consumer, watcher, sink and dead letters
        wait_until(lambda: time.time() > issuer.last_expiry)
        wait_until(lambda: handle.health().problems)
        assert handle.is_healthy()
        deliver(4)

    assert set(values(secured, out, 2)) == {b"1"}
    assert set(values(secured, dead, 2)) == {b"{"}
    assert "the identity provider is down" in caplog.text


def no_token(_config):
    raise PermissionError("this role may not ask for tokens")


@pytest.mark.parametrize(
    ("oauth_cb", "cause"),
    [(no_token, "this role may not ask for tokens"), (lambda _: WRONG, "expiry")],
    ids=["raises", "bare"],
)
def test_a_token_function_that_never_works_stops_the_start_with_its_cause(secured, oauth_cb, cause):
    error = stop_of(kpipe.json("orders", secured.with_tokens(oauth_cb)).to_console())

    assert cause in error
    assert WRONG not in error
