"""The built-in commands' arguments and help. Each imports its work only when it is called."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import click

from kpipe.cli import notation
lazy from kpipe.cli.broker import serve
lazy from kpipe.cli.demo import run_dashboard_demo, run_demo
lazy from kpipe.cli.dlq import replay_letters, show_letters
lazy from kpipe.cli.formats_demo import run_formats_demo
lazy from kpipe.cli.json_logs import json_logs
lazy from kpipe.cli.lag import show_lag
lazy from kpipe.cli.moves import restore_positions, rewind_to, skip_record
lazy from kpipe.cli.offers import show_offers
lazy from kpipe.cli.peek import show_record
lazy from kpipe.cli.running import run_app
lazy from kpipe.replay import Selection

_app = click.argument("app")
_place = click.argument("place", type=notation.place)
_execute = click.option("--execute", is_flag=True, help="Do it. Without this, only show the plan.")


def _json(what: str) -> Callable[[Any], Any]:
    return click.option("--json", "as_json", is_flag=True, help=f"Print {what}.")


def _letter_filters(command: Any) -> Any:
    for name, relation in (("--until", "before"), ("--since", "at or after")):
        help = f"Only letters written {relation} this time (2030-01-31T09:00Z) or age (2h)."
        command = click.option(name, type=notation.time, metavar="WHEN", help=help)(command)
    help = "Only letters whose error's class or message contains this, in any case."
    return click.option("--error", metavar="TEXT", help=help)(command)


@click.command()
@click.argument("app", required=False)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    help="Run what this TOML file describes, in place of APP.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run N members of the group, each in a process of its own.",
)
@click.option("--until-caught-up", is_flag=True, help="Stop once what is there now is settled.")
@click.option(
    "--health-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve /health, /ready, /status and /metrics, for all processes.",
)
@click.option(
    "--health-host", metavar="ADDRESS", help="In place of 127.0.0.1. In a container, 0.0.0.0."
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
def run(
    app: str | None,
    config: str | None,
    workers: int | None,
    until_caught_up: bool,
    health_port: int | None,
    health_host: str | None,
    log_format: str,
) -> None:
    """Run a pipeline, or a kpipe.App.

    With neither APP nor --config, the environment describes it: KAFKA_BOOTSTRAP_SERVERS,
    KAFKA_CONSUMER_GROUP, KAFKA_TOPIC, PROCESSOR_PIPELINE, KPIPE_FORMAT, KPIPE_REGISTRY and
    KPIPE_SINK.

    SIGINT or SIGTERM stops it gracefully, and a second signal at once.
    """
    if app is not None and config is not None:
        raise click.UsageError("Give APP or --config, not both.")
    if app is None and config is None and not os.environ.get("KAFKA_TOPIC"):
        raise click.UsageError("Say what to run: give APP or --config FILE, or set KAFKA_TOPIC.")
    if health_host is not None and health_port is None:
        raise click.UsageError("--health-host goes with --health-port.")
    health = health_port is not None and {"port": health_port, "host": health_host or "127.0.0.1"}
    with json_logs() if log_format == "json" else nullcontext():
        run_app(app, config, workers, until_caught_up, health or None)


@click.command()
@click.option("--bootstrap-servers", metavar="HOST:PORT", help="Use this cluster instead.")
@click.option("--orders", type=click.IntRange(1, 100_000), default=30_000, show_default=True)
@click.option(
    "--mode",
    type=click.Choice(["key_ordered", "sequential", "parallel"]),
    default="key_ordered",
    help="With parallel, the check of each key's order fails.",
)
@click.option("--formats", is_flag=True, help="Run JSON, Avro and Protobuf side by side instead.")
@click.option("--dashboard", is_flag=True, help="Serve the dashboard for two instances instead.")
def demo(
    bootstrap_servers: str | None, orders: int, mode: str, formats: bool, dashboard: bool
) -> None:
    """Run a pipeline on an embedded broker, and check its output."""
    if formats and (bootstrap_servers or mode != "key_ordered"):
        raise click.UsageError("--formats goes without --bootstrap-servers and --mode.")
    if dashboard and (formats or bootstrap_servers or mode != "key_ordered"):
        raise click.UsageError("--dashboard goes without other options.")
    if dashboard:
        run_dashboard_demo()
    elif formats:
        run_formats_demo(orders)
    else:
        run_demo(bootstrap_servers, orders, mode)


@click.command()
@click.option(
    "--topic",
    "topics",
    type=notation.topic_with_partitions,
    metavar="NAME[:PARTITIONS]",
    multiple=True,
    help="Create this topic, with one partition unless told. May be repeated.",
)
def broker(topics: tuple[tuple[str, int], ...]) -> None:
    """Run the embedded broker in the foreground.

    It listens on loopback, and keeps about 5 MiB a partition, in memory.
    """
    serve(topics)


@click.command()
def plugins() -> None:
    """List what the installed plugins offer.

    It fails if a plugin is broken, or two offer the same name.
    """
    show_offers()


@click.command()
@_app
@_json("one JSON document")
def lag(app: str, as_json: bool) -> None:
    """Show how far behind each partition is."""
    show_lag(app, as_json)


@click.command()
@_app
@_place
@_json("a line of JSON for the record")
def peek(app: str, place: notation.Place, as_json: bool) -> None:
    """Show one record, decoded.

    PLACE is topic[partition]@offset, such as 'orders[3]@1041'.
    """
    show_record(app, place, as_json)


@click.command()
@_app
@_place
@_execute
def skip(app: str, place: notation.Place, execute: bool) -> None:
    """Mark one record as settled, so that it never runs.

    PLACE is topic[partition]@offset, such as 'orders[3]@1041'. Stop the pipeline first.
    """
    skip_record(app, place, execute)


@click.command()
@_app
@click.option(
    "--to",
    type=notation.target,
    metavar="WHEN",
    help=notation.TARGET_HELP,
)
@click.option("--topic", "topics", metavar="NAME", multiple=True, help="Only these topics.")
@click.option(
    "--partition", "numbers", type=int, metavar="N", multiple=True, help="Only these partitions."
)
@click.option(
    "--restore",
    type=notation.position,
    metavar="POSITION",
    multiple=True,
    help="In place of --to: an exact position, as an undo gives it.",
)
@_execute
def rewind(app: str, execute: bool, **choice: Any) -> None:
    """Move a stopped pipeline's positions, back or forward."""
    if choice["restore"] and (choice["to"] is not None or choice["topics"] or choice["numbers"]):
        raise click.UsageError("--restore goes without --to, --topic and --partition.")
    if not choice["restore"] and choice["to"] is None:
        raise click.UsageError("Say where to, for example --to earliest or --to 2h.")
    if positions := choice.pop("restore"):
        restore_positions(app, dict(positions), execute)
    else:
        rewind_to(app, execute=execute, **choice)


@click.group()
def dlq() -> None:
    """List and replay dead letters."""


@dlq.command("list")
@_app
@_letter_filters
@_json("a line of JSON for each letter")
def list_letters(app: str, as_json: bool, **filters: Any) -> None:
    """Show a pipeline's dead letters, grouped by error."""
    show_letters(app, Selection(**filters), as_json)


@dlq.command()
@_app
@_letter_filters
@click.option(
    "--assume-topic",
    metavar="TOPIC",
    help="Take letters that have no x-dlq headers as this pipeline's, from this topic.",
)
@click.option("--to-source", is_flag=True, help="Republish them to their topics instead.")
@_execute
def replay(app: str, to_source: bool, execute: bool, **filters: Any) -> None:
    """Run dead letters through this pipeline again.

    It stops at the letters that are there when it starts, and remembers which it has replayed.
    """
    replay_letters(app, Selection(**filters), to_source, execute)
