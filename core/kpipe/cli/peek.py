"""`kpipe peek`."""

from pprint import pformat
from typing import Any

import click

from kpipe.cli.app import load_pipeline
from kpipe.cli.connection import Connection
from kpipe.cli.notation import Place, time_text
from kpipe.cli.records import decoder, json_line
from kpipe.cli.terminal import note
from kpipe.errors import Reject, describe, printable
from kpipe.plan import Plan, Route
from kpipe.record import TOMBSTONE, Record, undecoded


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
        for record in records:
            click.echo(json_line(record))
        if fault:
            note(f"It cannot be decoded, so that is its raw key and value. {fault}")
        return
    _show_envelope(records[0] if records else undecoded(message))
    for record in records:
        shown = "none: a tombstone" if record.value is TOMBSTONE else _pretty(record.value)
        _show("raw value" if fault else "value", *shown.split("\n"))
    if fault:
        _show("error", fault)


def _show_envelope(record: Record[Any]) -> None:
    _show("record", record.place)
    _show("time", time_text(record.timestamp))
    _show("key", repr(record.key))
    try:
        _show("headers", *([f"{name}: {value!r}" for name, value in record.headers] or ["none"]))
    except Reject as error:
        _show("headers", str(error))


def _pretty(value: object) -> str:
    try:
        return repr(value) if isinstance(value, bytes) else pformat(value, 1, 88, sort_dicts=False)
    except Exception as error:  # it is nested too deeply, or its own code raised
        return f"a {type(value).__name__} that cannot be shown: {describe(error)}"


def _show(label: str, *lines: str) -> None:
    for index, line in enumerate(lines):
        click.echo(click.style(f"{'' if index else label:11}", bold=True) + printable(line))
