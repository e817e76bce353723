"""Runs workers as tasks on an event loop, for pipelines with an async function."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from kpipe.decisions.tasks import Task
from kpipe.engine.calls import CallPool
from kpipe.engine.desk import Desk
from kpipe.engine.links import Call
from kpipe.engine.worker import Driver, Worker
from kpipe.errors import ConfigError
from kpipe.settings import MOST_THREADS

# A turn of the loop that takes longer shows that the CPU is the limit, and workers only add to it.
_BUSY_TURN_SECONDS = 0.002
_MOST_WOKEN_IN_A_TURN = 64
_FEW_RECORDS_IN_A_TURN = 100

_CHEAP_CALL_SECONDS = 0.00005
_MOST_DEBT_SECONDS = 0.02
_FIRST_PROBATION_CALLS = 200


class _ThreadCall:
    outcome: tuple[BaseException | None, Any] | None = None
    waiter: asyncio.Future[None]


class LoopDriver(Driver):
    """One worker runs until it awaits. More are woken while work waits and the loop has time."""

    def __init__(
        self, desk: Desk, limit: int, loop: asyncio.AbstractEventLoop, is_host: bool
    ) -> None:
        super().__init__(desk, limit, has_loop=True)
        self._loop = loop
        self._is_host = is_host
        self._workers: set[Worker] = set()
        self._asleep: list[asyncio.Future[None]] = []
        self._growth_asked_at: float | None = None
        self._finished_before = 0
        self._pools: list[CallPool] = []
        self._threads = self.threads_beside_loop()
        self._returned: deque[tuple[_ThreadCall, Any]] = deque()
        self._collecting = False

    @property
    def awake(self) -> int:
        return len(self._workers) - len(self._asleep)

    def threads_beside_loop(self) -> CallPool:
        self._pools.append(CallPool(self.desk, "call", MOST_THREADS))
        return self._pools[-1]

    def wait(self, pending: Any) -> Awaitable[Any]:
        if isinstance(pending, Future):
            return asyncio.shield(asyncio.wrap_future(pending))  # others may wait for it too
        return pending  # type: ignore[no-any-return]

    def _soon(self, callback: Any, *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def kick(self) -> None:
        if self._growth_asked_at is None:
            self._growth_asked_at = monotonic()
            self._soon(self._grow)

    def _grow(self) -> None:
        """When this runs, every worker is asleep, resting or in a user's await."""
        now, asked_at, self._growth_asked_at = monotonic(), self._growth_asked_at, None
        awake, scheduler = self.awake, self.desk.scheduler
        if self.crowded or self.desk.closed or awake >= self.limit:
            return
        if not self.has_work():
            return
        finished = scheduler.counts.finished
        if not awake or now - (asked_at or now) < _BUSY_TURN_SECONDS:
            count = min(max(awake, 1), _MOST_WOKEN_IN_A_TURN, self.limit - awake)
        else:  # a loop that is busy with something else must not leave us at one worker
            count = int(finished - self._finished_before < _FEW_RECORDS_IN_A_TURN)
        self._finished_before = finished
        for _ in range(count):
            self._wake()
        self._growth_asked_at = now
        self._loop.call_soon(self._grow)

    def _wake(self) -> None:
        if self._asleep:
            if not (sleeper := self._asleep.pop()).done():
                sleeper.set_result(None)
            return
        worker = Worker(self)
        self._workers.add(worker)
        worker.handle = self._loop.create_task(
            self._serve(worker), context=self.desk.context.copy()
        )

    async def _serve(self, worker: Worker) -> None:
        try:
            while not self.desk.closed:
                rests = await worker.work()
                if worker.cancelled:
                    worker.cancelled = False
                    worker.handle.uncancel()
                elif rests and not self.crowded and not self.is_one_too_many():
                    await self._let_the_loop_turn()
                else:
                    self.desk.poller_bell.ring()
                    self._asleep.append(sleeper := self._loop.create_future())
                    if not self.crowded and self.has_work():
                        self.kick()
                    await sleeper
        except Exception as error:
            self.desk.fail_in("A worker", error)
        finally:
            self._workers.remove(worker)
            await worker.close()

    async def _let_the_loop_turn(self) -> None:
        self.crowded = True
        try:
            await asyncio.sleep(0)
        finally:
            self.crowded = False
        self.kick()  # its next record may block

    def cancel(self, task: Task) -> None:
        self._soon(self._cancel, task)

    def _cancel(self, task: Task) -> None:
        if task.worker.task is task and not task.worker.cancelled:
            self._interrupt(task.worker)

    def _interrupt(self, worker: Worker) -> None:
        worker.cancelled, self.last = True, None
        worker.handle.cancel()

    def is_interruption(self, error: BaseException) -> bool:
        task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
        return bool(task and task.cancelling()) or super().is_interruption(error)

    def blame(self, worker: Worker, error: BaseException) -> BaseException:
        if not isinstance(error, asyncio.CancelledError) or worker.cancelled:
            return error
        if worker.handle.cancelling():
            worker.cancelled, self.last = True, None
            blamed: Exception = ConfigError("the worker's task was cancelled from outside")
        else:
            blamed = RuntimeError("the call awaited something that was cancelled")
        blamed.__cause__ = error
        return blamed

    def close(self) -> None:
        for pool in self._pools:
            pool.close()
        self._soon(self._interrupt_all)

    def _interrupt_all(self) -> None:
        for worker in self._workers:
            self._interrupt(worker)

    def adapt(self, fn: Call, *, may_run_inline: bool) -> Call:
        if self._is_host or not may_run_inline:
            return partial(self.on_thread, fn)
        return _InlineWhileCheap(fn, self).call

    async def on_thread(self, fn: Call, item: Any) -> Any:
        call = _ThreadCall()
        self._threads.put(partial(contextvars.copy_context().run, self._call, fn, item, call))
        while call.outcome is None:  # asyncio.shield would do, at twice the cost
            call.waiter = self._loop.create_future()
            try:
                await call.waiter
            except asyncio.CancelledError:
                # The thread runs on, and its lane must wait for it.
                if self.desk.closed:
                    raise
        error, result = call.outcome
        if error is not None:
            call.outcome = None  # the traceback is about to hold this frame
            try:
                raise error
            finally:
                del error
        return result

    def _call(self, fn: Call, item: Any, call: _ThreadCall) -> None:
        try:
            self._returned.append((call, (None, fn(item))))
        except BaseException as error:
            self._returned.append((call, (error, None)))
        if not self._collecting:  # waking the loop costs far more than a cheap call
            self._collecting = True
            self._soon(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._returned:
            call, outcome = self._returned.popleft()
            call.outcome = outcome
            if not call.waiter.done():
                call.waiter.set_result(None)


class _InlineWhileCheap:
    """A plain function starts on threads, and runs on the loop for as long as it proves cheap."""

    def __init__(self, fn: Call, driver: LoopDriver) -> None:
        self._fn = fn
        self._driver = driver
        self._probation = self._calls_to_go = _FIRST_PROBATION_CALLS
        self._debt = 0.0  # time beyond cheap calls', which cheap calls pay off

    def call(self, item: Any) -> Any:
        if self._calls_to_go > 0:
            return self._driver.on_thread(self._timed, item)
        return self._timed(item)

    def _timed(self, item: Any) -> Any:
        started = monotonic()
        try:
            return self._fn(item)
        finally:
            excess = monotonic() - started - _CHEAP_CALL_SECONDS
            if self._calls_to_go > 0:
                self._calls_to_go = self._probation if excess > 0 else self._calls_to_go - 1
            elif excess > 0 or self._debt > 0:
                self._debt += excess
                if self._debt > _MOST_DEBT_SECONDS:
                    self._probation *= 4
                    self._calls_to_go, self._debt = self._probation, 0.0
