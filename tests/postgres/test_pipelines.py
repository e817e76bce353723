"""Whole pipelines, from Apache Kafka to PostgreSQL."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kpipe
from kpipe_postgres_offsets import PostgresOffsetStore
from kpipe_postgres_sink import PostgresSink, SqlSink
from tests.bed.postgres import Database
from tests.bed.waiting import wait_until

both_promises = pytest.mark.parametrize("exactly_once", [False, True])


def produce(kafka, topic, ids):
    kafka.produce(topic, [{"id": n} for n in ids], key=lambda order: str(order["id"] % 50))


def ids(db):
    return db.column("SELECT id FROM orders ORDER BY id")


def stored(db, config, topic, partitions=1):
    with PostgresOffsetStore(db.dsn) as store:
        asked = [kpipe.Partition(topic, n) for n in range(partitions)]
        return {at.partition: p.offset for at, p in store.load(config["group.id"], asked).items()}


@both_promises
def test_refused_row_is_dead_lettered_alone(kafka, db, exactly_once):
    topic, dead, config = kafka.topic(3), kafka.topic(), kafka.config()
    db.run("CREATE TABLE orders (id int CHECK (id NOT IN (7, 301)))")
    produce(kafka, topic, range(600))
    pipeline = (
        kpipe.json(topic, config)
        .filter(lambda order: order["id"] % 10)
        .with_dead_letter_topic(dead)
        .to_batch("postgres", dsn=db.dsn, table="orders", exactly_once=exactly_once, size=100)
    )
    pipeline.run(until_caught_up=True)
    pipeline.run(until_caught_up=True)
    assert ids(db) == [n for n in range(600) if n % 10 and n not in (7, 301)]
    assert sorted(json.loads(letter.value())["id"] for letter in kafka.read(dead)) == [7, 301]
    assert kafka.committed(config["group.id"], topic) == kafka.end_offsets(topic)
    if exactly_once:
        assert stored(db, config, topic, 3) == kafka.end_offsets(topic)


@both_promises
def test_table_follows_a_topic_of_upserts_and_tombstones(kafka, db, exactly_once):
    topic = kafka.topic(2)
    db.run("CREATE TABLE orders (id int PRIMARY KEY, version int)")
    changes = [{"id": n, "version": version} for version in range(20) for n in range(4)]
    kafka.produce(topic, changes, key=lambda order: str(order["id"]))
    for key in "12":
        kafka.produce(topic, [None], key=key)
    kafka.produce(topic, [{"id": 2, "version": 0}], key="2")
    sink = PostgresSink(db.dsn, "orders", key="id", exactly_once=exactly_once)
    kpipe.json(topic, kafka.config()).to_batch(sink, size=7).run(until_caught_up=True)
    assert db.run("SELECT * FROM orders ORDER BY id") == [(0, 19), (2, 0), (3, 19)]


def test_async_step_may_feed_the_users_own_sql(kafka, db):
    topic = kafka.topic(2)
    db.run("CREATE TABLE totals AS SELECT 0 AS total")
    produce(kafka, topic, range(200))

    async def amount(order):
        return order["id"]

    def add(connection, records):
        total = sum(record.value for record in records)
        connection.execute("UPDATE totals SET total = total + %s", [total])

    sink = SqlSink(db.dsn, add, record=True, exactly_once=True)
    kpipe.json(topic, kafka.config()).pipe(amount).to_batch(sink, size=9).run(until_caught_up=True)
    assert db.column("SELECT total FROM totals") == [sum(range(200))]


def test_missing_table_stops_the_pipeline_with_nothing_dead_lettered(kafka, db):
    topic, dead = kafka.topic(), kafka.topic()
    produce(kafka, topic, range(5))
    stream = kpipe.json(topic, kafka.config()).with_dead_letter_topic(dead)
    with pytest.raises(kpipe.PipelineError, match='no table "orders"'):
        stream.to_batch(PostgresSink(db.dsn, "orders")).run(until_caught_up=True)
    assert kafka.read(dead) == []


def test_every_row_is_there_once_after_the_database_crashes_under_load(kafka, own_postgres):
    topic, db = kafka.topic(4), Database(own_postgres.dsn)
    db.run("CREATE TABLE orders (id int)")
    sink = PostgresSink(db.dsn, "orders", exactly_once=True)
    with kpipe.json(topic, kafka.config()).to_batch(sink, size=10, max_age=0.01).start():
        for start in range(0, 6000, 2000):
            produce(kafka, topic, range(start, start + 2000))
            wait_until(lambda start=start: len(ids(db)) > start)
            own_postgres.kill()
            own_postgres.start()
        wait_until(lambda: len(set(ids(db))) == 6000)
    assert ids(db) == list(range(6000))


def test_partition_waits_for_a_store_that_is_down_at_assignment(kafka, own_postgres):
    topic, config, seen = kafka.topic(), kafka.config(), []
    with PostgresOffsetStore(own_postgres.dsn) as store:
        at = kpipe.Partition(topic, 0)
        token = store.claim(config["group.id"], [at])[at].token
        store.save(config["group.id"], {at: kpipe.Claim(kpipe.Position(6, ((7, 9),)), token)})
    produce(kafka, topic, range(10))
    own_postgres.stop()
    stream = kpipe.json(topic, config).with_offset_store("postgres", dsn=own_postgres.dsn)
    with stream.to_custom(lambda order: seen.append(order["id"])).start() as handle:
        wait_until(lambda: "PostgreSQL" in str(handle.health()))
        assert handle.is_healthy()
        assert seen == []
        own_postgres.start()
        wait_until(lambda: stored(own_postgres, config, topic) == {0: 10})
    assert sorted(seen) == [6, 9]


def test_frozen_consumer_that_wakes_without_its_partition_writes_no_row_twice(kafka, db):
    topic = kafka.topic()
    config = kafka.config(**{"session.timeout.ms": 2000, "heartbeat.interval.ms": 200})
    db.run("CREATE TABLE orders (id int, writer text DEFAULT 'successor')")
    produce(kafka, topic, range(100))
    program = [sys.executable, Path(__file__).with_name("frozen_consumer.py")]
    with subprocess.Popen([*program, json.dumps([topic, config, db.dsn])]) as frozen:
        try:
            assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
            sink = PostgresSink(db.dsn, "orders", exactly_once=True)
            with kpipe.json(topic, config).to_batch(sink, max_age=0.01).start():
                wait_until(lambda: stored(db, config, topic) == {0: 100})
            frozen.send_signal(signal.SIGCONT)
            produce(kafka, topic, [100])
            wait_until(lambda: stored(db, config, topic) == {0: 101})
            frozen.terminate()
            assert frozen.wait(30) == 0
        finally:
            frozen.kill()
    expected = [(n, "successor") for n in range(100)] + [(100, "frozen")]
    assert db.run("SELECT * FROM orders ORDER BY id") == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda stream, sink: stream.flat_map(list).to_batch(sink), "flat_map"),
        (lambda stream, sink: stream.to_multi(kpipe.batch(sink), print), "to_multi"),
        (lambda stream, sink: stream.with_offset_store("memory").to_batch(sink), "store"),
        (lambda stream, sink: stream.forward_tombstones().to_batch(sink), "tombstone"),
        (lambda stream, sink: stream.to_custom(sink), "to_batch"),
    ],
)
def test_pipeline_that_cannot_keep_the_promise_is_refused_when_built(build, reason):
    stream = kpipe.json("orders", {"bootstrap.servers": "127.0.0.1:9092", "group.id": "billing"})
    with pytest.raises(kpipe.ConfigError, match=reason):
        build(stream, PostgresSink("host=127.0.0.1", "orders", exactly_once=True))
