"""The production scheduler, workers and pacer of one process, woken as the engine wakes them."""

from asyncio import CancelledError
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from kpipe import Reject
from kpipe.decisions import lookahead
from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.rate import RateLimit
from kpipe.decisions.scheduler import Scheduler
from kpipe.engine import pacer, worker
from kpipe.engine.compose import compose, prepare_route
from kpipe.engine.desk import Desk
from tests.simulation.clock import Thread

_LONGEST_WAIT_SECONDS = 0.1
_SLOWEST_RING_SECONDS = 0.002
_WAKING_SECONDS = 0.0002
_MOST_FRUITLESS_WAKINGS = 50


@contextmanager
def quiet_pacer():
    """It must not log, or sleep in real time. The logs are short, so streaks may be too."""
    with (
        patch.object(pacer, "sleep", lambda _: None),
        patch.object(pacer.log, "disabled", True),
        patch.object(lookahead, "_SHORTEST_STREAK", 1),
    ):
        yield


class Engine(worker.Driver):
    """It is the workers' driver, the pacer's bell and the dead-letter writer."""

    def __init__(self, world, process):
        settings, (route,) = world.plan.settings, world.plan.routes
        self.route = prepare_route(route)
        dispatcher = Dispatcher(
            [self.route],
            settings.breaker() if settings.breaker else None,
            RateLimit(*settings.rate_limit) if settings.rate_limit else None,
            settings.max_keys,
        )
        self.scheduler = Scheduler(dispatcher, settings.mode, Random(world.random.random()))
        desk = Desk(world.plan, self.scheduler, lambda: world.clock.now)
        super().__init__(desk, world.story.concurrency, world.story.cancellable)
        self.desk.pacer_bell, self.desk.fail = self, self._stop
        compose(route, self.route, self)
        self.stopping = False
        self.busy = {}  # workers, with their threads
        self._asleep = []
        self._world, self._process, self._clock = world, process, world.clock
        self._pacer = pacer.Pacer(self.desk, self, {self.route: self})
        self.rung = self._growing = self._unprompted = False
        self._fruitless = self._pacer_turn = 0
        self.ring()

    # The pacer.

    def ring(self):
        self._unprompted = False
        if not self.rung:
            self.rung = True
            self._pace_in(self._world.random.random() * _SLOWEST_RING_SECONDS, prompted=True)

    def _pace_in(self, seconds, prompted):
        self._pacer_turn += 1
        self._process.after(seconds, self._pace, self._pacer_turn, prompted)

    def _pace(self, turn, prompted):
        if turn != self._pacer_turn:
            return
        self.rung = False
        # Its look every 0.1 s is for a shared breaker. Here it should never find anything.
        thawed = self._clock.now == self._process.frozen_until
        unprompted = not (prompted or thawed or self._growing)
        if unprompted and self.scheduler.effects:
            self._world.checker.fail("missed wake-up", f"{self.scheduler.effects[0]} waited")
        wait = self._pacer._step() - self._clock.now
        self._unprompted = unprompted and self._growing
        if not self.rung:
            due = wait <= _LONGEST_WAIT_SECONDS + _WAKING_SECONDS
            self._pace_in(max(wait, 0) + 1e-6 if due else _LONGEST_WAIT_SECONDS, prompted=due)

    def write(self, letter):
        failed = letter.failed
        application = self._world.application
        entry = application.entry_of(failed.record)
        self._world.checker.given_up(entry, failed.error)
        self._process.after(application.duration(), self._acknowledge, letter, entry)

    def _acknowledge(self, letter, entry):
        refusal = Reject("too large") if self._world.application.chance(0.05) else None
        self._world.trace(self._process, entry, "is refused" if refusal else "is dead-lettered")
        entry.closed |= refusal is None
        self.desk.answer(letter, refusal)

    def _stop(self, error, cause):
        self._world.trace(self._process, "stops:", error.args[0])
        self._world.checker.given_up(self._world.application.entry_of(error.failed.record), cause)
        self.stopping = True

    # The driver.

    def kick(self):
        self._unprompted = False
        if not self._growing and len(self.busy) < self.limit:
            self._growing = True
            self._process.after(_WAKING_SECONDS, self._grow)

    def _grow(self):
        unprompted, self._growing, self._unprompted = self._unprompted, False, False
        if len(self.busy) == self.limit or not self.has_work():
            return
        hired = self._asleep.pop() if self._asleep else worker.Worker(self)
        ahead = self.scheduler.lookahead
        ahead.reach = self._world.random.choice((0, 1, 3, 255))
        ahead.deal_size = self._world.random.choice((ahead.deal_size, 2, 255))
        before = self._world.checker.calls
        self.busy[hired] = None
        thread = Thread(self._process, self._serve(hired))
        if hired in self.busy:
            self.busy[hired] = thread
        worked = hired in self.busy or self._world.checker.calls > before
        self._fruitless = 0 if worked or not self.has_work() else self._fruitless + 1
        if worked and unprompted:
            self._world.checker.fail("missed wake-up", "work waited beside a free worker")
        if self._fruitless > _MOST_FRUITLESS_WAKINGS:
            self._world.checker.fail("spin", "has_work is true, and workers find nothing")
        if self.has_work():
            self.kick()

    async def _serve(self, hired):
        while await hired.work():
            hired.cancelled = False
        del self.busy[hired]
        self._asleep.append(hired)
        if self.has_work():
            self.kick()

    def cancel(self, task):
        if self._world.story.cancellable:
            self._process.after(_WAKING_SECONDS, self._interrupt, task)

    def _interrupt(self, task):
        if task.worker.task is task and not task.worker.cancelled:
            task.worker.cancelled, self.last = True, None
            self.busy[task.worker].interrupt(CancelledError())

    def adapt(self, fn, *, may_run_inline):
        return fn

    def wait(self, pending):
        return pending

    def close(self):
        self.desk.closed = True
