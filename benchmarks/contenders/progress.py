"""A thread that reports the count of finished records, to the harness or to a person."""

import json
import os
import sys
import threading
import time

from benchmarks.contenders import work

_output = os.dup(1)  # A contender may send its own standard output elsewhere.
_handed_over = threading.Event()


def start(job):
    report = _to_harness if "--samples" in sys.argv else _to_person
    threading.Thread(target=report, args=[job], daemon=True).start()


def follow_fork(job):
    """The child of the next fork reports in this process's place."""
    os.register_at_fork(after_in_parent=_handed_over.set, after_in_child=lambda: start(job))


def _to_harness(job):
    try:
        while True:
            time.sleep(job.options.get("sample_every", 0.05))
            if _handed_over.is_set():
                return
            sample = {
                "time": time.monotonic(),
                "count": work.counted(),
                "cpu": time.process_time() - time.thread_time(),
                "delays": [work.delays.popleft() for _ in range(len(work.delays))],
            }
            os.write(_output, f"{json.dumps(sample)}\n".encode())
    except OSError:
        os._exit(1)  # The harness has gone.


def _to_person(job):
    while True:
        started, before = time.monotonic(), work.counted()
        time.sleep(1)
        if _handed_over.is_set():
            return
        rate = (work.counted() - before) / (time.monotonic() - started)
        os.write(_output, f"{rate:,.0f} records/s\n".encode())
