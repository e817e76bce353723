"""Reads a route's dead letters, and sums them up by error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kpipe.cli.connection import Connection
from kpipe.cli.notation import time_text
from kpipe.cli.root import Failure
from kpipe.cli.terminal import print_table
from kpipe.dead_letters import DeadLetter
from kpipe.decisions.starting import starting_point
from kpipe.record import undecoded
from kpipe.replay import Replay, Verdict
from kpipe.topics import Topics

_LONGEST_MESSAGE = 120

_Entry = tuple[DeadLetter, Verdict, bool]
"""The last says whether it has been replayed."""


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
            letter, verdict = replay.read(message)
            yield letter, verdict, replayed


@dataclass
class _Kind:
    """The letters of one error class and step."""

    example: DeadLetter
    waiting: int = 0
    replayed: int = 0
    latest_ms: int = -1


@dataclass
class Summary:
    kinds: dict[tuple[str, str], _Kind] = field(default_factory=dict)

    def add(self, letter: DeadLetter, replayed: bool) -> None:
        name = letter.exception_class or "(no x-dlq headers)", letter.step or "-"
        kind = self.kinds.get(name) or self.kinds.setdefault(name, _Kind(letter))
        kind.replayed += replayed
        kind.waiting += not replayed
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
            rows.append(
                ("", "", "", f"  {origin_of(kind.example) or _place(kind.example)}: {text}")
            )
        print_table(("Waiting", "Replayed", "Latest", "Error"), rows, ("Waiting", "Replayed"))


def _place(letter: DeadLetter) -> str:
    return undecoded(letter.message).place


def origin_of(letter: DeadLetter) -> str | None:
    if letter.source_offset is None:
        return None
    topic = letter.source_topic or letter.message.topic()
    return f"{topic}[{letter.source_partition}]@{letter.source_offset}"
