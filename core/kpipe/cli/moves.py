"""`kpipe skip` and `kpipe rewind`: they change a stopped pipeline's positions."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.notation import Place, Target, position_text, time_text
from kpipe.cli.peek import route_of
from kpipe.cli.root import Failure
from kpipe.cli.standing import (
    Standing,
    require_durable_store,
    require_no_members,
    source_partitions,
    standings,
)
from kpipe.cli.terminal import counted, note, print_table
from kpipe.errors import Fenced
from kpipe.offsets import Partition, Position
from kpipe.plan import Plan
from kpipe.replay import is_exactly_once

_MOVED_MEANWHILE = "A consumer of the group started meanwhile. Stop it, and see kpipe lag."


def skip_record(app: str, place: Place, execute: bool) -> None:
    partition, offset = place
    with _connected(app, [partition.topic]) as (plan, connection):
        connection.record_at(partition, offset)
        move = _Move(app, plan, connection, [partition])
        at = move.standings[partition]
        if at.start is None:
            raise Failure(str(at.remark))
        if at.start.covers(offset):
            note(f"{partition}@{offset} will not run as it is: the position is already past it.")
        else:
            move.to({partition: at.start.including([(offset, offset + 1)])}, execute)


def rewind_to(
    app: str, to: Target, topics: Collection[str], numbers: Collection[int], execute: bool
) -> None:
    if isinstance(to, tuple):
        if topics or numbers:
            raise click.UsageError(
                "A place names its partition: leave out --topic and --partition."
            )
        topics, numbers, to = [to[0].topic], [to[0].partition], to[1]
    with _connected(app, topics) as (plan, connection):
        chosen = _choose(plan, connection, topics, numbers)
        if isinstance(to, int) and len(chosen) > 1:
            raise click.UsageError(
                f"An offset belongs to one partition, and this would move {len(chosen)}. Name it: "
                f"--to '{chosen[0]}@{to}'."
            )
        move = _Move(app, plan, connection, chosen)
        logs = {partition: at.log for partition, at in move.standings.items()}
        if isinstance(to, int):
            offsets, log = {chosen[0]: to}, logs[chosen[0]]
            if not log.first <= to <= log.end:
                raise Failure(f"{chosen[0]} has no offset {to}. Choose {log.first} to {log.end}.")
        else:
            offsets = connection.offsets_at(logs, to)
        if isinstance(to, datetime):
            note(f"Each partition goes to its first record at or after {time_text(to)}.")
        move.to({partition: Position(offset) for partition, offset in offsets.items()}, execute)


def restore_positions(app: str, positions: Mapping[Partition, Position], execute: bool) -> None:
    with _connected(app, [partition.topic for partition in positions]) as (plan, connection):
        move = _Move(app, plan, connection, positions)
        for partition, at in positions.items():
            end = move.standings[partition].log.high_watermark
            if (at.settled[-1][1] if at.settled else at.offset) > end:
                raise Failure(f"{position_text(at)} goes past the end of {partition}, {end}.")
        move.to(positions, execute)


@contextmanager
def _connected(app: str, topics: Collection[str]) -> Iterator[tuple[Plan, Connection]]:
    plan = load_pipeline(app).plan
    require_durable_store(plan)
    for topic in topics:
        route_of(plan, topic)
    with Connection(plan.config) as connection:
        yield plan, connection


def _choose(
    plan: Plan, connection: Connection, topics: Collection[str], numbers: Collection[int]
) -> list[Partition]:
    existing = source_partitions(plan, connection)
    names = set(topics) or {partition.topic for partition in existing}
    if numbers:
        return sorted({Partition(name, number) for name in names for number in numbers})
    # Partition 0 of a topic that does not exist gets that topic reported.
    return sorted({p for p in existing if p.topic in names} | {Partition(n, 0) for n in names})


class _Move:
    def __init__(
        self, app: str, plan: Plan, connection: Connection, partitions: Collection[Partition]
    ) -> None:
        self._app, self._plan = app, plan
        self._store, self.standings = standings(plan, connection, partitions)
        require_no_members(connection, plan.group, "its next commit would overwrite the change")

    def to(self, wanted: Mapping[Partition, Position], execute: bool) -> None:
        changes = {
            partition: replace(wanted[partition], topic_id=at.log.topic_id)
            for partition, at in self.standings.items()
            if at.remark or not _same(wanted[partition], at.stored)
        }
        if not changes:
            note("The positions are there already. Nothing was changed.")
            return
        rows = [_row(p, self.standings[p], position) for p, position in changes.items()]
        print_table(("Partition", "Now", "After", "Effect"), rows)
        reruns = any(_effect(self.standings[p], at)[0] for p, at in changes.items())
        if reruns and any(map(is_exactly_once, self._plan.routes)):
            note("The exactly-once sink will write the rows of records that run again, again.")
        if not execute:
            note("Nothing was changed. Add --execute to do it.")
            return
        self._save(changes)
        note("Stored, and read back.")

    def _save(self, changes: Mapping[Partition, Position]) -> None:
        store, group = self._store, self._plan.group
        claims = store.claim(group, changes)
        if not all(_same(claims[p].position, self.standings[p].stored) for p in changes):
            raise Failure(f"{_MOVED_MEANWHILE} Nothing was changed.")
        self._print_undo(changes)  # first, as a save may fail half done
        try:
            store.save(group, {p: replace(claims[p], position=at) for p, at in changes.items()})
        except Fenced:
            raise Failure(_MOVED_MEANWHILE) from None
        stored = store.load(group, changes)
        for partition, at in changes.items():
            if not _same(found := stored.get(partition), at):
                raise Failure(
                    f"The offset store holds {_text(found)} for {partition}, not {_text(at)}. If "
                    "it keeps no settled ranges or has no room for more, let the pipeline reach "
                    "the record first."
                )

    def _print_undo(self, partitions: Collection[Partition]) -> None:
        words = []
        for partition in partitions:
            if (before := _to_restore(self.standings[partition])) is None:
                note(f"{partition} had no position to start from, so there is none to restore.")
            else:
                words += ["--restore", f"{partition}@{position_text(before)}"]
        if words:
            command = shlex.join(["kpipe", "rewind", self._app, *words, "--execute"])
            click.echo(f"To undo: {command}")


def _to_restore(at: Standing) -> Position | None:
    """The stored position, or if that has no meaning in this log, where a run would have begun."""
    stored, log = at.stored, at.log
    if stored and stored.topic_id in (None, log.topic_id) and stored.offset <= log.high_watermark:
        return stored
    return at.start


def _same(one: Position | None, other: Position | None) -> bool:
    return (one and (one.offset, one.settled)) == (other and (other.offset, other.settled))


def _text(at: Position | None) -> str:
    return "none" if at is None else position_text(at)


def _effect(at: Standing, after: Position) -> tuple[int, int]:
    """How many offsets will run that would not have, and the reverse."""
    before = at.start or Position(at.log.end)
    in_neither = at.lag(before.including([(0, after.offset), *after.settled]))
    return at.lag(after) - in_neither, at.lag(before) - in_neither


def _row(partition: Partition, at: Standing, after: Position) -> list[object]:
    more, fewer = _effect(at, after)
    effects = [f"{counted(more, 'record')} to run again"] if more else []
    effects += [f"{counted(fewer, 'record')} let go"] if fewer else []
    shown = [_text(at.stored), _text(after)]
    brief = [text if len(text) <= 40 else f"{text[:37]}..." for text in shown]
    return [partition, *brief, ", ".join(effects) or "none"]
