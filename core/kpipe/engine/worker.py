"""A long-lived worker: it pulls tasks from the scheduler until there are none."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from time import sleep
from typing import Any

from kpipe.decisions.streak import Streak
from kpipe.decisions.tasks import Batch, Chore, Failure, Job, Task
from kpipe.engine.batch_call import write_batch
from kpipe.engine.calls import CallPool
from kpipe.engine.chain import run_chain
from kpipe.engine.desk import Desk
from kpipe.engine.links import Call
from kpipe.engine.observers import Teller
from kpipe.functions import is_async
from kpipe.record import DROP

log = logging.getLogger("kpipe")

# How long a worker may run record after record, with no other getting a turn, before it rests.
SPRINT_SECONDS = 0.002
_FIRST_LOCK_PAUSE_SECONDS = 0.00002
_LONGEST_LOCK_PAUSE_SECONDS = 0.002


class Driver(ABC):
    """Gives workers their threads or their loop, and decides how many are awake."""

    def __init__(self, desk: Desk, limit: int, has_loop: bool) -> None:
        self.desk = desk
        self.has_loop = has_loop
        self.limit = limit
        self.answer = desk.answer
        self.dispatcher = desk.scheduler.dispatcher
        self.last: Worker | None = None  # to finish a task
        self.crowded = False  # one worker is keeping up alone, so the others should rest
        self.contended = False  # a worker has waited long for the lock, so more would not help
        self.over_limit = False  # it was lowered, and more workers than that are still awake
        self.timers: list[Callable[[float, int], object]] = []  # of instruments
        self.teller = Teller(self.wait, self.is_interruption, self._observer)
        self._observers: dict[int, Call] = {}

    @abstractmethod
    def kick(self) -> None:
        """There may be work. Any thread may call it."""

    @abstractmethod
    def cancel(self, task: Task) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def adapt(self, fn: Call, *, may_run_inline: bool) -> Call: ...

    @abstractmethod
    def wait(self, pending: Any) -> Awaitable[Any]: ...

    @property
    def awake(self) -> int:
        return 0

    def set_limit(self, limit: int) -> None:
        """Calls beyond a lower limit run to their end."""
        self.limit = limit
        self.over_limit = True
        self.kick()

    def is_one_too_many(self) -> bool:
        self.over_limit = self.awake > self.limit
        return self.over_limit

    def record_duration(self, seconds: float, records: int) -> None:
        for timer in self.timers:
            try:
                timer(seconds, records)
            except Exception:
                log.exception("An instrument raised, and is told no more durations.")
                self.timers = [other for other in self.timers if other is not timer]

    def threads_beside_loop(self) -> CallPool | None:
        return None

    def has_work(self) -> bool:
        return self.dispatcher.has_work(self.desk.clock())

    def blame(self, worker: Worker, error: BaseException) -> BaseException:
        """What to record for an exception that left a task."""
        return error

    def is_interruption(self, error: BaseException) -> bool:
        """Whether it was thrown into the running worker, rather than raised by a function."""
        return self.desk.closed

    def _observer(self, fn: Call) -> Call:
        if (adapted := self._observers.get(id(fn))) is None:
            adapted = fn if is_async(fn) else self.adapt(fn, may_run_inline=True)
            self._observers[id(fn)] = adapted
        return adapted


class Worker:
    __slots__ = ("_began", "_streak", "cancelled", "closers", "driver", "handle", "stacks", "task")

    handle: Any  # the driver's

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.task: Task | None = None
        self.cancelled = False
        self._streak: Streak | None = None
        self._began = 0.0  # its task, as far as anything asks
        self.stacks: dict[object, Any] = {}  # of middleware
        self.closers = AsyncExitStack()

    async def close(self) -> None:
        try:
            await self.closers.aclose()
        except Exception as error:
            self.driver.desk.fail_in("Closing a middleware", error)

    async def work(self) -> bool:
        """Returns False when there is nothing to do, and True when it is time to rest."""
        driver = self.driver
        outcome: Any = None
        rests = False
        sprint_ends = driver.desk.clock() + SPRINT_SECONDS
        has_next = False
        while True:
            streak = None if has_next else self._exchange(outcome, rests)
            has_next, outcome = False, None  # an error's traceback leads back to this frame
            if (task := self.task) is None:
                return rests
            task.worker = self
            try:
                if type(task) is Job:
                    next_job = self._next_dealt if streak is None else None
                    outcome = await run_chain(task, None, None, None, driver, streak, next_job)
                elif type(task) is Batch:
                    if driver.awake < driver.limit and driver.has_work():
                        driver.kick()  # this worker left a job for the batch
                    outcome = await write_batch(task, driver)
                elif type(task) is Chore:
                    outcome = await driver.teller.tell(task.calls) is DROP
            except BaseException as error:
                if driver.desk.closed or _is_being_closed(error):
                    return False
                error = driver.blame(self, error)
                outcome = self._failed(error)
                if has_next := streak is None and self._go_on_after_failure(error):
                    continue
            now = driver.desk.clock()
            if driver.last is self:
                rests = now > sprint_ends
            else:
                driver.last, sprint_ends = self, now + SPRINT_SECONDS
                rests = driver.crowded or self.cancelled or driver.over_limit

    def _exchange(self, outcome: Any, rests: bool) -> Streak | None:
        """Reports its task, and takes another unless it rests."""
        driver, task = self.driver, self.task
        scheduler, lock = driver.desk.scheduler, driver.desk.lock.bare
        if type(task) is Job:
            task.passed = outcome
            driver.dispatcher.ended.append(task)
        elif type(task) is Batch:
            task.has_returned = True
        last_streak, self._streak = self._streak, None
        if not lock.acquire(False):
            self._wait_for_lock()
        try:
            scheduler.catch_up(now := driver.desk.clock())
            if type(task) is Batch:
                scheduler.finish_batch(task, outcome, now)
            elif type(task) is Chore:
                scheduler.finish_chore(task, outcome)
            taken = self.task = None if rests else scheduler.take(now)
            if type(taken) is Job and not (driver.crowded or driver.over_limit):
                self._streak = scheduler.lookahead.lay_out(taken, now)
        finally:
            lock.release()
        if driver.dispatcher.alert:
            driver.dispatcher.alert = False
            driver.desk.pacer_bell.ring()
        if driver.timers and type(task) is Job:
            self._report_time(now, 1 if last_streak is None else 1 + last_streak.reached)
        self._began = now
        return self._streak

    def _next_dealt(self, job: Job, passed: bool) -> Job | None:
        """Puts down `job` for one that has been dealt, if there is one."""
        driver = self.driver
        dispatcher = driver.dispatcher
        if not dispatcher.dealt or self.cancelled:
            return None
        job.passed = passed
        dispatcher.ended.append(job)  # first, so that whoever collects this deal sees it
        try:
            job = self.task = dispatcher.dealt.popleft()
        except IndexError:
            return None
        job.worker = self
        driver.last = self
        if driver.timers:
            self._report_time(driver.desk.clock(), 1)
        return job

    def _report_time(self, now: float, records: int) -> None:
        self.driver.record_duration((now - self._began) / records, records)
        self._began = now

    def _go_on_after_failure(self, error: BaseException) -> bool:
        job, judge = self.task, self.driver.desk.scheduler.judge
        if not (type(job) is Job and judge.can_wait(job, error)):
            return False
        return self._next_dealt(job, False) is not None

    def _wait_for_lock(self) -> None:
        """A thread that blocks on a lock gets it before it has the GIL back. Among busy threads
        that becomes a context switch for every record, and never ends. So this one only tries."""
        pause = _FIRST_LOCK_PAUSE_SECONDS
        while not self.driver.desk.lock.bare.acquire(False):
            sleep(pause)
            pause = min(2 * pause, _LONGEST_LOCK_PAUSE_SECONDS)
            self.driver.contended |= pause == _LONGEST_LOCK_PAUSE_SECONDS

    def _failed(self, error: BaseException) -> object:
        if type(task := self.task) is Job:
            task.open_outputs().failures += (Failure(error, task.step),)
        return error if type(task) is Batch else False


def _is_being_closed(error: BaseException) -> bool:
    """Whether Python is closing the worker's coroutine, rather than a function raising this."""
    trace = error.__traceback__
    return isinstance(error, GeneratorExit) and trace is not None and trace.tb_next is None
