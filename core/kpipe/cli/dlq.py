"""`kpipe dlq list` and `kpipe dlq replay`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.notation import time_text
from kpipe.cli.records import line_writer
from kpipe.cli.root import Failure
from kpipe.cli.running import run_to_end
from kpipe.cli.standing import require_no_members
from kpipe.cli.terminal import counted, note, print_lines, print_table, print_users_traceback
from kpipe.dead_letters import DeadLetter
from kpipe.decisions.starting import starting_point
from kpipe.errors import PipelineError
from kpipe.offsets import Partition
from kpipe.pipeline import Pipeline
from kpipe.plan import Plan
from kpipe.record import Record, undecoded
from kpipe.replay import Replay, Selection, Verdict, replays
from kpipe.topics import Topics

_LONGEST_MESSAGE = 120
_LINES_AT_ONCE = 20
_compact_json = json.JSONEncoder(separators=(",", ":")).encode
_WHY_LEFT = {
    Verdict.NOT_SELECTED: "outside the filters",
    Verdict.UNLABELLED: "without the x-dlq headers that say whose it is and where it came from "
    "(a very large record has no room for them). Look with kpipe dlq list --json, and replay with "
    "--assume-topic TOPIC",
    Verdict.NO_ROUTE: "from a topic that this pipeline no longer reads into this dead-letter topic",
}


class _Entry(NamedTuple):
    letter: DeadLetter
    verdict: Verdict
    replayed: bool


def read_letters(replay: Replay, connection: Connection, with_replayed: bool) -> Iterator[_Entry]:
    logs = connection.logs(connection.partitions(Topics((replay.topic,))))
    if not logs:
        raise Failure(f"There is no dead-letter topic {replay.topic} at {connection.servers}.")
    stored = connection.store(None).load(replay.group, logs)
    done = {
        p: starting_point(p, stored.get(p), log, "earliest").position for p, log in logs.items()
    }
    spans = {
        p: (log.first if with_replayed else done[p].offset, log.end) for p, log in logs.items()
    }
    by_number = {partition.partition: at for partition, at in done.items()}
    for message in connection.read(spans):
        replayed = by_number[message.partition()].covers(message.offset())
        if with_replayed or not replayed:
            yield _Entry(*replay.read(message), replayed)


@dataclass
class _Kind:
    """The letters of one error class and step."""

    example: DeadLetter
    waiting: int = 0
    replayed: int = 0
    latest_ms: int = -1


@dataclass
class _Summary:
    kinds: dict[tuple[str, str], _Kind] = field(default_factory=dict)

    def add(self, entry: _Entry) -> None:
        letter = entry.letter
        name = letter.exception_class or "(no x-dlq headers)", letter.step or "-"
        kind = self.kinds.get(name) or self.kinds.setdefault(name, _Kind(letter))
        kind.replayed += entry.replayed
        kind.waiting += not entry.replayed
        if (written := letter.message.timestamp()[1]) >= kind.latest_ms:
            kind.example, kind.latest_ms = letter, written

    def show(self) -> None:
        """Two lines for each, as a message and a place do not fit beside the rest."""
        kinds = sorted(self.kinds.items(), key=lambda item: (-item[1].waiting, item[0]))
        rows: list[Sequence[object]] = []
        for (error, step), kind in kinds:
            text = kind.example.exception_message or ""
            text = text[:_LONGEST_MESSAGE] + "..." * (len(text) > _LONGEST_MESSAGE)
            latest = time_text(undecoded(kind.example.message).timestamp)
            rows.append((kind.waiting, kind.replayed, latest, f"{error} in {step}"))
            rows.append(("", "", "", f"  {_origin(kind.example) or _place(kind.example)}: {text}"))
        print_table(("Waiting", "Replayed", "Latest", "Error"), rows, ("Waiting", "Replayed"))


def _place(letter: DeadLetter) -> str:
    return undecoded(letter.message).place


def _origin(letter: DeadLetter) -> str | None:
    if letter.source_offset is None:
        return None
    topic = letter.source_topic or letter.message.topic()
    return f"{topic}[{letter.source_partition}]@{letter.source_offset}"


def show_letters(app: str, selection: Selection, as_json: bool) -> None:
    summary, seen, line = _Summary(), set(), line_writer()
    lines: list[str] = []
    for replay in replays(load_pipeline(app).plan, selection):
        # Routes that share a dead-letter topic each see the letters that none of them can place.
        shown = {Verdict.REPLAY}
        if replay.inbox not in seen:
            shown |= {Verdict.UNLABELLED, Verdict.NO_ROUTE}
        seen.add(replay.inbox)
        with Connection(replay.config) as connection:
            for entry in read_letters(replay, connection, with_replayed=True):
                if entry.verdict in shown:
                    summary.add(entry)
                    if as_json:
                        lines.append(_as_json(entry, line))
                    if len(lines) == _LINES_AT_ONCE:
                        print_lines(lines)
                        lines.clear()
    print_lines(lines)
    if not summary.kinds:
        note("No dead letters match." if selection != Selection() else "No dead letters.")
    elif not as_json:
        summary.show()


def _as_json(entry: _Entry, line: Callable[[Record[Any]], str]) -> str:
    letter = entry.letter
    facts = {
        "source": _origin(letter),
        "error": letter.exception_class,
        "message": letter.exception_message,
        "step": letter.step,
        "attempts": letter.attempts,
        "replayed": entry.replayed,
    }
    return f'{_compact_json(facts)[:-1]},"letter":{line(undecoded(letter.message))}}}'


def replay_letters(app: str, selection: Selection, to_source: bool, execute: bool) -> None:
    work: list[tuple[Replay, Plan, dict[Partition, int]]] = []
    summary = _Summary()
    left: dict[object, Counter[Verdict]] = {}
    for replay in replays(load_pipeline(app).plan, selection):
        plan, ends = replay.plan(to_source), {}
        verdicts: Counter[Verdict] = Counter()
        with Connection(replay.config) as connection:
            for entry in read_letters(replay, connection, with_replayed=False):
                verdicts[entry.verdict] += 1
                if entry.verdict is Verdict.REPLAY:
                    summary.add(entry)
                    message = entry.letter.message
                    ends[Partition(replay.topic, message.partition())] = message.offset() + 1
            if ends and execute:
                require_no_members(
                    connection, replay.group, "another replay is under way", may_be_unknown=True
                )
        earlier = left.get(replay.inbox, Counter())
        verdicts[Verdict.NOT_SELECTED] += earlier[Verdict.NOT_SELECTED]
        left[replay.inbox] = verdicts
        if ends:
            work.append((replay, plan, ends))
    letters = counted(sum(kind.waiting for kind in summary.kinds.values()), "letter")
    if work:
        summary.show()
    for verdict, why in _WHY_LEFT.items():
        if count := sum(verdicts[verdict] for verdicts in left.values()):
            note(f"Left for a later replay: {counted(count, 'letter')} {why}.")
    if not work:
        note("Nothing to replay.")
    elif not execute:
        way = "back to the source, for every group there" if to_source else "through this pipeline"
        note(f"Nothing was replayed. Add --execute to send {letters} {way}.")
    else:
        for replay, plan, ends in work:
            _run(replay, plan, ends, to_source)


def _run(replay: Replay, plan: Plan, ends: Mapping[Partition, int], to_source: bool) -> None:
    go_on = "The same command goes on from where it stopped."
    try:
        metrics = run_to_end(Pipeline(plan))
    except PipelineError as error:
        print_users_traceback(error.__cause__)
        raise Failure(f"{error.args[0]}\n{go_on}") from None
    outcome = f"{metrics.messages_processed:,} republished"
    if not to_source:
        outcome = (
            f"{metrics.messages_processed:,} processed, {metrics.dead_lettered:,} dead-lettered "
            f"again, {metrics.messages_filtered:,} filtered or left out"
        )
    click.echo(f"{replay.route.topics}, from {replay.topic}: {outcome}.")
    if not all(replay.has_passed(partition, end) for partition, end in ends.items()):
        raise Failure(f"The replay stopped before its end. {go_on}")
