"""The ways to build and run one pipeline, by the option `interface`. None returns."""

import json
import sys
import tempfile
from pathlib import Path

import kpipe
from benchmarks.contenders import progress
from benchmarks.contenders import work as functions

CONFIGURATION = """
[kafka]
"bootstrap.servers" = "{servers}"
"group.id" = "{group}"

[[sources]]
topics = {topics}

[[sinks]]
use = "bench"
work = "{work}"
"""


def multi(stream, work, job):
    kpipe.multi(job.consumer).json(job.topics, lambda route: route.to_custom(work)).run()


def named(stream, steps, sink):
    registry = kpipe.Registry()
    for name, step in steps.items():
        registry.operators.register(name, step)
    registry.sinks.register("sink", sink)
    return registry.pipeline(stream, list(steps), sink="sink")


def registry(stream, work, job):
    named(stream, {}, work).run()


@kpipe.hookimpl
def kpipe_sinks():
    return {"bench": lambda work: getattr(functions, work)}


def config(stream, work, job):
    """A file can name only installed sinks, so this module is installed as a plugin first."""
    from kpipe.cli import main

    folder = Path(tempfile.mkdtemp())
    (installed := folder / "bench-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: bench\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[kpipe]\nbench = {__name__}\n")
    sys.path.append(str(folder))
    facts = {"servers": job.servers, "group": job.consumer["group.id"], "work": job.work}
    (file := folder / "kpipe.toml").write_text(
        CONFIGURATION.format(**facts, topics=json.dumps(job.topics))
    )
    main(["run", "--config", str(file)])


def app(stream, work, job):
    application = kpipe.App(job.consumer)
    application.register(id=job.consumer["group.id"], topic=job.topics, handler=work, parser="json")
    progress.follow_fork(job)
    application.run()


def service(stream, work, job):
    from benchmarks.contenders.service import serve

    serve(stream.to_custom(work))


def start(stream, work, job):
    stream.to_custom(work).start().await_shutdown()
