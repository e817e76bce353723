"""`kpipe admin` and `kpipe top`. Each imports its work only when it is called."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import click

from kpipe.cli import notation
from kpipe.cli.root import Failure
lazy from kpipe.cli.terminal import log_to_stderr
lazy from kpipe_admin import server
lazy from kpipe_admin.asks import Refused, Target
lazy from kpipe_admin.demo import run_demo
lazy from kpipe_admin.fleet import Fleet
lazy from kpipe_admin.screen import show_letters, show_live, show_outcome, show_plan, show_status

Callback = Callable[..., None]

_SWITCHES = {
    "pause": "Take no more records. Those taken still finish.",
    "resume": "End a pause.",
    "stop": "Drain, commit and leave the group. The processes keep running.",
    "start": "Join the group again after a stop.",
    "restart": "Stop, then start.",
}
_FILTERS = {
    "group": "Only this consumer group.",
    "consumer": "Only pipelines of this name.",
    "instance": "Only this instance.",
    "topic": "Only what reads this topic.",
}

_execute = click.option("--execute", is_flag=True, help="Carry it out, rather than preview it.")
_error = click.option("--error", metavar="TEXT", help="Only letters whose error contains this.")


def _port(default: int) -> Callable[[Callback], Callback]:
    kind = click.IntRange(0, 65_535)
    return click.option("--port", type=kind, default=default, help=f"Default: {default}; 0 is any.")


@contextmanager
def _connected(servers: str | None, topic: str | None) -> Iterator[Fleet]:
    log_to_stderr(logging.WARNING)
    try:
        with Fleet({"bootstrap.servers": servers}, topic=topic) as fleet:
            yield fleet
    except Refused as refusal:
        raise Failure(str(refusal)) from None


def _with_fleet(callback: Callback) -> Callback:
    @click.option("--bootstrap-servers", metavar="HOST:PORT", help="Or KAFKA_BOOTSTRAP_SERVERS.")
    @click.option("--admin-topic", metavar="NAME", help="Or KPIPE_ADMIN_TOPIC, or kpipe.admin.")
    @wraps(callback)
    def call(bootstrap_servers: str | None, admin_topic: str | None, **options: Any) -> None:
        with _connected(bootstrap_servers, admin_topic) as fleet:
            callback(fleet, **options)

    return call


def _with_target(callback: Callback) -> Callback:
    @wraps(callback)
    def call(**options: Any) -> None:
        target = Target(**{name: options.pop(name) for name in _FILTERS})
        if not str(target):
            raise click.UsageError("Say whom: --group, --consumer, --instance or --topic.")
        callback(target=target, **options)

    for name, help in reversed(_FILTERS.items()):
        click.option(f"--{name}", metavar="NAME", help=help)(call)
    return call


@click.command()
@_with_fleet
def top(fleet: Fleet) -> None:
    """Watch running pipelines' lag and rate, and what holds them back."""
    show_live(fleet)


@click.group()
def admin() -> None:
    """Watch and steer the pipelines that run with with_admin().

    KPIPE_ADMIN_SECRET holds the secret that they share.
    """


@admin.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@_port(8081)
@_with_fleet
def serve(fleet: Fleet, host: str, port: int) -> None:
    """Serve the dashboard and the API.

    The token is KPIPE_ADMIN_TOKEN. Without that, one is generated and printed.
    """
    server.serve(fleet, host, port)


@admin.command()
@_port(0)
def demo(port: int) -> None:
    """Serve the dashboard for two instances on an embedded broker."""
    run_demo(port)


@admin.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@_with_fleet
def status(fleet: Fleet, as_json: bool) -> None:
    """List groups, consumers, instances and partitions."""
    consumers = fleet.consumers()
    if not consumers and fleet.hears_another_secret():
        raise Failure(f"{fleet.explain_silence()} Check KPIPE_ADMIN_SECRET.")
    if as_json:
        click.echo(json.dumps([each.model_dump(mode="json") for each in consumers]))
    else:
        show_status(fleet)


def _add_switch(action: Any, help: str) -> None:
    @admin.command(action, help=help)
    @_with_target
    @_with_fleet
    def switch(fleet: Fleet, target: Target) -> None:
        show_outcome(fleet.switch(action, target))


for _action, _help in _SWITCHES.items():
    _add_switch(_action, _help)


@admin.command()
@click.argument("count", type=click.IntRange(1, 100_000))
@_with_target
@_with_fleet
def workers(fleet: Fleet, target: Target, count: int) -> None:
    """Set each instance's concurrency."""
    show_outcome(fleet.set_workers(target, count))


@admin.command()
@click.option(
    "--to",
    type=notation.target,
    metavar="WHEN",
    required=True,
    help=notation.TARGET_HELP,
)
@click.option("--partition", "numbers", type=int, metavar="N", multiple=True, help="Only these.")
@_execute
@_with_target
@_with_fleet
def rewind(
    fleet: Fleet, target: Target, to: notation.Target, numbers: tuple[int, ...], execute: bool
) -> None:
    """Move a running group's positions, back or forward."""
    if isinstance(to, tuple):
        if target.topic or numbers:
            raise click.UsageError("With a place, leave out --topic and --partition.")
        target.topic, numbers, to = to[0].topic, (to[0].partition,), to[1]
    show_plan(plan := fleet.plan_move(target, to, numbers))
    if execute:
        show_outcome(fleet.move(plan))
    else:
        click.echo("Nothing was moved. Add --execute to do it.", err=True)


@admin.group()
def dlq() -> None:
    """List and replay a running pipeline's dead letters."""


@dlq.command("list")
@_error
@_with_target
@_with_fleet
def list_letters(fleet: Fleet, target: Target, error: str | None) -> None:
    """Show the letters that wait for a replay."""
    show_letters(fleet.dead_letters(target, error))


@dlq.command()
@_error
@_execute
@_with_target
@_with_fleet
def replay(fleet: Fleet, target: Target, error: str | None, execute: bool) -> None:
    """Republish them to their source topics, where every group reads them again."""
    if execute:
        show_outcome(fleet.replay(target, error))
    else:
        show_letters(fleet.dead_letters(target, error))
        click.echo("Nothing was replayed. Add --execute to send them to the source.", err=True)
