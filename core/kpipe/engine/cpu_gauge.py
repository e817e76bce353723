"""Tells whether worker threads are blocked, so that more would help, or are busy with the GIL."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from kpipe.decisions.effects import Counts

_PROBE_SECONDS = 0.0005
_WINDOW_SECONDS = 0.01
_WORKERS_BUSY_SHARE = 0.25  # of one core
_PROCESS_BUSY_SHARE = 0.75
# A record that takes more CPU than this may spend it in C code that has let go of the GIL.
_LIGHT_RECORD_SECONDS = 0.0001


class _Reading(NamedTuple):
    at: float
    worker_seconds: float
    process_seconds: float
    finished: int


class CpuGauge:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._clocks: list[int] = []
        self._seconds_of_ended = 0.0
        self._older = self._newer = self._read()

    @contextmanager
    def watching_this_thread(self) -> Iterator[None]:
        if sys.platform != "linux":
            yield
            return
        self._clocks.append(clock := time.pthread_getcpuclockid(threading.get_ident()))
        try:
            yield
        finally:
            self._seconds_of_ended += time.thread_time()
            self._clocks.remove(clock)

    def load(self) -> Literal["blocked", "busy", "full"]:
        """`busy` workers may have room to spare, or may be sharing a core with another process.

        It sleeps for a moment, to see how long the GIL takes to come back.
        """
        started = time.monotonic()
        time.sleep(_PROBE_SECONDS)
        gil_is_scarce = time.monotonic() - started > 0.8 * sys.getswitchinterval()
        now = self._read()
        if now.at - self._newer.at > _WINDOW_SECONDS:
            self._older, self._newer = self._newer, now
        elapsed, workers, process, finished = (a - b for a, b in zip(now, self._older, strict=True))
        if workers < _WORKERS_BUSY_SHARE * elapsed:  # whatever keeps the GIL, it is not they
            return "blocked"
        is_light = workers < finished * _LIGHT_RECORD_SECONDS
        if gil_is_scarce or (is_light and process > _PROCESS_BUSY_SHARE * elapsed):
            return "full"
        return "busy" if is_light else "blocked"

    def _read(self) -> _Reading:
        workers = process = time.process_time()
        if sys.platform == "linux":
            with suppress(OSError):  # a worker has ended
                workers = sum(map(time.clock_gettime, self._clocks), self._seconds_of_ended)
        return _Reading(time.monotonic(), workers, process, self._counts.finished)
