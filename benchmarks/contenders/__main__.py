"""Runs one contender until it is killed, and reports its progress on standard output."""

import gc
import json
import sys
import uuid
from importlib import import_module
from types import SimpleNamespace

from benchmarks.contenders import progress, work


def main():
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    job.topics = job.topic.split(",")
    job.consumer = {
        "bootstrap.servers": job.servers,
        "group.id": f"bench-{uuid.uuid4()}",
        "auto.offset.reset": job.start,
    }
    program = import_module(f"benchmarks.contenders.{job.program}")
    if job.program != "kpipe" and job.options.get("interface") != "service":
        # kpipe's run() may tune the collector, so everyone else gets a tuned one too.
        # It doubles FastStream's rate and adds about a quarter to Bytewax's.
        gc.freeze()
        gc.set_threshold(100_000, 50, 100)
    progress.start(job)
    program.run(job, getattr(work, job.work))


main()
