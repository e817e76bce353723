"""No password or token appears in a repr, an error, a log or health."""

import logging
import socket
import traceback

import pytest
from psycopg.conninfo import make_conninfo

import kpipe
from kpipe_confluent_sr import SchemaRegistry
from kpipe_http import HttpSink
from kpipe_postgres_offsets import PostgresOffsetStore
from kpipe_postgres_sink import PostgresSink
from tests.bed.waiting import wait_until

SECRET = "hunter2hunter2"
KAFKA = {"bootstrap.servers": "127.0.0.1:1", "group.id": "billing", "sasl.password": SECRET}
DSN = f"postgresql://app:{SECRET}@127.0.0.1:1/shop"
URL = f"http://app:{SECRET}@127.0.0.1:1"


def test_no_repr_holds_a_secret():
    stream = kpipe.json("orders", KAFKA, registry=URL).with_offset_store("postgres", dsn=DSN)
    stream = stream.with_dead_letter_topic("dlq", config=KAFKA)
    specs = [
        kpipe.sink("kafka", topic="out", config=KAFKA),
        kpipe.sink("http", url=f"{URL}/?key={SECRET}", headers={"Authorization": SECRET}),
        kpipe.batch("postgres", dsn=DSN, table="orders"),
    ]
    pipeline = stream.to_multi(*specs)
    plan, [route] = pipeline.plan, pipeline.plan.routes
    built = [HttpSink(URL), PostgresSink(DSN, "t"), PostgresOffsetStore(DSN), SchemaRegistry(URL)]
    multi = kpipe.multi(KAFKA).json("orders", lambda s: s.to_console())

    for thing in (stream, pipeline, multi, *specs, *built, plan, plan.settings, route):
        assert SECRET not in f"{thing!r} {thing}", type(thing)
    for thing in (route.settings, route.reading, route.policy, route.steps):
        assert SECRET not in repr(thing), type(thing)


def orders():
    return kpipe.json("orders", KAFKA)


MISTAKES = {
    "misspelt setting": lambda: kpipe.json("orders", KAFKA | {"sasl.pasword": SECRET}),
    "Java's setting": lambda: kpipe.json("orders", KAFKA | {"sasl.jaas.config": SECRET}),
    "config as text": lambda: kpipe.json("orders", str(KAFKA)),
    "config for topics": lambda: kpipe.json(KAFKA),
    "sink config as text": lambda: orders().to_kafka("out", config=str(KAFKA)),
    "sink config for topic": lambda: orders().to_kafka(KAFKA),
    "broken DSN": lambda: PostgresSink(f"postgresql://app:{SECRET}@[broken/shop", "orders"),
    "DSN of another driver": lambda: PostgresSink(DSN.replace(":", "+asyncpg:", 1), "orders"),
    "unknown option": lambda: orders().to_batch("postgres", url=DSN, table="orders"),
    "DSN for a store's name": lambda: orders().with_offset_store(DSN),
    "URL for a sink's name": lambda: orders().to_custom(URL),
    "URL of another scheme": lambda: HttpSink(URL.replace("http", "ftp")),
    "header with a newline": lambda: HttpSink(URL, headers={"Authorization": f"{SECRET}\n"}),
    "registry of another scheme": lambda: SchemaRegistry(URL.replace("http", "ftp")),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_refusal_does_not_repeat_a_secret(mistake):
    def build():
        if isinstance(built := MISTAKES[mistake](), kpipe.Stream):
            built.to_console()

    with pytest.raises(kpipe.ConfigError) as raised:
        build()

    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.fixture
def refusing():
    """An address that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"app:{SECRET}@127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize("dependency", ["postgres", "offset store", "http", "registry"])
def test_an_outage_shows_no_secret(kafka, refusing, dependency, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    topic, dsn, url = kafka.topic(), f"postgresql://{refusing}/shop", f"http://{refusing}"
    kafka.produce(topic, [b'\0\0\0\0\1{"id": 1}' if dependency == "registry" else {"id": 1}])
    stream = kpipe.json(topic, kafka.config()).with_drain_timeout(shutdown=1)
    pipeline = {
        "postgres": lambda: stream.to_batch("postgres", dsn=dsn, table="orders", max_age=0),
        "offset store": lambda: stream.with_offset_store("postgres", dsn=dsn).to_console(),
        "http": lambda: stream.to_custom("http", url=f"{url}/?key={SECRET}"),
        "registry": lambda: stream.with_schema_registry(url).to_console(),
    }[dependency]()

    with pipeline.start() as handle:
        health = wait_until(lambda: (now := handle.health()).problems and now)

    assert "refused" in str(health.problems).lower()
    assert SECRET not in f"{health} {handle} {handle.metrics()} {caplog.text} {capfd.readouterr()}"


def test_a_refused_database_login_shows_no_secret(kafka, db, caplog):
    caplog.set_level(logging.DEBUG)
    topic = kafka.topic()
    kafka.produce(topic, [{"id": 1}])
    sink = PostgresSink(make_conninfo(db.dsn, password=SECRET), "orders")

    with pytest.raises(kpipe.PipelineError, match="password authentication failed") as raised:
        kpipe.json(topic, kafka.config()).to_batch(sink).run(until_caught_up=True)

    assert SECRET not in "".join(traceback.format_exception(raised.value)) + caplog.text
