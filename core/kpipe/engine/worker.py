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
from kpipe.engine.chain import is_pending, run_chain
from kpipe.engine.desk import Desk
from kpipe.engine.links import Call
from kpipe.functions import is_async, name_of
from kpipe.record import DROP
from kpipe.steps import OBSERVER

log = logging.getLogger("kpipe")

# How long a worker may run record after record, with no other getting a turn, before it rests.
SPRINT_SECONDS = 0.002
_STREAK_SECONDS = 0.001
_LONGEST_STREAK = 256
_FIRST_LOCK_PAUSE_SECONDS = 0.00002
_LONGEST_LOCK_PAUSE_SECONDS = 0.002


class Driver(ABC):
    """Gives workers their threads or their loop, and decides how many are awake."""

    def __init__(self, desk: Desk, limit: int, has_loop: bool) -> None:
        self.desk = desk
        self.has_loop = has_loop
        self.limit = limit
        self.answer = desk.answer
        self.last: Worker | None = None  # to finish a task
        self.crowded = False  # one worker is keeping up alone, so the others should rest
        self.contended = False  # a worker has waited long for the lock, so more would not help
        self.over_limit = False  # it was lowered, and more workers than that are still awake
        self.timers: list[Callable[[float, int], object]] = []  # of instruments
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
        return self.desk.scheduler.dispatcher.has_work(self.desk.clock())

    def blame(self, worker: "Worker", error: BaseException) -> BaseException:
        """What to record for an exception that left a task."""
        return error

    def observer(self, fn: Call) -> Call:
        if id(fn) not in self._observers:
            self._observers[id(fn)] = fn if is_async(fn) else self.adapt(fn, may_run_inline=True)
        return self._observers[id(fn)]


class Worker:
    __slots__ = ("_reach", "cancelled", "closers", "driver", "handle", "stacks", "task")

    handle: Any  # the driver's

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.task: Task | None = None
        self.cancelled = False
        self._reach = 0  # how many records to go through in one streak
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
        desk = driver.desk
        scheduler, dispatcher = desk.scheduler, desk.scheduler.dispatcher
        take, finish_job = scheduler.take, scheduler.finish_job
        acquire, release = desk.lock.bare.acquire, desk.lock.bare.release
        task: Task | None = None
        outcome: Any = None
        rests = False
        clock = desk.clock
        streak: Streak | None = None
        started = now = clock()
        sprint_ends = now + SPRINT_SECONDS
        while True:
            if not acquire(False):
                self._wait_for_lock()
            try:
                if scheduler.streak is not None:
                    scheduler.end_streak()
                if type(task) is Job:
                    finish_job(task, outcome, now)
                elif type(task) is Batch:
                    scheduler.finish_batch(task, outcome, now)
                elif type(task) is Chore:
                    scheduler.finish_chore(task, outcome)
                records = 1 if streak is None else 1 + streak.reached
                timed = driver.timers and type(task) is Job
                task = self.task = None if rests else take(now)
                streak = None
                if self._reach and type(task) is Job:
                    streak = scheduler.begin_streak(task, self._reach)
            finally:
                release()
            if dispatcher.alert:
                dispatcher.alert = False
                desk.pacer_bell.ring()
            if timed:
                driver.record_duration((now - started) / records, records)
            if task is None:
                return rests
            task.worker = self
            try:
                if type(task) is Job:
                    outcome = await run_chain(task, None, None, None, driver, streak)
                elif type(task) is Batch:
                    if driver.awake < driver.limit and driver.has_work():
                        driver.kick()  # this worker left a job for the batch
                    outcome = await write_batch(task, driver)
                elif type(task) is Chore:
                    outcome = await self._tell_observers(task)
            except BaseException as error:
                if desk.closed or _is_being_closed(error):
                    return False
                outcome = self._failed(task, driver.blame(self, error))
            started, now = now, clock()
            if driver.last is self:
                rests = now > sprint_ends
                if type(task) is not Batch:
                    # What a streak does not get to, after a failure, was looked at for nothing.
                    went_well = type(task) is Job and not (task.outputs and task.outputs.failures)
                    if not went_well or now - started > _STREAK_SECONDS:
                        self._reach //= 2
                    elif self._reach < _LONGEST_STREAK:
                        self._reach = 2 * self._reach + 1
            else:
                driver.last, sprint_ends = self, now + SPRINT_SECONDS
                self._reach //= 2
                rests = driver.crowded or self.cancelled or driver.over_limit

    def _wait_for_lock(self) -> None:
        """A thread that blocks on a lock gets it before it has the GIL back. Among busy threads
        that becomes a context switch for every record, and never ends. So this one only tries."""
        pause = _FIRST_LOCK_PAUSE_SECONDS
        while not self.driver.desk.lock.bare.acquire(False):
            sleep(pause)
            pause = min(2 * pause, _LONGEST_LOCK_PAUSE_SECONDS)
            self.driver.contended |= pause == _LONGEST_LOCK_PAUSE_SECONDS

    def _failed(self, task: Task, error: BaseException) -> object:
        if type(task) is Job:
            task.open_outputs().failures += (Failure(error, task.step),)
        return error if type(task) is Batch else False

    async def _tell_observers(self, chore: Chore) -> bool:
        result = None
        for fn, argument in chore.calls:
            try:
                result = self.driver.observer(fn)(argument)
                while is_pending(result, "An observer", OBSERVER):
                    result = await self.driver.wait(result)
            except Exception:
                result = None
                log.exception("%s raised, which changes nothing.", name_of(fn))
        return result is DROP


def _is_being_closed(error: BaseException) -> bool:
    """Whether Python is closing the worker's coroutine, rather than a function raising this."""
    trace = error.__traceback__
    return isinstance(error, GeneratorExit) and trace is not None and trace.tb_next is None
