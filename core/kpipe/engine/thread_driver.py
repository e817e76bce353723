"""Runs workers on threads, for pipelines whose functions are all plain."""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from kpipe.decisions.tasks import Task
from kpipe.engine.desk import Bell, Desk
from kpipe.engine.links import Call
from kpipe.engine.worker import Driver, Worker

log = logging.getLogger("kpipe")

T = TypeVar("T")

_PROBE_SECONDS = 0.0005
_SATURATED_WAIT_SECONDS = 0.02
_BUSY_SHARE_OF_A_CORE = 0.25
_QUICK_RECORDS_IN_A_SPRINT = 40


def block_on(pending: Any, loop: asyncio.AbstractEventLoop) -> Any:
    """Waits, on a thread, for a future or for an awaitable that runs on `loop`."""

    async def awaited() -> Any:
        return await pending

    if isinstance(pending, Future):
        return pending.result()
    return asyncio.run_coroutine_threadsafe(awaited(), loop).result()


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a worker on a thread cannot suspend")


class ThreadDriver(Driver):
    """One worker runs until it blocks. More are woken while work waits and the GIL is free, so a
    quick function runs on one thread, at the speed of a loop, and a slow one gets concurrency."""

    def __init__(self, desk: Desk, limit: int, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(desk, limit, has_loop=False)
        self._loop = loop
        self._lock = threading.Lock()
        self._awake = 0
        self._asleep: list[Worker] = []
        self._cpu_clocks: list[int] = []
        self._last_to_rest: Worker | None = None
        self._bell = Bell()
        desk.spawn("foreman", self._add_workers_while_useful)

    def adapt(self, fn: Call, *, may_run_inline: bool) -> Call:
        return fn

    async def wait(self, pending: Any) -> Any:
        return block_on(pending, self._loop)

    def cancel(self, task: Task) -> None:
        """A thread cannot be interrupted. The scheduler ignores what it reports."""

    def kick(self) -> None:
        if not self._awake:
            self._wake(1)
        self._bell.ring()

    def close(self) -> None:
        self._bell.ring()
        with self._lock:
            for worker in self._asleep:
                worker.handle.ring()

    def _wake(self, count: int) -> None:
        for _ in range(count):
            with self._lock:
                if self._awake >= self.limit or self.desk.closed:
                    return
                self._awake += 1
                worker = self._asleep.pop() if self._asleep else None
            if worker is None:
                self._hire()
            else:
                worker.handle.ring()

    def _hire(self) -> None:
        try:
            self.desk.spawn("worker", self._serve)
        except RuntimeError as error:  # the system's limit on threads
            with self._lock:
                self._awake -= 1
                self.limit = self._awake
            if not self.limit:
                raise
            log.warning("%s stays at %d threads: %s", self.desk.plan.name, self.limit, error)

    def _serve(self) -> None:
        worker = Worker(self)
        worker.handle = Bell()
        if sys.platform == "linux":
            self._cpu_clocks.append(time.pthread_getcpuclockid(threading.get_ident()))
        counts = self.desk.scheduler.counts
        while True:
            before = counts.processed + counts.filtered
            while _run(worker.work()) and not self._is_surplus(worker, before):
                before = counts.processed + counts.filtered
            with self._lock:
                if self.desk.closed:
                    return
                self._awake -= 1
                self._asleep.append(worker)
            self.desk.poller_bell.ring()
            if self._has_work():
                self.kick()
            worker.handle.wait()

    def _is_surplus(self, worker: Worker, finished_before: int) -> bool:
        """Two threads that both run quick records only take the GIL from each other."""
        counts = self.desk.scheduler.counts
        if counts.processed + counts.filtered - finished_before < _QUICK_RECORDS_IN_A_SPRINT:
            return False
        rival, self._last_to_rest = self._last_to_rest, worker
        return self._awake > 1 and rival is not worker and rival not in self._asleep

    def _has_work(self) -> bool:
        return self.desk.scheduler.dispatcher.has_work(monotonic())

    def _add_workers_while_useful(self) -> None:
        while not self.desk.closed:
            self._bell.wait()
            while self._awake < self.limit and self._has_work() and not self.desk.closed:
                if self._is_saturated():
                    time.sleep(_SATURATED_WAIT_SECONDS)
                elif self._has_work():
                    self._wake(max(self._awake, 1))

    def _is_saturated(self) -> bool:
        """Whether the GIL is hard to get, and the workers are the reason."""
        started, cpu_before = monotonic(), self._cpu_seconds()
        time.sleep(_PROBE_SECONDS)
        waited = monotonic() - started
        is_late = waited > 0.8 * sys.getswitchinterval()
        return is_late and self._cpu_seconds() - cpu_before > _BUSY_SHARE_OF_A_CORE * waited

    def _cpu_seconds(self) -> float:
        if sys.platform == "linux":
            with suppress(OSError):  # a worker has ended
                return sum(map(time.clock_gettime, self._cpu_clocks))
        return time.process_time()
