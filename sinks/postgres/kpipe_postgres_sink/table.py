"""Turns a batch into COPY, INSERT and DELETE statements for one table."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from psycopg import RawCursor, errors

from kpipe import TOMBSTONE, ConfigError, Record, Reject
from kpipe.masks import refuse_secrets
from kpipe_postgres_offsets.database import Connection, TableName, quoted, quoted_table
from kpipe_postgres_sink.catalog import Layout, read_layout
from kpipe_postgres_sink.rows import Row, row_of
from kpipe_postgres_sink.transaction import Batch, values_of
from kpipe_postgres_sink.values import Texts, adapted, as_text, row_cursor

_LAYOUT_MAX_AGE_S = 5
_MAX_PARAMETERS = 65_535  # the protocol's limit
_MAX_STATEMENT_ROWS = 1000  # the server parses a DELETE's keys recursively


class _Run(NamedTuple):
    """Neighbouring changes that one statement can make."""

    deletes: bool
    rows: list[Row]


class Table:
    """Any thread may write. The columns are read from the database, and again when they change."""

    def __init__(self, table: TableName, key: tuple[str, ...], ignore_unknown_fields: bool) -> None:
        self.name = quoted_table(table)
        self._key = key
        self._key_sql = ", ".join(map(quoted, key))
        self._ignore_unknown_fields = ignore_unknown_fields
        self._layout: Layout | None = None
        self._read_at = 0.0

    def write(self, connection: Connection, records: Batch) -> None:
        layout = self._layout
        if layout is None or time.monotonic() - self._read_at > _LAYOUT_MAX_AGE_S:
            layout = self._read_layout(connection)
        try:
            if self._key:
                self._apply(connection, layout, records)
            else:
                self._append(connection, layout, list(map(row_of, values_of(records))))
        except Reject, errors.DataError, errors.UndefinedColumn:
            # No record is blamed for a column that has only just been added or changed.
            connection.execute("ROLLBACK AND CHAIN")
            if self._read_layout(connection) == layout:
                _name_any_secret(layout, records)
                raise
            self.write(connection, records)
        except UnicodeEncodeError:
            raise Reject("A text value holds a lone surrogate, which is not text.") from None
        except errors.InvalidColumnReference as error:
            if error.diag.context:  # it came from a trigger
                raise
            raise ConfigError(
                f"{self.name} has no unique index on exactly ({self._key_sql}). Create one, or "
                "give key= the columns of one."
            ) from None

    def _read_layout(self, connection: Connection) -> Layout:
        layout = read_layout(connection, self.name)
        if missing := [name for name in self._key if name not in layout.columns]:
            raise ConfigError(f"key= names {missing[0]!r}, which is no column of {self.name}.")
        self._layout, self._read_at = layout, time.monotonic()
        return layout

    def _columns_for(self, layout: Layout, fields: set[str]) -> list[str]:
        names = [name for name in layout.columns if name in fields]
        if len(names) < len(fields) and not self._ignore_unknown_fields:
            unknown = ", ".join(sorted(map(repr, fields.difference(names))))[:200]
            raise Reject(
                f"{self.name} has no writable column for {unknown}. Add one, remove the field, or "
                "pass ignore_unknown_fields=True."
            )
        return names

    def _append(self, connection: Connection, layout: Layout, rows: list[Row]) -> None:
        fields: set[str] = set().union(*rows)
        names = self._columns_for(layout, fields)
        uniform = bool(names) and sum(map(len, rows)) == len(rows) * len(fields)
        if not uniform and any(row.keys().isdisjoint(names) for row in rows):
            raise Reject(f"The value has no field that is a column of {self.name}.")
        if not uniform:
            # COPY cannot ask for a column's default, but NULL is the same where there is none.
            defaulted = {name for name in names if layout.columns[name].has_default}
            if uniform := all(defaulted <= row.keys() for row in rows):
                blank = dict.fromkeys(names)
                rows = [{**blank, **row} for row in rows]
        if uniform and layout.can_copy:
            self._copy(connection, layout, names, rows)
        else:
            self._insert(connection, layout, names, rows)

    def _copy(
        self, connection: Connection, layout: Layout, names: list[str], rows: list[Row]
    ) -> None:
        # Column by column, the loops run in C.
        columns = [adapted(layout.columns[name], [*map(itemgetter(name), rows)]) for name in names]
        statement = f"COPY {self.name} ({', '.join(map(quoted, names))}) FROM STDIN"
        with row_cursor(connection).copy(statement.encode()) as copy:
            write_row = copy.write_row
            for row in zip(*columns, strict=True):
                write_row(row)

    def _apply(self, connection: Connection, layout: Layout, records: Batch) -> None:
        for deletes, rows in self._runs(layout, records):
            if deletes:
                for tuples, values in _bound(connection, layout, self._key, rows):
                    statement = f"DELETE FROM {self.name} WHERE ({self._key_sql}) IN ({tuples})"
                    _execute(connection, statement, values)
                continue
            names = self._columns_for(layout, set(rows[0]))
            others = [quoted(name) for name in names if name not in self._key]
            changes = ", ".join(f"{name} = excluded.{name}" for name in others)
            action = f"UPDATE SET {changes}" if changes else "NOTHING"
            self._insert(
                connection, layout, names, rows, f"ON CONFLICT ({self._key_sql}) DO {action}"
            )

    def _runs(self, layout: Layout, records: Batch) -> list[_Run]:
        """Nothing is merged or reordered, so a batch does what its records would do one by one."""
        runs: list[_Run] = []
        keys: set[tuple[str, ...]] = set()
        shape = None
        for record in records:
            deletes = (value := record.value) is TOMBSTONE
            row = self._key_of(layout, record) if deletes else row_of(value)
            if None in (key := [*map(row.get, self._key)]):
                holder = "The tombstone's key" if deletes else "The value"
                raise Reject(f"{holder} lacks the key field {self._key[key.index(None)]!r}.")
            identity = tuple(map(str, key))
            # One upsert cannot touch a row twice.
            if shape != (deletes, row.keys()) or identity in keys:
                shape = deletes, row.keys()
                runs.append(_Run(deletes, []))
                keys.clear()
            runs[-1].rows.append(row)
            keys.add(identity)
        return runs

    def _key_of(self, layout: Layout, tombstone: Record[Any]) -> Row:
        key, (first, *others) = tombstone.key, self._key
        if isinstance(key, bytes) and not others and layout.columns[first].kind != "bytes":
            try:
                key = key.decode()
            except UnicodeDecodeError:
                raise Reject("The tombstone's key is not UTF-8. Set a key_format.") from None
        try:
            return row_of(key)
        except Reject:
            if not others:
                return {first: key}
        raise Reject(
            f"To delete by ({self._key_sql}), a tombstone's key needs those fields, but it is "
            f'{type(key).__name__}. Decode it, for example with key_format="json".'
        )

    def _insert(
        self,
        connection: Connection,
        layout: Layout,
        names: list[str],
        rows: list[Row],
        conflict: str = "",
    ) -> None:
        # Like COPY, it takes a given value for an identity column.
        head = f"INSERT INTO {self.name} ({', '.join(map(quoted, names))}) OVERRIDING SYSTEM VALUE"
        for tuples, values in _bound(connection, layout, names, rows):
            _execute(connection, f"{head} VALUES {tuples} {conflict}", values)


def _bound(
    connection: Connection, layout: Layout, names: Sequence[str], rows: list[Row]
) -> Iterator[tuple[str, Texts]]:
    """`($1, $2), ($3, DEFAULT)` and its parameters, for each statement that the rows need."""
    size = min(_MAX_STATEMENT_ROWS, _MAX_PARAMETERS // len(names))
    cursor = row_cursor(connection)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        texts: Texts = []
        columns = []
        for name in names:
            given = [row[name] for row in part if name in row]
            marks = _marks()[len(texts) : len(texts) + len(given)]
            if len(given) < len(part):
                unused = iter(marks)
                marks = [next(unused) if name in row else "DEFAULT" for row in part]
            columns.append(marks)
            texts += as_text(cursor, adapted(layout.columns[name], given))
        tuples = "), (".join(map(", ".join, zip(*columns, strict=True)))
        yield f"({tuples})", texts


@cache
def _marks() -> list[str]:
    return [f"${number}" for number in range(1, _MAX_PARAMETERS + 1)]


def _execute(connection: Connection, statement: str, texts: Texts) -> None:
    RawCursor(connection).execute(statement.encode(), texts, prepare=False)


def _name_any_secret(layout: Layout, records: Batch) -> None:
    """A secret fits no column, but the dumper that refuses it does not know its field."""
    for value in values_of(records):
        if value is not TOMBSTONE:
            row = row_of(value)
            refuse_secrets({name: row[name] for name in layout.columns if name in row})
