"""Lists and replays dead letters, inside an instance, which knows where they are."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from kpipe import Handle, Pipeline, Unavailable
from kpipe.cli.connection import Connection
from kpipe.cli.letters import read_letters
from kpipe.cli.standing import require_no_members
from kpipe.cli.terminal import counted
from kpipe.dead_letters import DeadLetter
from kpipe.errors import printable
from kpipe.plan import Plan
from kpipe.record import undecoded
from kpipe.replay import Replay, Selection, Verdict, replays
from kpipe.topics import Topics
from kpipe_admin.messages import Letter, Letters
from kpipe_admin.telemetry import key_text

# The instance has its own work to do, and the answer has to fit in one message.
_MOST_READ = 50_000
_MOST_SHOWN = 20
_LONGEST_TEXT = 500


def waiting_letters(plan: Plan, error: str | None) -> Letters:
    found: list[Letter] = []
    errors: Counter[str] = Counter()
    more = False
    for replay in replays(plan, Selection(error)):
        with Connection(replay.config) as connection:
            entries = _waiting(replay, connection)
            for letter, verdict in islice(entries, _MOST_READ):
                if verdict is Verdict.REPLAY:
                    errors[_text(f"{letter.exception_class} in {letter.step}")] += 1
                    found.append(_shown(letter))
            more |= next(entries, None) is not None
    return Letters(
        waiting=len(found),
        more=more,
        errors=dict(errors.most_common(_MOST_SHOWN)),
        latest=heapq.nlargest(_MOST_SHOWN, found, key=_written),
    )


def _waiting(replay: Replay, connection: Connection) -> Iterator[tuple[DeadLetter, Verdict]]:
    if connection.partitions(Topics((replay.topic,))):  # it may be created by its first letter
        for letter, verdict, _ in read_letters(replay, connection, with_replayed=False):
            yield letter, verdict


def _written(letter: Letter) -> float:
    return letter.written_at.timestamp() if letter.written_at else 0


def _text(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])


def _shown(letter: DeadLetter) -> Letter:
    record = undecoded(letter.message)
    return Letter(
        place=record.place,
        source=_text(f"{letter.source_topic}[{letter.source_partition}]@{letter.source_offset}"),
        key=key_text(letter.message.key()),
        error=_text(f"{letter.exception_class}: {letter.exception_message}"),
        step=letter.step and _text(letter.step),
        attempts=letter.attempts,
        written_at=record.timestamp,
    )


def republish(plan: Plan, error: str | None, on_start: Callable[[Handle], object]) -> str:
    """Sends the waiting letters back to their source topics, and blocks until it has.

    They do not go straight through the pipeline: its sinks and lifespans serve one run at a time,
    and a second run beside the live one would break the order of keys.
    """
    republished = 0
    for replay in replays(plan, Selection(error)):
        with Connection(replay.config) as connection:
            if not any(verdict is Verdict.REPLAY for _, verdict in _waiting(replay, connection)):
                continue
            require_no_members(
                connection, replay.group, "another replay is under way", may_be_unknown=True
            )
        pipeline = Pipeline(replay.plan(to_source=True))
        metrics = pipeline.run(until_caught_up=True, on_start=on_start)
        republished += metrics.messages_processed
        if metrics.lag:
            raise Unavailable(f"the replay was cut off after {counted(republished, 'letter')}")
    return f"republished {counted(republished, 'letter')} to the source"
