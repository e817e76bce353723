"""Exactly once, with the test in the place of the engine so that it can choose each race."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import psycopg
import pytest

from kpipe import (
    BatchResult,
    Claim,
    ConfigError,
    Fenced,
    Partition,
    Position,
    Record,
    Reject,
    Unavailable,
)
from kpipe_postgres_sink import PostgresSink, SqlSink

FIRST, SECOND = Partition("orders", 0), Partition("orders", 1)
GROUP = "bill'ing \\ {0} %s"


def batch(*offsets, partition=0):
    return [Record({"id": n}, topic="orders", partition=partition, offset=n) for n in offsets]


def insert(connection, orders):
    connection.cursor().executemany("INSERT INTO orders VALUES (%(id)s)", orders)


class Owner:
    """A consumer that has been assigned both partitions."""

    def __init__(self, sink):
        self.write, self._store = sink, sink.offset_store
        sink.bind(SimpleNamespace(group=GROUP, fans_out=False, siblings=False))
        for at, claim in self.claim().items():
            self.save(claim.position or Position(0, topic_id="old"), at)

    def claim(self):
        self._claims = self._store.claim(GROUP, [FIRST, SECOND])
        return self._claims

    def save(self, position, at=FIRST):
        self._store.save(GROUP, {at: Claim(position, self._claims[at].token)})

    def stored(self, at=FIRST):
        position = self._store.load(GROUP, [at])[at]
        return position.offset, position.settled


@pytest.fixture
def owner(db, entered):
    db.run("CREATE TABLE orders (id int)")

    def create(fn=None):
        make, target = (SqlSink, fn) if fn else (PostgresSink, "orders")
        sink = entered(make(db.dsn, target, exactly_once=True))
        entered(sink.offset_store)
        return Owner(sink)

    return create


def ids(db):
    return db.column("SELECT id FROM orders ORDER BY id")


def test_rows_and_their_offsets_commit_together(db, owner):
    consumer = owner()
    consumer.write(batch(5, 1, 0, 3, 4) + batch(7, partition=1))
    with pytest.raises(Reject):
        consumer.write([*batch(2), Record({"id": "bad"}, topic="orders", offset=6)])
    assert ids(db) == [0, 1, 3, 4, 5, 7]
    assert (consumer.stored(), consumer.stored(SECOND)) == ((2, ((3, 6),)), (0, ((7, 8),)))


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("fn", [None, insert])
def test_batch_that_is_sent_again_is_confirmed_and_not_written_again(db, owner, fn, unique):
    consumer = owner(fn)
    if unique:
        db.run("ALTER TABLE orders ADD UNIQUE (id)")
    consumer.write(batch(0, 2))
    consumer.save(Position(1))
    assert consumer.write(batch(0)) == BatchResult({0})
    result = consumer.write(batch(2, 3))
    assert set(result.succeeded) == {0}
    assert isinstance(result.failed[1], Unavailable)
    consumer.write(batch(3))
    assert ids(db) == [0, 2, 3]


def test_of_two_overlapping_attempts_only_one_commits(db, owner):
    both_written = threading.Barrier(2, timeout=30)

    def insert_together(connection, orders):
        insert(connection, orders)
        both_written.wait()

    consumer = owner(insert_together)
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(consumer.write, [batch(0, 1), batch(0, 1)]))
    assert results in ([None, BatchResult({0, 1})], [BatchResult({0, 1}), None])
    assert ids(db) == [0, 1]


def test_owner_that_stalls_in_a_transaction_neither_blocks_nor_repeats_its_successor(db, owner):
    def insert_and_lose_the_partition(connection, orders):
        insert(connection, orders)
        owner().write(batch(0))

    stalled = owner(insert_and_lose_the_partition)
    with pytest.raises(Fenced) as caught:
        stalled.write(batch(0, 1))
    assert caught.value.partitions == {FIRST}
    with pytest.raises(Fenced):
        stalled.save(Position(2))
    assert (ids(db), stalled.stored()) == ([0], (1, ()))


def test_batch_from_before_a_fresh_claim_is_tried_again_instead_of_waiting_for_one(db, owner):
    consumer = owner(lambda connection, orders: (insert(connection, orders), consumer.claim()))
    with pytest.raises(Unavailable):
        consumer.write(batch(0))
    assert ids(db) == []


def test_save_closes_gaps_and_forgets_no_written_row(owner):
    consumer = owner()
    consumer.write(batch(0, 2, 6))
    consumer.save(Position(0, ((1, 2), (4, 5))))
    assert consumer.stored() == (3, ((4, 5), (6, 7)))
    consumer.save(Position(1))
    assert consumer.stored() == (3, ((4, 5), (6, 7)))


@pytest.mark.parametrize("claims_first", [True, False])
@pytest.mark.parametrize("start", [Position(1, topic_id="old"), Position(2, topic_id="new")])
def test_rewind_or_recreated_topic_replaces_the_position(db, owner, start, claims_first):
    consumer = owner()
    consumer.write(batch(0, 1, 4))
    consumer.save(Position(2, topic_id="old"))
    if claims_first:
        consumer.claim()
    consumer.save(start)
    assert consumer.stored() == (start.offset, ())
    consumer.write(batch(4))
    consumer.save(start)
    assert (ids(db), consumer.stored()) == ([0, 1, 4, 4], (start.offset, ((4, 5),)))


def test_save_that_leaves_out_a_claimed_range_forgets_none_of_its_rows(owner):
    consumer = owner()
    consumer.write(batch(0, 3, 4))
    consumer.claim()
    consumer.save(Position(1, ((3, 5),)))  # kpipe first saves where it starts
    consumer.save(Position(1, ((3, 4),)))
    assert consumer.stored() == (1, ((3, 5),))


def test_starting_position_without_a_range_that_the_log_has_lost_replaces_it(owner):
    consumer = owner()
    consumer.write(batch(0, 3, 4))
    consumer.claim()
    consumer.save(Position(1, ((3, 4),)))
    assert consumer.stored() == (1, ((3, 4),))


def test_constraint_that_is_checked_at_commit_takes_the_offsets_with_it(db, owner):
    consumer = owner()
    db.run("ALTER TABLE orders ADD UNIQUE (id) INITIALLY DEFERRED; INSERT INTO orders VALUES (1)")
    with pytest.raises(Reject, match="duplicate key"):
        consumer.write(batch(0, 1))
    assert (ids(db), consumer.stored()) == ([1], (0, ()))


def swallow_an_error(connection):
    with suppress(psycopg.DataError):
        connection.execute("SELECT 1 / 0")


async def later(*_):
    pass


@pytest.mark.parametrize("exactly_once", [True, False])
@pytest.mark.parametrize(
    ("then", "error", "reason"),
    [
        (lambda connection: {}["absent"], KeyError, "absent"),
        (lambda connection: connection.execute("SELECT 1 / 0"), Reject, "division by zero"),
        (lambda connection: connection.execute("SELEC"), ConfigError, "syntax error"),
        (swallow_an_error, Reject, "aborted the transaction"),
        (lambda connection: connection.commit(), ConfigError, "ends the transaction itself"),
        (lambda connection: connection.execute("ROLLBACK"), ConfigError, "ended the transaction"),
        (lambda connection: connection.close(), Unavailable, "closed"),
        (lambda connection: BatchResult([0]), ConfigError, "commits whole"),
        (later, ConfigError, "plain function"),
    ],
)
def test_function_that_does_not_finish_its_transaction_confirms_nothing(
    db, owner, entered, exactly_once, then, error, reason
):
    def fn(connection, orders):
        insert(connection, orders)
        return then(connection)

    consumer = owner(fn)
    write = consumer.write if exactly_once else entered(SqlSink(db.dsn, fn))
    with pytest.raises(error, match=reason):
        write(batch(0))
    assert (ids(db), consumer.stored()) == ([], (0, ()))


def test_function_may_use_savepoints(db, owner):
    def fn(connection, orders):
        for order in orders:
            with suppress(psycopg.DataError), connection.transaction():
                connection.execute("INSERT INTO orders VALUES (6 / %(id)s)", order)

    consumer = owner(fn)
    consumer.write(batch(0, 1, 2))
    assert (ids(db), consumer.stored()) == ([3, 6], (3, ()))


@pytest.mark.parametrize("fn", [later, lambda orders: None, "INSERT INTO orders"])
def test_function_that_cannot_work_is_refused_when_built(fn):
    with pytest.raises(ConfigError, match="SqlSink"):
        SqlSink("host=127.0.0.1", fn)
