"""`kpipe peek`."""

from pprint import pformat
from typing import Any

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.notation import Place, time_text
from kpipe.cli.records import decoder, line_writer
from kpipe.cli.terminal import note, print_lines
from kpipe.errors import Reject, describe, printable
from kpipe.plan import Plan, Route
from kpipe.record import TOMBSTONE, Record, undecoded

_MOST_CHARACTERS = 4000
_MOST_RECORDS = 20  # of a container


def route_of(plan: Plan, topic: str) -> Route:
    if (route := plan.route_of(topic)) is None:
        raise click.UsageError(f"This pipeline does not read {topic}. It reads {plan.topics}.")
    return route


def show_record(app: str, place: Place, as_json: bool) -> None:
    plan = load_pipeline(app).plan
    route = route_of(plan, place[0].topic)
    with Connection(plan.config) as connection:
        message = connection.record_at(*place)
    fault = None
    try:
        with decoder(route.reading) as decode:
            records = decode(message)
    except Exception as error:
        records, fault = [undecoded(message)], describe(error)
    if as_json:
        print_lines(map(line_writer(), records))
        if fault:
            note(f"It cannot be decoded, so that is its raw key and value. {fault}")
        return
    _show_envelope(records[0] if records else undecoded(message))
    for record in records[:_MOST_RECORDS]:
        shown = "none: a tombstone" if record.value is TOMBSTONE else _pretty(record.value)
        _show("raw value" if fault else "value", *shown.split("\n"))
    if len(records) > _MOST_RECORDS:
        _show("", f"... and {len(records) - _MOST_RECORDS:,} more values. --json prints them all.")
    if fault:
        _show("error", fault)


def _show_envelope(record: Record[Any]) -> None:
    _show("record", record.place)
    _show("time", time_text(record.timestamp))
    _show("key", _cut(repr(record.key)))
    try:
        _show(
            "headers", *([_cut(f"{name}: {value!r}") for name, value in record.headers] or ["none"])
        )
    except Reject as error:
        _show("headers", str(error))


def _pretty(value: object) -> str:
    try:
        if len(text := repr(value)) > _MOST_CHARACTERS or isinstance(value, bytes):
            return _cut(text)
        return pformat(value, 1, 88, sort_dicts=False)
    except Exception as error:  # it is nested too deeply, or its own code raised
        return f"a {type(value).__name__} that cannot be shown: {describe(error)}"


def _cut(text: str) -> str:
    if (rest := len(text) - _MOST_CHARACTERS) <= 0:
        return text
    return f"{text[:_MOST_CHARACTERS]}... and {rest:,} more characters. --json prints them all."


def _show(label: str, *lines: str) -> None:
    for index, line in enumerate(lines):
        click.echo(click.style(f"{'' if index else label:11}", bold=True) + printable(line))
