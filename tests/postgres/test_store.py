import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.conninfo import make_conninfo

from kpipe import Claim, ConfigError, Fenced, Partition, Position, Unavailable
from kpipe.testing import OffsetStoreContract
from kpipe_postgres_offsets import PostgresOffsetStore
from kpipe_postgres_sink import PostgresSink
from tests.bed.postgres import Database

ORDERS = Partition("orders", 0)


def put(store, position, group="billing"):
    token = store.claim(group, [ORDERS])[ORDERS].token
    store.save(group, {ORDERS: Claim(position, token)})
    return token


class TestPostgresOffsetStore(OffsetStoreContract):
    @pytest.fixture
    def new_store(self, db):
        return lambda: PostgresOffsetStore(db.dsn)


class TestExactlyOnceStore(OffsetStoreContract):
    @pytest.fixture
    def new_store(self, db):
        return lambda: PostgresSink(db.dsn, "orders", exactly_once=True).offset_store


def test_consumers_that_start_together_create_the_table_once_and_one_claim_holds(db, entered):
    stores = [entered(PostgresOffsetStore(db.dsn)) for _ in range(8)]
    partitions = [Partition("orders", n) for n in range(20)]

    def claim(number):
        return stores[number].claim("billing", partitions[:: (-1) ** number])

    with ThreadPoolExecutor(8) as threads:
        claims = list(threads.map(claim, range(8)))
    assert len({each[ORDERS].token for each in claims}) == 8


def test_load_needs_no_table_and_creates_none(db, entered):
    assert entered(PostgresOffsetStore(db.dsn)).load("billing", [ORDERS]) == {}
    assert db.column("SELECT to_regclass('kpipe_offsets')") == [None]


def test_existing_table_needs_no_right_to_create(db, role, entered):
    name, dsn = role
    store = entered(PostgresOffsetStore(dsn))
    with pytest.raises(ConfigError, match="permission denied"):
        store.claim("billing", [ORDERS])
    put(entered(PostgresOffsetStore(db.dsn)), Position(1))
    db.run(f"GRANT SELECT, INSERT, UPDATE ON kpipe_offsets TO {name}")
    put(store, Position(2))
    assert store.load("billing", [ORDERS]) == {ORDERS: Position(2)}


def test_names_stay_text(db, entered):
    odd = 'it\'s "{a}" 100%s $1 \\ é'
    store = entered(PostgresOffsetStore(db.dsn, odd))
    put(store, Position(3, topic_id=odd), group=odd)
    assert store.load(odd, [ORDERS]) == {ORDERS: Position(3, topic_id=odd)}


def test_newer_format_is_refused_and_its_owner_is_not_fenced(db, entered):
    store = entered(PostgresOffsetStore(db.dsn))
    token = put(store, Position(5))
    db.run("UPDATE kpipe_offsets SET format = 2")
    for call in (store.load, store.claim):
        with pytest.raises(ConfigError, match=r"orders\[0\] in format 2"):
            call("billing", [ORDERS])
    assert db.column("SELECT token FROM kpipe_offsets") == [token]


def test_deleting_a_row_does_not_revive_an_old_claim(db, entered):
    store = entered(PostgresOffsetStore(db.dsn))
    old = put(store, Position(5))
    db.run("DELETE FROM kpipe_offsets")
    store.claim("billing", [ORDERS])
    with pytest.raises(Fenced):
        store.save("billing", {ORDERS: Claim(Position(6), old)})


def test_crash_is_an_outage_that_keeps_the_position_and_the_claim(own_postgres, entered):
    # Left at off, the save would still be in the server's memory when it is killed.
    lax = make_conninfo(own_postgres.dsn, options="-c synchronous_commit=off")
    store = entered(PostgresOffsetStore(lax))
    token = put(store, Position(5, ((7, 9),)))
    own_postgres.kill()
    for _ in ("on the open connection", "on a new one"):
        with pytest.raises(Unavailable):
            store.save("billing", {ORDERS: Claim(Position(9), token)})
    with PostgresOffsetStore(own_postgres.dsn) as late, pytest.raises(Unavailable):
        late.claim("billing", [ORDERS])
    own_postgres.start()
    assert store.load("billing", [ORDERS]) == {ORDERS: Position(5, ((7, 9),))}
    store.save("billing", {ORDERS: Claim(Position(9), token)})
    assert Database(own_postgres.dsn).column("SELECT next_offset FROM kpipe_offsets") == [9]


@pytest.mark.parametrize("wrong", [{"password": "wrong-secret"}, {"dbname": "absent"}])
def test_login_that_never_worked_is_a_configuration_fault(db, wrong):
    store = PostgresOffsetStore(make_conninfo(db.dsn, **wrong))
    with pytest.raises(ConfigError, match=r"authentication failed|does not exist") as caught:
        store.load("billing", [ORDERS])
    assert "wrong-secret" not in "".join(traceback.format_exception(caught.value)) + repr(store)


def test_login_that_stops_working_is_an_outage(db, role, entered):
    name, dsn = role
    with PostgresOffsetStore(dsn) as store:
        store.load("billing", [ORDERS])
    db.run(f"ALTER ROLE {name} PASSWORD 'second'")
    with pytest.raises(Unavailable, match="authentication failed"):
        store.load("billing", [ORDERS])
    db.run(f"ALTER ROLE {name} PASSWORD 'first'")
    assert entered(store).load("billing", [ORDERS]) == {}


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:open%sesame@127.0.0.1/shop",
        "postgresql://app:open@sesame@127.0.0.1/shop",
        "postgresql://app:open/sesame@127.0.0.1/shop",
        "postgresql://app:12/sesame@127.0.0.1/shop",
        "postgresql+psycopg://app:sesame@127.0.0.1/shop",
        "host=127.0.0.1 password=open sesame",
        None,
    ],
)
def test_unreadable_dsn_is_refused_without_being_shown(dsn):
    with pytest.raises(ConfigError, match="DSN cannot be read") as caught:
        PostgresOffsetStore(dsn)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))


def test_installing_the_plugins_imports_no_driver():
    code = (
        "import sys, kpipe_postgres_offsets, kpipe_postgres_sink; print('psycopg' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
