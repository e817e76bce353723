"""The two sinks: one that writes a table, and one that runs the user's own SQL."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from psycopg.pq import TransactionStatus

from kpipe import BatchResult, ConfigError, Reject
from kpipe.functions import signature_of
from kpipe_postgres_offsets import DEFAULT_TABLE
from kpipe_postgres_offsets.database import Connection, TableName
from kpipe_postgres_sink import DEFAULT_CONNECTIONS
from kpipe_postgres_sink.table import Table
from kpipe_postgres_sink.transaction import Batch, TransactionSink, values_of


class PostgresSink(TransactionSink):
    """Writes each value, a dict or a model, as a row of `table`. For `to_batch`.

    With `key`, the columns of a unique index, a row is upserted and a tombstone deletes. With
    `exactly_once`, the offsets are kept in `offsets_table` and commit with the rows. It connects
    on first use.
    """

    read_only = True

    def __init__(
        self,
        dsn: str,
        table: TableName,
        *,
        key: str | Sequence[str] | None = None,
        exactly_once: bool = False,
        ignore_unknown_fields: bool = False,
        connections: int = DEFAULT_CONNECTIONS,
        offsets_table: TableName = DEFAULT_TABLE,
    ) -> None:
        super().__init__(dsn, exactly_once, connections, offsets_table)
        columns = _key_columns(key)
        self._table = Table(table, columns, ignore_unknown_fields)
        self.name = f"postgres table {self._table.name}"
        self.takes_record |= bool(columns)
        self.tombstones = "delete" if columns else "refuse"

    def _write(self, connection: Connection, records: Batch) -> None:
        self._table.write(connection, records)


class SqlSink(TransactionSink):
    """Calls `fn(connection, values)` for each batch, in a transaction of psycopg's. For `to_batch`.

    Returning commits, and raising rolls back. `fn` is a plain function that runs on several
    threads. With `record=True` it is given records. With `exactly_once`, it may be called again
    with a record, but only one of those transactions commits.
    """

    def __init__(
        self,
        dsn: str,
        fn: Callable[[Connection, list[Any]], object],
        *,
        record: bool = False,
        exactly_once: bool = False,
        connections: int = DEFAULT_CONNECTIONS,
        offsets_table: TableName = DEFAULT_TABLE,
    ) -> None:
        super().__init__(dsn, exactly_once, connections, offsets_table)
        self._fn = fn
        self._wants_records = record
        self.takes_record |= record
        self.name = getattr(fn, "__name__", type(fn).__name__)
        try:
            signature_of(fn).bind(None, None)
        except TypeError as error:
            raise ConfigError(f"SqlSink calls fn(connection, values): {error}.") from None
        if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
            raise self._not_plain()

    def _write(self, connection: Connection, records: Batch) -> None:
        batch = list(records if self._wants_records else values_of(records))
        result = self._fn(connection, batch)
        if inspect.iscoroutine(result):
            result.close()
        if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise self._not_plain()
        if isinstance(result, BatchResult):
            raise ConfigError(
                f"{self.name} returned a BatchResult, but a transaction commits whole. Raise "
                "instead: kpipe then finds the bad records."
            )
        status = connection.pgconn.transaction_status
        if status == TransactionStatus.IDLE:
            raise ConfigError(f"{self.name} ended the transaction. Leave that to kpipe.")
        if status == TransactionStatus.INERROR:  # COMMIT would roll back without a word
            raise Reject(
                f"{self.name} caught an error that had aborted the transaction. Let it through, "
                "or put the statement in `with connection.transaction():`."
            )

    def _not_plain(self) -> ConfigError:
        return ConfigError(
            f"SqlSink needs a plain function, and {self.name} is async or a generator. Use def, "
            "and run the statements before returning."
        )


def _key_columns(key: str | Sequence[str] | None) -> tuple[str, ...]:
    if not isinstance(key, Sequence | None):
        raise ConfigError(f"key= takes a column's name or a list of them, not {key!r}.")
    return (key,) if isinstance(key, str) else tuple(key or ())
