"""A batch as one transaction, with its offsets in it if it must be written exactly once."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

from kpipe import BatchResult, ConfigError, Partition, Record, SinkContext
from kpipe_postgres_offsets.database import Connection, Database, TableName
from kpipe_postgres_offsets.transactional import Overtaken, TransactionalOffsetStore

Batch = Sequence[Any]
"""Records; or only their values, if the sink does not say `takes_record`."""

# A frozen process must not keep its row locks from the partition's next owner for good.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '60s'
"""


class TransactionSink(ABC):
    takes_batch = True
    name: str

    def __init__(
        self, dsn: str, exactly_once: bool, connections: int, offsets_table: TableName
    ) -> None:
        self._database = Database(dsn, connections)
        self.takes_record = exactly_once  # records are not built unless they are needed
        self._group: str | None = None
        self.offset_store = TransactionalOffsetStore(dsn, offsets_table) if exactly_once else None

    @abstractmethod
    def _write(self, connection: Connection, records: Batch) -> None:
        """Writes the records in the open transaction."""

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def bind(self, context: SinkContext) -> None:
        if self.offset_store is None:
            return
        if context.fans_out:
            raise ConfigError(
                "exactly_once=True cannot follow flat_map or a source with several outputs per "
                "record, as they could land in different transactions. Keep a record's outputs in "
                "one value, and write them with SqlSink."
            )
        if context.siblings:
            raise ConfigError(
                "exactly_once=True cannot be part of to_multi: its transaction marks a record as "
                "done before the other sinks have it. Give them a pipeline and a group of their "
                "own, or write several tables with one SqlSink."
            )
        if self._group not in (None, context.group):
            raise ConfigError(
                f"This exactly-once sink already writes for group {self._group!r}. Make another "
                f"one for {context.group!r}."
            )
        self._group = context.group

    def __call__(self, records: Batch, /) -> BatchResult | None:
        if self.offset_store is not None:
            return self._write_once(self.offset_store, records)
        with self._database.connection() as connection:
            connection.execute(_BEGIN)
            self._write(connection, records)
            connection.execute("COMMIT", prepare=False)
        return None

    def _write_once(self, store: TransactionalOffsetStore, records: Batch) -> BatchResult | None:
        """Writes first and checks last, so that batches of one partition overlap."""
        group = self._group or ""
        offsets = _by_partition(records)
        tokens = store.tokens(group, offsets)
        with self._database.connection() as connection:
            connection.execute(_BEGIN)
            try:
                self._write(connection, records)
                store.commit(connection, group, tokens, offsets)
                return None
            except Exception:
                if connection.broken:
                    raise
                # Any failure, a unique violation above all, may only mean that an earlier
                # attempt committed after all or that the partition has a new owner.
                connection.execute("ROLLBACK", prepare=False)
                stored = store.written(connection, group, tokens)
                done = {
                    index
                    for index, record in enumerate(records)
                    if (position := stored.get(Partition(record.topic, record.partition)))
                    and position.covers(record.offset)
                }
                if not done:
                    raise
        # kpipe sends the others again, as fresh values: the function may have changed these.
        again = Overtaken("Part of this batch had been written already.")
        return BatchResult(done, {i: again for i in range(len(records)) if i not in done})


def values_of(batch: Batch) -> Sequence[Any]:
    return [record.value for record in batch] if batch and type(batch[0]) is Record else batch


def _by_partition(records: Batch) -> dict[Partition, list[int]]:
    offsets = defaultdict(list)
    for record in records:
        offsets[record.topic, record.partition].append(record.offset)
    return {Partition(*at): each for at, each in offsets.items()}
