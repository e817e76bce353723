"""What PostgresSink makes of one batch."""

import enum
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kpipe import TOMBSTONE, ConfigError, Record, Reject, Unavailable
from kpipe_postgres_sink import PostgresSink
from tests.bed.postgres import Database

both_ways = pytest.mark.parametrize("key", [None, "id"], ids=["copy", "upsert"])


class Status(enum.Enum):
    PAID = "paid"


@dataclass
class Address:
    city: str


def batch(*values):
    return [value if isinstance(value, Record) else Record(value) for value in values]


def delete(key):
    return Record(TOMBSTONE, key=key)


@pytest.fixture
def sink(db, entered):
    def create(columns, **options):
        db.run(f"CREATE TABLE orders ({columns})")
        return entered(PostgresSink(db.dsn, "orders", **options))

    return create


NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
AWKWARD = "tab\t newline\n return\r backslash\\ \\N \\. 'quotes\" {a,b} %s $1 é 🙂"
SAME = object()
VALUES = [
    ("text", AWKWARD, SAME),
    ("text", "", SAME),
    ("text", None, SAME),
    ("text", Status.PAID, "paid"),
    ("text", {"a": [1]}, '{"a":[1]}'),
    ("bigint", 2**62, SAME),
    ("bigint", "12", 12),
    ("numeric", Decimal("12345678901234567.89"), SAME),
    ("numeric", 2**70, SAME),
    ("float8", 0.1, SAME),
    ("float8", 5e-324, SAME),
    ("float8", 1e300, SAME),
    ("float8", float("-inf"), SAME),
    ("boolean", False, SAME),
    ("bytea", b"\0\xff\\", SAME),
    ("uuid", uuid.UUID(int=7), SAME),
    ("timestamptz", NOON, SAME),
    ("timestamptz", "2026-03-01T13:00:00+01:00", NOON),
    ("date", date(2026, 3, 1), SAME),
    ("interval", timedelta(hours=30), SAME),
    ("jsonb", {"a": [1, {"b": None}], "c": AWKWARD, "big": 2**70}, SAME),
    ("jsonb", [1, "two"], SAME),
    ("jsonb", "text", SAME),
    ("jsonb", True, SAME),
    ("jsonb", {"price": Decimal("1.5"), "at": NOON}, {"price": 1.5, "at": NOON.isoformat()}),
    ("jsonb", [Address(city="Oslo")], [{"city": "Oslo"}]),
    ("text[]", [AWKWARD, None, "NULL", ""], SAME),
    ("text[]", [], SAME),
    ("float8[]", [1, 2.5], SAME),
    ("int[]", [[1, 2], [3, 4]], SAME),
    ("bytea[]", [b"\0\\"], SAME),
    ("jsonb[]", [{"a": AWKWARD}, [1], "text"], SAME),
]


@both_ways
def test_values_arrive_as_they_were(db, sink, key):
    columns = ", ".join(f"c{n} {kind}" for n, (kind, _, _) in enumerate(VALUES))
    row = {f"c{n}": value for n, (_, value, _) in enumerate(VALUES)}
    sink(f"id int PRIMARY KEY, {columns}", key=key)(batch({"id": 1, **row}))
    expected = [value if read is SAME else read for _, value, read in VALUES]
    assert db.run("SELECT * FROM orders") == [(1, *expected)]


@both_ways
def test_a_column_may_mix_nulls_types_and_text_that_needs_escapes(db, sink, key):
    rows = [(1, None, None, None), (2, 0.5, float("inf"), AWKWARD), (3, 2, 1.5, "")]
    write = sink("id int PRIMARY KEY, a float8, b float8, c text", key=key)
    write(batch(*(dict(zip(("id", "a", "b", "c"), row, strict=True)) for row in rows)))
    assert db.run("SELECT * FROM orders ORDER BY id") == rows


@both_ways
def test_models_are_rows(db, sink, key):
    @dataclass(slots=True)
    class Plain:
        id: int
        address: Address

    class Checked(pydantic.BaseModel):
        id: int
        address: Address

    class Named(NamedTuple):
        id: int
        address: Address

    @attrs.define
    class Defined:
        id: int
        address: Address

    class Packed(msgspec.Struct):
        id: int
        address: Address

    kinds = [Plain, Checked, Named, Defined, Packed]
    models = [kind(id=n, address=Address(city="Oslo")) for n, kind in enumerate(kinds)]
    sink("id int PRIMARY KEY, address jsonb", key=key)(batch(*models))
    assert db.run("SELECT * FROM orders ORDER BY id") == [(n, {"city": "Oslo"}) for n in range(5)]


@both_ways
def test_absent_field_takes_the_default_and_none_is_null(db, sink, key):
    write = sink("id int PRIMARY KEY, status text DEFAULT 'new', note text", key=key)
    write(batch({"id": 1}, {"id": 2, "status": None}, {"note": "n", "id": 3}))
    write(batch({"id": 4, "note": "n"}, {"id": 5}))
    assert db.run("SELECT * FROM orders ORDER BY id") == [
        (1, "new", None),
        (2, None, None),
        (3, "new", "n"),
        (4, "new", "n"),
        (5, "new", None),
    ]


@both_ways
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"total": "much"}, "invalid input syntax"),
        ({"total": True}, "invalid input syntax"),
        ({"total": -1}, "check constraint"),
        ({"total": 2**40}, "out of range"),
        ({"code": "long"}, "too long"),
        ({"code": "a\0"}, "NUL"),
        ({"code": "\ud800"}, "surrogate"),
        ({"code": object()}, "object cannot be written"),
        ({"extra": {"n": float("nan")}}, "not a JSON number"),
        ({"words": "'open"}, "tsvector"),
        ({"colour": "red"}, "no writable column for 'colour'"),
        ({"twice": 2}, "no writable column for 'twice'"),
        ({"id": None}, "not-null|lacks the key field 'id'"),
    ],
)
def test_bad_row_is_rejected_and_its_batch_leaves_nothing(db, sink, key, bad, reason):
    write = sink(
        "id int PRIMARY KEY, total int CHECK (total >= 0), code varchar(3), extra jsonb, "
        "words tsvector, twice int GENERATED ALWAYS AS (total * 2) STORED",
        key=key,
    )
    with pytest.raises(Reject, match=reason):
        write(batch({"id": 1}, {"id": 2, **bad}))
    write(batch({"id": 3}))
    assert db.column("SELECT id FROM orders") == [3]


@pytest.mark.parametrize("value", [None, [1], "text", {}])
def test_value_that_is_no_row_is_rejected(sink, value):
    with pytest.raises(Reject, match=r"dict or a model|no field"):
        sink("id int")(batch({"id": 1}, value))


@both_ways
def test_unknown_fields_can_be_ignored_but_not_a_whole_value(db, sink, key):
    write = sink("id int UNIQUE", key=key, ignore_unknown_fields=True)
    write(batch({"id": 1, "colour": "red"}, {"id": 2, "size": 3}))
    with pytest.raises(Reject):
        write(batch({"colour": "red"}))
    assert db.column("SELECT id FROM orders ORDER BY id") == [1, 2]


@both_ways
def test_table_may_change_under_a_running_sink(db, sink, key):
    write = sink("id int PRIMARY KEY, old text", key=key)
    write(batch({"id": 1, "old": "a"}))
    db.run("ALTER TABLE orders ADD new text")
    write(batch({"id": 2}, {"id": 3, "new": "b"}))
    db.run("ALTER TABLE orders DROP old")
    with pytest.raises(Reject, match="no writable column for 'old'"):
        write(batch({"id": 4, "old": "c"}))
    assert db.run("SELECT * FROM orders ORDER BY id") == [(1, None), (2, None), (3, "b")]


@pytest.mark.parametrize("key", [None, 'K"ey %s'])
def test_names_are_quoted(db, entered, key):
    db.run('CREATE TABLE "a.b; --" ("K""ey %s" int PRIMARY KEY, "select" text)')
    [schema] = db.column("SELECT current_schema()")
    write = entered(PostgresSink(db.dsn, (schema, "a.b; --"), key=key))
    write(batch({'K"ey %s': 1, "select": "'); --"}))
    assert db.run('SELECT * FROM "a.b; --"') == [(1, "'); --")]


CHANGE = st.one_of(
    st.fixed_dictionaries(
        {"id": st.integers(0, 3)}, optional={"a": st.integers(0, 9), "b": st.none() | st.just(1)}
    ),
    st.integers(0, 3),
)


def test_batch_does_what_its_upserts_and_deletes_would_do_one_by_one(db, sink):
    write = sink("id int PRIMARY KEY, a int DEFAULT 7, b int", key="id")

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(st.lists(CHANGE, min_size=1, max_size=20))
    def check(changes):
        table = {}
        for change in changes:
            if isinstance(change, int):
                table.pop(change, None)
            else:
                table[change["id"]] = table.get(change["id"], {"a": 7, "b": None}) | change
        everything = [0, 1, 2, 3, *changes]
        write(batch(*(delete(b"%d" % c) if isinstance(c, int) else c for c in everything)))
        expected = [(n, row["a"], row["b"]) for n, row in sorted(table.items())]
        assert db.run("SELECT * FROM orders ORDER BY id") == expected

    check()


def test_batch_may_need_more_parameters_than_one_statement_has(db, sink):
    names = [f"c{n}" for n in range(99)]
    write = sink(f"id int PRIMARY KEY, {' int, '.join(names)} int", key="id")
    write(batch(*({"id": n} | dict.fromkeys(names, n) for n in range(1100))))
    write(batch(*(delete(n) for n in range(1099))))
    assert db.run("SELECT id, c98 FROM orders") == [(1099, 1099)]


def test_tombstone_deletes_by_a_key_of_several_columns(db, sink):
    write = sink("shop text, id int, PRIMARY KEY (shop, id)", key=["shop", "id"])
    write(batch(*({"shop": shop, "id": n} for shop in "ab" for n in (1, 2))))
    write(batch(delete({"shop": "a", "id": 1}), delete({"id": 2, "shop": "b"})))
    for key, reason in [(b"a", "key_format"), ({"shop": "a"}, "lacks the key field 'id'")]:
        with pytest.raises(Reject, match=reason):
            write(batch(delete(key)))
    assert db.run("SELECT * FROM orders ORDER BY shop") == [("a", 2), ("b", 1)]


def test_binary_key_deletes_only_from_a_binary_column(db, sink, entered):
    write = sink("id bytea PRIMARY KEY, name text UNIQUE", key="id")
    write(batch({"id": b"\xff"}, {"id": b"\xfe"}, delete(b"\xff")))
    assert db.column("SELECT id FROM orders") == [b"\xfe"]
    for key, reason in [(b"\xfe", "not UTF-8"), (None, "lacks the key")]:
        with pytest.raises(Reject, match=reason):
            entered(PostgresSink(db.dsn, "orders", key="name"))(batch(delete(key)))


def test_view_and_row_security_work_though_copy_refuses_them(db, role, entered):
    name, dsn = role
    db.run(f"""
        CREATE TABLE orders (id int);
        CREATE VIEW shown AS SELECT * FROM orders;
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE POLICY small ON orders WITH CHECK (id < 10);
        GRANT INSERT ON orders TO {name}
    """)
    entered(PostgresSink(db.dsn, "shown"))(batch({"id": 1}))
    limited = entered(PostgresSink(dsn, "orders"))
    limited(batch({"id": 2}))
    with pytest.raises(Reject, match="row-level security"):
        limited(batch({"id": 10}))
    assert db.column("SELECT id FROM orders ORDER BY id") == [1, 2]


@pytest.mark.parametrize(
    ("table", "key", "reason"),
    [
        ("Orders", None, 'no table "Orders"'),
        ("absent.orders", None, "no table"),
        ("orders", "ID", "key= names 'ID'"),
        ("orders", "id", "no unique index"),
    ],
)
def test_table_that_cannot_work_is_a_configuration_fault(db, entered, table, key, reason):
    db.run("CREATE TABLE orders (id int)")
    with pytest.raises(ConfigError, match=reason):
        entered(PostgresSink(db.dsn, table, key=key))(batch({"id": 1}))


def test_privilege_that_never_worked_is_a_fault_and_a_revoked_one_an_outage(db, role, entered):
    name, dsn = role
    db.run("CREATE TABLE orders (id int)")
    write = entered(PostgresSink(dsn, "orders"))
    with pytest.raises(ConfigError, match="permission denied"):
        write(batch({"id": 1}))
    db.run(f"GRANT INSERT ON orders TO {name}")
    write(batch({"id": 1}))
    db.run(f"REVOKE INSERT ON orders FROM {name}")
    with pytest.raises(Unavailable, match="permission denied"):
        write(batch({"id": 1}))


def test_lost_connection_is_an_outage_that_ends_by_itself(own_postgres, entered):
    db = Database(own_postgres.dsn)
    db.run("CREATE TABLE orders (id int)")
    write = entered(PostgresSink(db.dsn, "orders"))
    write(batch({"id": 1}))
    own_postgres.restart()
    with pytest.raises(Unavailable):
        write(batch({"id": 2}))
    write(batch({"id": 2}))
    assert db.column("SELECT id FROM orders ORDER BY id") == [1, 2]


@pytest.mark.parametrize(
    "options", [{"table": "a.b.c"}, {"table": ""}, {"key": [1]}, {"key": 1}, {"connections": 0}]
)
def test_bad_option_is_refused_when_built(options):
    with pytest.raises(ConfigError):
        PostgresSink(**{"dsn": "host=127.0.0.1", "table": "orders", **options})


@both_ways
def test_a_secrets_mask_is_not_stored(sink, key):
    class Login(pydantic.BaseModel):
        id: int
        password: pydantic.SecretStr

    write = sink("id int PRIMARY KEY, password text", key=key)
    with pytest.raises(Reject, match="password` is a secret"):
        write(batch(Login(id=1, password="hunter2")))
