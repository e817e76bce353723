"""The store of an exactly-once sink, which marks records as settled in its own transactions."""

from collections.abc import Collection, Iterable, Mapping

import orjson
from psycopg import errors, sql

from kpipe import Claim, ConfigError, Partition, Position, Unavailable
from kpipe_postgres_offsets import DEFAULT_TABLE
from kpipe_postgres_offsets.database import Connection, TableName
from kpipe_postgres_offsets.store import PostgresOffsetStore, fenced, fenced_update, multirange

# The check, the change and the COMMIT travel as one message, so no lock on an offset row is ever
# held while the server waits for this process, however busy or frozen it is. Plain SQL has no
# RAISE: if a row was passed over, the division fails and the COMMIT never runs.
_COMMIT = (
    fenced_update(
        "settled = stored.settled + given.settled",
        "lower(given.settled) >= stored.next_offset AND NOT given.settled && stored.settled",
    )
    + "SELECT 1 / (count(*) = {partitions})::int AS claimed_and_unwritten FROM changed; COMMIT"
)


class TransactionalOffsetStore(PostgresOffsetStore):
    """A sink may call `tokens`, `commit` and `written` from any thread.

    `save` adds to what the sink has stored, as kpipe may not have heard of its latest commits.
    Only a position that goes back, or is for a recreated topic, replaces it.
    """

    def __init__(self, dsn: str, table: TableName = DEFAULT_TABLE) -> None:
        super().__init__(dsn, table)
        # As last claimed or saved. Only kpipe's store thread writes it.
        self._held: dict[tuple[str, Partition], Claim] = {}
        self._just_claimed: set[tuple[str, Partition]] = set()

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        claims = super().claim(group, partitions)
        self._held.update({(group, at): claim for at, claim in claims.items()})
        self._just_claimed.update((group, at) for at in claims)
        return claims

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        held = {at: self._held[group, at] for at in claims if (group, at) in self._held}
        merging = {
            at
            for at in held
            if _continues(held[at].position, claims[at].position, (group, at) in self._just_claimed)
        }
        self._save(group, claims, merging)
        for at, before in held.items():
            if before.token == claims[at].token:
                self._held[group, at] = claims[at]
                if before.position is not None:
                    self._just_claimed.discard((group, at))

    def tokens(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The tokens of this store's latest claims."""
        try:
            return {at: self._held[group, at].token for at in partitions}
        except KeyError as missing:
            raise ConfigError(
                f"An exactly-once sink was given a record of {missing.args[0][1]}, which its "
                "offset store has not claimed. Use it only as the sink of to_batch."
            ) from None

    def commit(
        self,
        connection: Connection,
        group: str,
        tokens: Mapping[Partition, int],
        offsets: Mapping[Partition, list[int]],
    ) -> None:
        """Commits the connection's transaction, together with `offsets` as settled.

        If a token is void or an offset is settled already, it commits nothing and raises
        `Overtaken`.
        """
        given = [
            {**at._asdict(), "token": tokens[at], "settled": multirange(_ranges(each))}
            for at, each in offsets.items()
        ]
        # A message of two statements cannot have parameters.
        statement = _COMMIT.format(
            table=self._table,
            group=sql.quote(group, connection),
            given=sql.quote(orjson.dumps(given).decode(), connection),
            partitions=len(given),
        )
        try:
            connection.execute(statement.encode(), prepare=False)
        except errors.DivisionByZero as error:
            if error.diag.context:  # it came from a deferred trigger
                raise
            raise Overtaken("The stored offsets have moved since this batch began.") from None

    def written(
        self, connection: Connection, group: str, tokens: Mapping[Partition, int]
    ) -> dict[Partition, Position]:
        """The stored positions. Raises `Fenced` if another consumer has claimed any."""
        stored = self._read(connection, group, tokens)
        void = [at for at in tokens if at not in stored or stored[at].token != tokens[at]]
        # After Fenced a record waits for the next claim, so it must not be one that has come.
        current = self.tokens(group, void)
        if lost := [at for at in void if current[at] == tokens[at]]:
            raise fenced(group, lost)
        if void:
            raise Overtaken("This batch's partitions have been claimed afresh since it began.")
        return {at: claim.position for at, claim in stored.items() if claim.position is not None}


class Overtaken(Unavailable):
    """The batch was not written, and may be tried again."""


def _continues(before: Position | None, after: Position | None, is_start: bool) -> bool:
    if before is None or after is None:
        return before is None
    topic_ids = {before.topic_id, after.topic_id} - {None}
    # Only in a starting position do fewer ranges mean going back. Later ones leave some out.
    if is_start and after.including(before.settled) != after:
        return False
    return after.offset >= before.offset and len(topic_ids) < 2


def _ranges(offsets: list[int]) -> list[tuple[int, int]]:
    offsets = sorted(offsets)
    ranges = []
    start = end = offsets[0]
    for offset in offsets:
        if offset > end:
            ranges.append((start, end))
            start = offset
        end = offset + 1
    return [*ranges, (start, end)]
