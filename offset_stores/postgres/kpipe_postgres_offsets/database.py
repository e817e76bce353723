"""Connections to one database, for the store and for the sinks that build on it."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from kpipe import ConfigError, Unavailable
from kpipe_postgres_offsets.faults import translate

Connection = psycopg.Connection[tuple[Any, ...]]
TableName = str | tuple[str, str]

# A server that has vanished is noticed in half a minute, not in the kernel's two hours.
_DEFAULTS = {
    "fallback_application_name": "kpipe",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}

# With `off`, a crash of the server forgets commits that kpipe has already acted on.
_COMMIT_DURABLY = """
    SELECT set_config('synchronous_commit', 'local', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""


class _Lent(Connection):
    """Rows that a borrower committed early would be there without their offsets."""

    def commit(self) -> NoReturn:
        raise ConfigError(
            "kpipe ends the transaction itself. Return to commit it, raise to roll it back, and "
            "use `with connection.transaction():` for a savepoint."
        )

    rollback = commit


class Database:
    """Lends up to `connections` connections, in autocommit mode, each opened when it is needed.

    psycopg's pool connects in the background, so its borrower cannot tell a wrong password from
    an outage.
    """

    def __init__(self, dsn: str, connections: int) -> None:
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"connections must be a whole number from 1 up, not {connections!r}.")
        self._settings: dict[str, Any] = _DEFAULTS | _parse(dsn) | {"client_encoding": "UTF8"}
        self._turns = threading.Semaphore(connections)
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._generation = 0
        self._has_worked = False

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Waits for a turn. psycopg's errors leave as `Unavailable`, `Reject` or `ConfigError`.

        A transaction that is left open is rolled back.
        """
        with self._turns:
            with self._lock:
                generation = self._generation
                connection = self._idle.pop() if self._idle else None
            try:
                connection = connection or self._connect()
                yield connection
                self._has_worked = True
            except psycopg.Error as error:
                fault = translate(error, self._has_worked)
                if fault is error:
                    raise
                if isinstance(fault, Unavailable):
                    self.close()  # after a restart or a failover the others are no good either
                raise fault from None  # the original can quote a row
            finally:
                if connection is not None:
                    self._take_back(connection, generation)

    def close(self) -> None:
        """Never waits: a connection in use is closed on its return. New ones may follow."""
        with self._lock:
            self._generation += 1
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _connect(self) -> Connection:
        connection = _Lent.connect(autocommit=True, **self._settings)
        try:
            connection.execute(_COMMIT_DURABLY)
        except BaseException:
            connection.close()
            raise
        return connection

    def _take_back(self, connection: Connection, generation: int) -> None:
        with suppress(psycopg.Error):
            psycopg.Connection.rollback(connection)
        with self._lock:
            usable = connection.pgconn.transaction_status == TransactionStatus.IDLE
            if usable and generation == self._generation:
                self._idle.append(connection)
                return
        connection.close()


def _parse(dsn: str) -> dict[str, Any]:
    # libpq's complaints quote the DSN, and so would its attempts to reach a host or a database
    # that is really the tail of a password.
    with suppress(psycopg.Error, TypeError, AttributeError, UnicodeError):
        settings: dict[str, Any] = conninfo_to_dict(dsn)
        names = settings.get("host", "") + settings.get("dbname", "")
        spilt = "://" in dsn and "@" in names
        if not spilt and re.fullmatch(r"[\d,]*", settings.get("port", "")):
            return settings
    raise ConfigError(
        "The PostgreSQL DSN cannot be read; it is not shown, as it may hold a password. Write "
        "postgresql://user:password@host:5432/database, with any @, / or % in the password "
        "percent-encoded, or host=... user=... dbname=..."
    )


def quoted_table(table: TableName) -> str:
    """`table`, `schema.table` or `(schema, table)` as SQL."""
    parts = table.split(".") if isinstance(table, str) else table
    if not isinstance(parts, list | tuple) or len(parts) not in (1, 2):
        raise ConfigError(f'A table is "table", "schema.table" or (schema, table), not {table!r}.')
    return ".".join(map(quoted, parts))


def quoted(name: str) -> str:
    if not isinstance(name, str) or not name or "\0" in name:
        raise ConfigError(f"{name!r} cannot be the name of a schema, table or column.")
    return sql.Identifier(name).as_string()
