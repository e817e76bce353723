"""What the commands print. Text from records goes through `printable`, and is never markup."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import click
lazy from rich.live import Live
lazy from rich.text import Text

from kpipe import Unavailable
from kpipe.cli.notation import time_text
from kpipe.cli.root import Failure
from kpipe.cli.terminal import console, counted, note, print_table, table_lines
from kpipe.errors import printable
from kpipe_admin.asks import MovePlan, Outcome
from kpipe_admin.fleet import Fleet
from kpipe_admin.overview import Consumer


def show_status(fleet: Fleet, with_partitions: bool = True) -> None:
    click.echo(_picture(fleet, with_partitions))


def show_live(fleet: Fleet) -> None:
    if not sys.stdout.isatty():
        return show_status(fleet, with_partitions=False)
    first = Text.from_ansi(_picture(fleet, with_partitions=False))
    with suppress(KeyboardInterrupt), Live(first, console=console(), screen=True) as live:
        while True:
            time.sleep(1)
            try:
                live.update(Text.from_ansi(_picture(fleet, with_partitions=False)))
            except Unavailable as outage:
                live.update(Text(printable(str(outage)), "red"))
    return None


def _picture(fleet: Fleet, with_partitions: bool) -> str:
    if not (consumers := fleet.consumers()):
        return fleet.explain_silence()
    return "\n".join(line for consumer in consumers for line in _lines(consumer, with_partitions))


def _lines(consumer: Consumer, with_partitions: bool) -> Iterator[str]:
    figures = f"lag {_cell(consumer.lag)}, {consumer.rate:,.0f} records/s"
    yield click.style(printable(f"{consumer.name} in group {consumer.group}: {figures}"), bold=True)
    yield from (click.style(f"! {printable(finding)}", "yellow") for finding in consumer.findings)
    yield from _table(
        ("Instance", "State", "Partitions", "Lag", "Rate", "Workers"),
        (
            (
                *(i.instance, i.state, len(i.partitions), i.metrics.lag, round(i.rate)),
                f"{i.metrics.workers:,}/{i.metrics.concurrency:,}",
            )
            for i in consumer.instances
        ),
    )
    if with_partitions and consumer.partitions:
        yield from _table(
            ("Partition", "Instance", "Committed", "Lag", "In flight", "Paused by"),
            (
                (p.id, p.instance, p.committed, p.lag, p.in_flight, ", ".join(p.paused_by))
                for p in consumer.partitions
            ),
        )
    yield ""


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return table_lines(columns, (list(map(_cell, row)) for row in rows))


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def show_outcome(outcome: Outcome) -> None:
    print_table(("Instance", "Answer"), [(ack.instance, ack.detail) for ack in outcome.acks])
    if outcome.unmoved:
        raise Failure(f"Not moved, as no instance confirmed it: {', '.join(outcome.unmoved)}.")
    if not outcome.ok:
        raise Failure("Not every instance obeyed.")


def show_plan(plan: MovePlan) -> None:
    rows = []
    for move in plan.moves:
        change = None if move.committed is None else move.offset - move.committed
        effect = "unknown" if change is None else "none"
        if change:
            effect = (
                f"{counted(abs(change), 'record')} {'let go' if change > 0 else 'to run again'}"
            )
        rows.append(
            (move.id, "-" if move.committed is None else move.committed, move.offset, effect)
        )
    print_table(("Partition", "Now", "After", "Effect"), rows)


def show_letters(outcome: Outcome) -> None:
    if not outcome.ok:
        show_outcome(outcome)
    for letters in (ack.letters for ack in outcome.acks if ack.letters):
        if letters.waiting:
            print_table(("Waiting", "Error"), [(n, error) for error, n in letters.errors.items()])
            print_table(
                ("Written", "Source", "Key", "Error"),
                [
                    (time_text(x.written_at), x.source, _cell(x.key), x.error)
                    for x in letters.latest
                ],
            )
        note(f"Waiting: {'at least ' * letters.more}{counted(letters.waiting, 'letter')}.")
