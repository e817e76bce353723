"""Runs workers on threads, for pipelines whose functions are all plain."""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future
from typing import Any

from kpipe.decisions.tasks import Task
from kpipe.engine.calls import IDLE_THREAD_SECONDS, run_to_end
from kpipe.engine.cpu_gauge import CpuGauge
from kpipe.engine.desk import Bell, Desk
from kpipe.engine.links import Call
from kpipe.engine.worker import Driver, Worker

log = logging.getLogger("kpipe")


_BUSY_WAIT_SECONDS = 0.02
_QUICK_RECORDS_IN_A_SPRINT = 40


def block_on(pending: Any, loop: asyncio.AbstractEventLoop) -> Any:
    """Waits, on a thread, for a future or for an awaitable that runs on `loop`."""

    async def awaited() -> Any:
        return await pending

    if isinstance(pending, Future):
        return pending.result()
    return asyncio.run_coroutine_threadsafe(awaited(), loop).result()


class ThreadDriver(Driver):
    """One worker runs until it blocks. More are woken while work waits and the CPU has time, so a
    quick function runs on one thread, at the speed of a loop, and a slow one gets concurrency."""

    def __init__(self, desk: Desk, limit: int, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(desk, limit, has_loop=False)
        self._loop = loop
        self._lock = threading.Lock()
        self._awake = 0
        self._asleep: list[Worker] = []
        self._gauge = CpuGauge(desk.scheduler.counts)
        self._last_to_rest: Worker | None = None
        self._bell = Bell()
        desk.spawn("foreman", self._add_workers_while_useful)

    @property
    def awake(self) -> int:
        return self._awake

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
        counts = self.desk.scheduler.counts
        with self._gauge.watching_this_thread():
            while True:
                before = counts.finished
                while run_to_end(worker.work()) and not self._is_surplus(worker, before):
                    before = counts.finished
                if not self._sleep(worker):
                    break
        run_to_end(worker.close())

    def _sleep(self, worker: Worker) -> bool:
        """Returns whether it was woken. If not, it is needed no more."""
        with self._lock:
            if self.desk.closed:
                return False
            self._awake -= 1
            self._asleep.append(worker)
        self.desk.poller_bell.ring()
        if self.has_work():
            self.kick()
        while not worker.handle.wait(IDLE_THREAD_SECONDS):
            with self._lock:
                if worker in self._asleep[:-1]:
                    self._asleep.remove(worker)
                    return False
        return True

    def _is_surplus(self, worker: Worker, finished_before: int) -> bool:
        """Two threads that both run quick records only take the GIL from each other."""
        counts = self.desk.scheduler.counts
        if self.is_one_too_many():
            return True
        if counts.finished - finished_before < _QUICK_RECORDS_IN_A_SPRINT:
            return False
        rival, self._last_to_rest = self._last_to_rest, worker
        return self._awake > 1 and rival is not worker and rival not in self._asleep

    def _add_workers_while_useful(self) -> None:
        while not self.desk.closed:
            self._bell.wait()
            while self._awake < self.limit and self.has_work() and not self.desk.closed:
                load = "full" if self.contended else self._gauge.load()
                self.contended = False
                if load != "full" and self.has_work():
                    self._wake(max(self._awake, 1) if load == "blocked" else 1)
                if load != "blocked":
                    time.sleep(_BUSY_WAIT_SECONDS)
