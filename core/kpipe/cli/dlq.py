"""`kpipe dlq list` and `kpipe dlq replay`."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.letters import Summary, origin_of, read_letters
from kpipe.cli.records import line_writer
from kpipe.cli.root import Failure
from kpipe.cli.running import run_to_end
from kpipe.cli.standing import require_no_members
from kpipe.cli.terminal import counted, note, print_lines, print_users_traceback
from kpipe.dead_letters import DeadLetter
from kpipe.errors import PipelineError
from kpipe.offsets import Partition
from kpipe.pipeline import Pipeline
from kpipe.plan import Plan
from kpipe.record import Record, undecoded
from kpipe.replay import Replay, Selection, Verdict, replays

_LINES_AT_ONCE = 20
_compact_json = json.JSONEncoder(separators=(",", ":")).encode
_WHY_LEFT = {
    Verdict.NOT_SELECTED: "outside the filters",
    Verdict.UNLABELLED: "without the x-dlq headers that say whose it is and where it came from "
    "(a very large record has no room for them). Look with kpipe dlq list --json, and replay with "
    "--assume-topic TOPIC",
    Verdict.NO_ROUTE: "from a topic that this pipeline no longer reads into this dead-letter topic",
}


def show_letters(app: str, selection: Selection, as_json: bool) -> None:
    summary, seen, line = Summary(), set(), line_writer()
    lines: list[str] = []
    for replay in replays(load_pipeline(app).plan, selection):
        # Routes that share a dead-letter topic each see the letters that none of them can place.
        shown = [Verdict.REPLAY]
        if replay.inbox not in seen:
            shown += Verdict.UNLABELLED, Verdict.NO_ROUTE
        seen.add(replay.inbox)
        with Connection(replay.config) as connection:
            for letter, verdict, replayed in read_letters(replay, connection, with_replayed=True):
                if verdict in shown:
                    summary.add(letter, replayed)
                    if as_json:
                        lines.append(_as_json(letter, replayed, line))
                    if len(lines) == _LINES_AT_ONCE:
                        print_lines(lines)
                        lines.clear()
    print_lines(lines)
    if not summary.kinds:
        note("No dead letters match." if selection != Selection() else "No dead letters.")
    elif not as_json:
        summary.show()


def _as_json(letter: DeadLetter, replayed: bool, line: Callable[[Record[Any]], str]) -> str:
    facts = {
        "source": origin_of(letter),
        "error": letter.exception_class,
        "message": letter.exception_message,
        "step": letter.step,
        "attempts": letter.attempts,
        "replayed": replayed,
    }
    return f'{_compact_json(facts)[:-1]},"letter":{line(undecoded(letter.message))}}}'


def replay_letters(app: str, selection: Selection, to_source: bool, execute: bool) -> None:
    work: list[tuple[Replay, Plan, dict[int, int]]] = []
    summary = Summary()
    left: dict[object, Counter[Verdict]] = {}
    for replay in replays(load_pipeline(app).plan, selection):
        plan, ends = replay.plan(to_source), {}
        verdicts: Counter[Verdict] = Counter()
        with Connection(replay.config) as connection:
            for letter, verdict, _ in read_letters(replay, connection, with_replayed=False):
                if verdict is Verdict.REPLAY:
                    summary.add(letter, replayed=False)
                    ends[letter.message.partition()] = letter.message.offset() + 1
                else:
                    verdicts[verdict] += 1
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


def _run(replay: Replay, plan: Plan, ends: Mapping[int, int], to_source: bool) -> None:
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
    if not all(replay.has_passed(Partition(replay.topic, n), end) for n, end in ends.items()):
        raise Failure(f"The replay stopped before its end. {go_on}")
