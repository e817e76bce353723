"""The offset store: one row for each group and partition, fenced by its token."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import orjson
from psycopg import RawCursor

from kpipe import Claim, ConfigError, Fenced, Partition, Position
from kpipe_postgres_offsets import DEFAULT_TABLE
from kpipe_postgres_offsets.database import Connection, Database, TableName, quoted_table

FORMAT = 1

_CREATE = """
    SELECT pg_advisory_xact_lock(hashtext('kpipe creates its offset table'));
    CREATE TABLE IF NOT EXISTS {table} (
        group_id text,
        topic text,
        partition integer,
        format smallint NOT NULL,
        token bigint NOT NULL,
        next_offset bigint,
        settled int8multirange NOT NULL DEFAULT int8multirange(),
        leader_epoch integer,
        topic_id text,
        PRIMARY KEY (group_id, topic, partition)
    ) WITH (fillfactor = 20);
    ALTER TABLE {table} ALTER settled SET STORAGE EXTERNAL
"""

_GIVEN = """json_to_recordset({given}) AS given (
    topic text, partition integer, token bigint, next_offset bigint, settled int8multirange,
    leader_epoch integer, topic_id text, merge boolean
)"""

_COLUMNS = "topic, partition, format, stored.token, stored.next_offset, stored.settled, \
stored.leader_epoch, stored.topic_id"

_READ = f"""
    SELECT {_COLUMNS} FROM {{table}} AS stored JOIN {_GIVEN} USING (topic, partition)
    WHERE group_id = {{group}}
"""

# Tokens start from the transaction's number, so that deleting a row cannot revive an old claim.
_CLAIM = f"""
    INSERT INTO {{table}} AS stored (group_id, topic, partition, format, token)
    SELECT {{group}}, topic, partition, {FORMAT}, txid_current() FROM {_GIVEN}
    ORDER BY topic, partition
    ON CONFLICT (group_id, topic, partition) DO UPDATE
    SET token = greatest(stored.token + 1, excluded.token) WHERE stored.format <= {FORMAT}
    RETURNING {_COLUMNS}
"""


def fenced_update(changes: str, condition: str = "true") -> str:
    """SQL that makes `changed` the rows whose token holds. Like a claim, it locks them in order."""
    return f"""
        WITH held AS (
            SELECT given.* FROM {{table}} AS stored JOIN {_GIVEN} USING (topic, partition)
            WHERE group_id = {{group}} AND stored.token = given.token AND {condition}
            ORDER BY topic, partition FOR UPDATE OF stored
        ), changed AS (
            UPDATE {{table}} AS stored SET {changes} FROM held AS given
            WHERE (group_id, stored.topic, stored.partition)
                = ({{group}}, given.topic, given.partition)
            RETURNING stored.topic, stored.partition
        )
    """


_SAVE = (
    fenced_update("""
        next_offset = given.next_offset,
        leader_epoch = given.leader_epoch,
        topic_id = coalesce(given.topic_id, CASE WHEN merge THEN stored.topic_id END),
        settled = CASE WHEN merge
            THEN stored.settled + given.settled - int8multirange(int8range(0, given.next_offset))
            ELSE given.settled END
    """)
    + "SELECT topic, partition FROM changed"
)


class PostgresOffsetStore:
    """Keeps positions in `table`, which the first claim creates. Needs PostgreSQL 14 or newer.

    It connects on first use, and again after an outage. The database itself refuses a save under
    a void claim.
    """

    def __init__(self, dsn: str, table: TableName = DEFAULT_TABLE) -> None:
        self._table = quoted_table(table)
        self._database = Database(dsn, connections=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._table})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        with self._database.connection() as connection:
            stored = self._read(connection, group, partitions) if self._exists(connection) else {}
        return {at: claim.position for at, claim in stored.items() if claim.position is not None}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        with self._database.connection() as connection:
            # Even with IF NOT EXISTS, CREATE needs a privilege that a service may rightly lack.
            if not self._exists(connection):
                self._create(connection)
            asked = [at._asdict() for at in set(partitions)]
            claims = self._claims(self._run(connection, _CLAIM, group, asked))
            if passed_over := set(partitions) - claims.keys():
                self._read(connection, group, passed_over)  # raises for their newer format
        return claims

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        self._save(group, claims, merging=())

    def _save(
        self, group: str, claims: Mapping[Partition, Claim], merging: Collection[Partition]
    ) -> None:
        given = [
            {**at._asdict(), "token": claim.token, "merge": at in merging, **_row(claim.position)}
            for at, claim in claims.items()
        ]
        with self._database.connection() as connection:
            saved = {Partition(*row) for row in self._run(connection, _SAVE, group, given)}
        if void := claims.keys() - saved:
            raise fenced(group, void)

    def _read(
        self, connection: Connection, group: str, partitions: Collection[Partition]
    ) -> dict[Partition, Claim]:
        asked = [at._asdict() for at in partitions]
        return self._claims(self._run(connection, _READ, group, asked))

    def _run(
        self, connection: Connection, template: str, group: str, given: list[dict[str, Any]]
    ) -> list[tuple[Any, ...]]:
        statement = template.format(table=self._table, group="$1::text", given="$2")
        values = group, orjson.dumps(given).decode()
        return RawCursor(connection).execute(statement.encode(), values).fetchall()

    def _exists(self, connection: Connection) -> bool:
        found = connection.execute("SELECT to_regclass(%s)", [self._table])
        return found.fetchone() != (None,)

    def _create(self, connection: Connection) -> None:
        if (version := connection.info.server_version // 10_000) < 14:
            raise ConfigError(f"kpipe's offsets need PostgreSQL 14 or newer, not {version}.")
        connection.execute(_CREATE.format(table=self._table).encode())

    def _claims(self, rows: Iterable[tuple[Any, ...]]) -> dict[Partition, Claim]:
        claims = {}
        for topic, partition, version, token, offset, settled, epoch, topic_id in rows:
            at, position = Partition(topic, partition), None
            if version > FORMAT:
                raise ConfigError(
                    f"{self._table} holds {at} in format {version}, and this version of kpipe "
                    f"knows formats up to {FORMAT}. Run the newer version that wrote it."
                )
            if offset is not None:
                ranges = ((each.lower, each.upper) for each in settled)
                position = Position(offset, (), epoch, topic_id).including(ranges)
            claims[at] = Claim(position, token)
        return claims


def _row(position: Position | None) -> dict[str, Any]:
    if position is None:
        return {"settled": multirange(())}
    return {
        "next_offset": position.offset,
        "settled": multirange(position.settled),
        "leader_epoch": position.leader_epoch,
        "topic_id": position.topic_id,
    }


def multirange(ranges: Iterable[tuple[int, int]]) -> str:
    return "{" + ",".join([f"[{start},{end})" for start, end in ranges]) + "}"


def fenced(group: str, partitions: Collection[Partition]) -> Fenced:
    names = ", ".join(map(str, sorted(partitions)))
    return Fenced(f"Another consumer of group {group!r} has claimed {names} since.", partitions)
