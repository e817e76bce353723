"""Judges a failed attempt, and keeps the records that wait for another."""

import heapq
from collections.abc import Callable
from itertools import count
from math import inf
from random import Random

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.effects import Counts, Effect, Warn
from kpipe.decisions.policy import outage_delay
from kpipe.decisions.tasks import Batch, Chore, Failure, History, Job
from kpipe.errors import ConfigError, Reject, Unavailable, describe

# An outage shows in health until this long after its last retry was due.
_OUTAGE_MEMORY_SECONDS = 1.0
_FATAL = ConfigError, SystemExit, KeyboardInterrupt


def is_fatal(error: BaseException) -> bool:
    """Whether the fault is the program's, so that no record may be let go for it."""
    return isinstance(error, _FATAL)


class Judge:
    def __init__(
        self, dispatcher: Dispatcher, counts: Counts, effects: list[Effect], random: Random
    ) -> None:
        self.outages: dict[str, tuple[BaseException, float]] = {}  # by step: the error, until when
        self._dispatcher = dispatcher
        self._counts = counts
        self._effects = effects
        self._random = random
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._tiebreak = count()
        self._successes_told = 0

    def judge(
        self, job: Job, failure: Failure, history: History, now: float
    ) -> float | BaseException:
        """Seconds until the next attempt, or the error with which it has failed for good."""
        error, policy = failure.error, job.partition.route.policy
        self.notice(job, error)
        history.last_error, history.step = describe(error), failure.step
        bad_record = isinstance(error, Reject)
        if policy.is_outage(error) and not bad_record and not is_fatal(error):
            self._tell_breaker(now, failures=1)
            return self._wait_out(job, failure, history, now)
        if bad_record or is_fatal(error):
            history.attempts += 1
            return error
        retry = policy.retry
        may_retry = retry.allows(error, history.attempts)
        self._tell_breaker(now)
        was_tripped = self._dispatcher.tripped
        self._tell_breaker(now, failures=0 if may_retry else 1)
        # The failure that opens the breaker stands, or that record could open it again for ever.
        if was_tripped or (self._dispatcher.tripped and not policy.may_let_go):
            return 0.0
        history.attempts += 1
        if not may_retry:
            return error
        try:
            delay = retry.delay(history.attempts, self._random)
        except Exception as fault:
            error = ConfigError(f"with_retry's strategy failed: {describe(fault)}")
            error.__cause__ = fault
            return error
        self._counts.retries += 1
        return delay

    def can_wait(self, job: Job, error: BaseException) -> bool:
        """Whether the failure concerns its own lane alone, so that other calls may begin before it
        is judged. It needs no lock."""
        policy = job.partition.route.policy
        if self._dispatcher.breaker is not None or is_fatal(error) or policy.is_outage(error):
            return False
        attempts = 0 if (history := job.history) is None else history.attempts
        return policy.dead_letters or policy.skip_failed or policy.retry.allows(error, attempts)

    def notice(self, job: Job, error: BaseException) -> None:
        self._counts.errors += 1
        if observers := job.partition.route.policy.on_failed:
            calls = [(observer, error) for observer in observers]
            self._dispatcher.add_chore(Chore(job.partition, calls))

    def _wait_out(self, job: Job, failure: Failure, history: History, now: float) -> float:
        history.outages += 1
        delay = outage_delay(history.outages, self._random)
        if isinstance(failure.error, Unavailable) and (asked := failure.error.retry_after):
            delay = asked
            self._dispatcher.hold(job.partition.route, now + delay)
        _, until = self.outages.get(failure.step, (None, now))
        self.outages[failure.step] = failure.error, max(until, now + delay + _OUTAGE_MEMORY_SECONDS)
        message = f"{failure.step} is unavailable, and records wait: {history.last_error}"
        self._effects.append(Warn(f"outage of {failure.step}", message))
        return delay

    def wait(self, delay: float, resume: Callable[[], None], now: float) -> None:
        """Calls `resume` after the delay, and once the circuit breaker allows."""
        heapq.heappush(self._timers, (now + delay, next(self._tiebreak), resume))
        self._dispatcher.alert = True

    def end_probe(self, task: Job | Batch, succeeded: bool | None, now: float) -> None:
        """Does nothing unless `task` is a probe."""
        dispatcher = self._dispatcher
        if task in dispatcher.probes and dispatcher.breaker is not None:
            dispatcher.probes.remove(task)
            self._tell_breaker(now)  # successes from while it was open do not count
            dispatcher.breaker.end_probe(succeeded, now)
            dispatcher.alert = True
            self._tell_breaker(now)

    def tick(self, now: float) -> float:
        """Resumes what is due. Returns when to come back."""
        self._tell_breaker(now)
        parked = self._dispatcher.parked
        while self._timers and self._timers[0][0] <= now:
            parked.append(heapq.heappop(self._timers)[2])
        while parked and not self._dispatcher.tripped:
            parked.popleft()()
        self.outages = {step: found for step, found in self.outages.items() if found[1] > now}
        return self._timers[0][0] if self._timers else inf

    def _tell_breaker(self, now: float, failures: int = 0) -> None:
        """Successes are told in bulk, so that the breaker costs nothing while all goes well."""
        dispatcher, breaker = self._dispatcher, self._dispatcher.breaker
        if breaker is None:
            return
        successes = self._counts.processed - self._successes_told
        self._successes_told += successes
        breaker.record(now, successes=successes, failures=failures)
        if dispatcher.tripped != (breaker.state != "closed"):
            dispatcher.tripped = not dispatcher.tripped
            dispatcher.careful = dispatcher.alert = True
            dispatcher.wants_probe = False
            news = "opened: calls stop, but for a probe" if dispatcher.tripped else "closed"
            self._effects.append(Warn(None, f"The circuit breaker {news}."))
