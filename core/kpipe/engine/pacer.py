"""The thread that tells the scheduler the time and sinks' answers, and does what it asks."""

import logging
from collections.abc import Mapping
from time import sleep

from kpipe.decisions.effects import Cancel, Effect, SendDeadLetter, Stop, Warn
from kpipe.decisions.partition import RouteState
from kpipe.decisions.tasks import Delivery, Failure
from kpipe.engine.dead_letter_writer import DeadLetterWriter
from kpipe.engine.desk import Desk
from kpipe.engine.worker import Driver
from kpipe.errors import PipelineError

log = logging.getLogger("kpipe")

# Nothing rings when another pipeline changes a shared circuit breaker.
_LONGEST_WAIT_SECONDS = 0.1
_QUIET_SECONDS = 5.0
# Waking for each answer or failure would cost more than the record did.
_GATHER_SECONDS = 0.002


class Pacer:
    def __init__(
        self, desk: Desk, driver: Driver, writers: Mapping[RouteState, DeadLetterWriter]
    ) -> None:
        self._desk = desk
        self._driver = driver
        self._writers = writers
        self._warned: dict[str, tuple[float, int]] = {}  # by subject: when, and how many since

    def run(self) -> None:
        while not self._desk.closed:
            self._desk.pacer_bell.wait(
                min(self._step() - self._desk.clock(), _LONGEST_WAIT_SECONDS)
            )
        self._step()  # a record may have failed during the drain

    def _step(self) -> float:
        """Returns when the next timer is due."""
        desk, scheduler = self._desk, self._desk.scheduler
        with desk.lock:
            now = desk.clock()
            answered = self._apply_answers(now)
            due = scheduler.tick(now)
            effects = scheduler.effects.copy()
            scheduler.effects.clear()
        for effect in effects:
            self._carry_out(effect, now)
        if scheduler.dispatcher.has_work(now):
            self._driver.kick()
        if answered:
            desk.poller_bell.ring()
        if answered or effects:
            sleep(_GATHER_SECONDS)
        return due

    def _apply_answers(self, now: float) -> int:
        answers, scheduler = self._desk.answers, self._desk.scheduler
        confirmed: list[Delivery] = []
        for _ in range(count := len(answers)):
            sent, error = answers.popleft()
            if not isinstance(sent, Delivery):
                scheduler.dead_letter_answered(sent.job, sent.failed, error)
            elif error is None:
                confirmed.append(sent)
            else:
                scheduler.confirm(confirmed, now)  # the first word on an output counts
                confirmed.clear()
                scheduler.refuse(sent, Failure(error, sent.step, sent.sink), now)
        scheduler.confirm(confirmed, now)
        return count

    def _carry_out(self, effect: Effect, now: float) -> None:
        match effect:
            case SendDeadLetter():
                self._writers[effect.job.partition.route].write(effect)
            case Stop(failed, detail):
                self._desk.fail(PipelineError(f"{failed}\n{detail}".rstrip(), failed), failed.error)
            case Cancel(task):
                self._driver.cancel(task)
            case Warn(None, message, about):
                log.warning("%s: %s%s", self._desk.plan.name, message, about)
            case Warn(str(subject), message, about):
                self._warn_sparingly(subject, message, about, now)

    def _warn_sparingly(self, subject: str, message: str, about: object, now: float) -> None:
        logged_at, unlogged = self._warned.get(subject, (now - _QUIET_SECONDS, 0))
        if now - logged_at < _QUIET_SECONDS:
            self._warned[subject] = logged_at, unlogged + 1
            return
        self._warned[subject] = now, 0
        more = f" ({unlogged} more since the last such line.)" if unlogged else ""
        log.warning("%s: %s%s%s", self._desk.plan.name, message, about, more)
