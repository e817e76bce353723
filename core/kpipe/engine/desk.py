"""What the engine's threads share: the scheduler under its lock, and the wish to pause or stop."""

import contextvars
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from kpipe.decisions.effects import SendDeadLetter
from kpipe.decisions.scheduler import Scheduler
from kpipe.decisions.tasks import Delivery
from kpipe.errors import PipelineError, describe
from kpipe.plan import Plan

log = logging.getLogger("kpipe")

_MOST_ERRORS_LOGGED = 3


class Bell:
    """Wakes one thread. Unlike an Event it never blocks the ringer, so signal handlers may ring."""

    def __init__(self) -> None:
        self._silence = threading.Lock()
        self._silence.acquire()
        self.rung = False

    def ring(self) -> None:
        if not self.rung:
            self.rung = True
            with suppress(RuntimeError):  # another has just rung
                self._silence.release()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it was rung."""
        if was_rung := self._silence.acquire(timeout=-1 if timeout is None else max(timeout, 0)):
            self.rung = False
        return was_rung


class SchedulerLock:
    """Held for every use of the scheduler, and never for I/O."""

    def __init__(self, desk: Desk) -> None:
        self.bare = threading.Lock()
        self._desk = desk

    def __enter__(self) -> None:
        self.bare.acquire()
        try:
            self._desk.scheduler.catch_up(self._desk.clock())
        except BaseException:
            self.bare.release()
            raise

    def __exit__(self, *_: object) -> None:
        self.bare.release()
        if self._desk.scheduler.dispatcher.alert:
            self._desk.pacer_bell.ring()


class Deadlines:
    """A stop's time limit, shared out so that each stage leaves some for the next."""

    def __init__(self, timeout: float) -> None:
        reserve = min(max(timeout / 5, 0.5), 3.0)
        self.drain = monotonic() + max(timeout - reserve, timeout / 2)
        self.commit = self.drain + reserve * 0.7
        self.end = self.drain + reserve


class Desk:
    def __init__(self, plan: Plan, scheduler: Scheduler, clock: Callable[[], float]) -> None:
        self.clock = clock  # the scheduler's time, which the test kit moves forward
        self.plan = plan
        self.scheduler = scheduler
        self.lock = SchedulerLock(self)
        self.answers: deque[tuple[Delivery | SendDeadLetter, BaseException | None]] = deque()
        self.pacer_bell = Bell()
        self.poller_bell = Bell()
        self.stop_bell = Bell()
        self.deadlines: Deadlines | None = None  # set once it is stopping
        self.error: PipelineError | None = None
        self.paused: frozenset[str | None] = frozenset()  # topics; None is all of them
        self.batch_delay = plan.settings.batch_delay
        self.closed = False  # the helper threads may end
        self.context = contextvars.copy_context()
        self._errors = 0
        self._own = threading.local()

    def answer(self, sent: Delivery | SendDeadLetter, error: BaseException | None) -> None:
        """Takes a late answer, on any thread. The pacer applies them in bulk."""
        self.answers.append((sent, error))
        if not self.pacer_bell.rung:
            self.pacer_bell.ring()

    def pause(self, topic: str | None) -> None:
        with self.lock:  # so that no record is taken after this returns
            self.paused |= {topic}
        self.poller_bell.ring()

    def resume(self, topic: str | None) -> None:
        with self.lock:
            if topic is None:
                self.paused = frozenset()
            elif None in self.paused:
                known = {*self.plan.topics.names, *(id.topic for id in self.scheduler.partitions)}
                self.paused = frozenset(known - {topic})
            else:
                self.paused -= {topic}
        self.poller_bell.ring()

    def is_paused(self, topic: str | None) -> bool:
        return None in self.paused or topic in self.paused

    def stop(self, timeout: float | None = None) -> None:
        """Begins the stop, or brings its deadline forward. A signal handler may call it."""
        wanted = Deadlines(self.plan.settings.shutdown_timeout if timeout is None else timeout)
        if self.deadlines is None or (timeout is not None and wanted.end < self.deadlines.end):
            self.deadlines = wanted
        self.stop_bell.ring()
        self.poller_bell.ring()

    def fail(self, error: PipelineError, cause: BaseException | None = None) -> None:
        """Stops the pipeline. The first error is the one that is raised."""
        if self.error is None:
            error.__cause__ = cause
            self.error = error
        self._errors += 1
        if self._errors <= _MOST_ERRORS_LOGGED:  # one fault can fail thousands of records
            log.error("%s is stopping. %s", self.plan.name, error.args[0])
        self.stop()

    def fail_in(self, where: str, cause: BaseException) -> None:
        self.fail(PipelineError(f"{where} failed: {describe(cause)}"), cause)

    def spawn(self, name: str, target: Callable[[], object]) -> threading.Thread:
        """A daemon, as a user's call may never return. If `target` raises, the pipeline stops."""

        def guarded() -> None:
            self._own.thread = True
            try:
                target()
            except BaseException as error:
                self.fail_in(f"kpipe's {name} thread", error)

        run = self.context.copy().run
        thread = threading.Thread(target=run, args=[guarded], name=f"kpipe-{name}", daemon=True)
        thread.start()
        return thread

    def is_own_thread(self) -> bool:
        return hasattr(self._own, "thread")
