"""Runs one contender until it is killed, and reports its progress on standard output."""

import gc
import json
import os
import sys
import threading
import time
import uuid
from importlib import import_module
from types import SimpleNamespace

from benchmarks.contenders import work


def report_to_harness():
    try:
        while True:
            time.sleep(0.05)
            sample = {
                "time": time.monotonic(),
                "count": work.counted(),
                "cpu": time.process_time() - time.thread_time(),
                "delays": [work.delays.popleft() for _ in range(len(work.delays))],
            }
            print(json.dumps(sample), flush=True)
    finally:
        os._exit(1)  # The harness has gone.


def report_to_person():
    while True:
        started, before = time.monotonic(), work.counted()
        time.sleep(1)
        rate = (work.counted() - before) / (time.monotonic() - started)
        print(f"{rate:,.0f} records/s", flush=True)


def main():
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    job.consumer = {
        "bootstrap.servers": job.servers,
        "group.id": f"bench-{uuid.uuid4()}",
        "auto.offset.reset": job.start,
    }
    program = import_module(f"benchmarks.contenders.{job.program}")
    if job.program != "kpipe":
        # kpipe's run() may tune the collector, so everyone else gets a tuned one too.
        # It doubles FastStream's rate and adds about a quarter to Bytewax's.
        gc.freeze()
        gc.set_threshold(100_000, 50, 100)
    report = report_to_harness if "--samples" in sys.argv else report_to_person
    threading.Thread(target=report, daemon=True).start()
    program.run(job, getattr(work, job.work))


main()
