"""Runs a pipeline in the foreground, with a progress bar on a terminal."""

import logging
import sys
from collections.abc import Collection, Mapping
from functools import partial
from time import monotonic
from typing import Any

import click
lazy from rich.progress import BarColumn, Progress, TextColumn
lazy from rich.table import Column

from kpipe.applications.app import App
from kpipe.applications.handlers import watched_by
from kpipe.cli.app import as_pipeline, configured, find, load_pipeline
from kpipe.cli.root import Failure
from kpipe.cli.terminal import console, counted, note, print_users_traceback
from kpipe.errors import PipelineError
from kpipe.handle import Handle
from kpipe.pipeline import Pipeline
from kpipe.plugins import resolve
from kpipe.status import Metrics
lazy from kpipe.applications.workers import run_workers

_REFRESH_SECONDS = 0.1


def run_app(
    app: str | None,
    config: str | None,
    workers: int | None,
    until_caught_up: bool,
    health: Mapping[str, Any] | None = None,
) -> None:
    load, explain = partial(_load, app, config), partial(_explain, app or config)
    if app is not None and isinstance(found := find(app, logging.INFO), App):
        if workers is not None:
            raise click.UsageError("An App has a process for each handler. Leave --workers out.")
        if health is not None:
            found.serve_health(**health)
        plans = [handler.pipeline.plan for handler in found.handlers.values()]
        jobs = sum(plan.ends_by_itself(until_caught_up) for plan in plans)
        _conclude(found.run(until_caught_up=until_caught_up).values(), jobs)
        return
    pipeline = load() if app is None else as_pipeline(app, found)
    if health is not None:
        pipeline = watched_by(resolve("instruments", "health", **health), pipeline)
    ends = pipeline.plan.ends_by_itself(until_caught_up)
    jobs = (workers or 1) if ends else 0
    if workers is not None:
        _conclude(run_workers(pipeline, load, workers, until_caught_up, explain), jobs)
        return
    try:
        _conclude([run_to_end(pipeline) if ends else pipeline.run()], jobs)
    except PipelineError as error:
        raise Failure(explain(error)) from None


def _load(app: str | None, config: str | None) -> Pipeline:
    return configured(config, logging.INFO) if app is None else load_pipeline(app, logging.INFO)


def _explain(app: str | None, error: PipelineError) -> str:
    print_users_traceback(error.__cause__)
    return str(error.args[0]) if app is None else error.explain(app)


def _conclude(runs: Collection[Metrics], jobs: int) -> None:
    """`jobs` is how many runs were to end by themselves."""

    def total(name: str) -> int:
        return sum(metrics[name] for metrics in runs)

    # A partition that was lost or never reached adds no lag, which is not to say it has none.
    is_known = total("lag") or total("caught_up") == len(runs) > 0
    lag = f" Lag: {total('lag'):,}." if is_known else ""
    note(
        f"Stopped after {counted(total('messages_received'), 'record')}: "
        f"{total('messages_processed'):,} processed, {total('messages_filtered'):,} filtered, "
        f"{total('dead_lettered'):,} dead-lettered, {total('messages_skipped'):,} skipped.{lag}"
    )
    if total("caught_up") < jobs:
        raise Failure("It was stopped before its end. The same command goes on from there.")


def run_to_end(pipeline: Pipeline) -> Metrics:
    """Returns when it has caught up, or when a signal has stopped it."""
    return pipeline.run(until_caught_up=True, on_start=_watch if sys.stderr.isatty() else None)


def _watch(handle: Handle) -> None:
    figures = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    bar = Progress(
        BarColumn(bar_width=None, table_column=Column(ratio=1)),
        figures,
        console=console(stderr=True),
        expand=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),  # or data that is piped would end up on stderr
    )
    task = bar.add_task("starting", total=None)
    first_record_at, stopped = None, False
    with bar:
        while not stopped:
            waited_from = monotonic()
            stopped = handle.await_shutdown(_REFRESH_SECONDS)
            now, state = handle.metrics(), handle.health().state
            done = now.messages_received - now.in_flight
            if now.messages_received and first_record_at is None:
                first_record_at = waited_from
            if first_record_at is None:
                bar.update(task, description=state, total=0 if stopped else None, refresh=True)
                continue
            rate = done / (monotonic() - first_record_at)
            text = f"{done:,} done  {rate:,.0f}/s  lag {now.lag:,}  in flight {now.in_flight:,}"
            if state not in ("running", "idle", "stopped"):
                text += f"  {state}"
            bar.update(task, description=text, completed=done, total=done + now.lag, refresh=True)
