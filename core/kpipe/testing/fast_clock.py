"""The engine's time in a test: it runs while functions do, and jumps over the engine's waits."""

from math import inf
from time import monotonic

from kpipe.decisions.scheduler import Scheduler

# An outage is waited out without limit, so a test needs one.
_MOST_FRUITLESS_ROUNDS = 100
# The longer an outage lasts, the further each jump goes, so that many records retry in one round.
_LEAST_SHARE_OF_OUTAGE = 0.1


class FastClock:
    def __init__(self) -> None:
        self.skipped = 0.0
        self._progress = self._errors = self._fruitless_rounds = 0
        self._skipped_at_progress = 0.0

    def __call__(self) -> float:
        return monotonic() + self.skipped

    @property
    def has_given_up(self) -> bool:
        """Attempts fail round after round, and neither settle a record nor use a retry."""
        return self._fruitless_rounds >= _MOST_FRUITLESS_ROUNDS

    def skip_wait(self, scheduler: Scheduler) -> bool:
        """Jumps to the next timer, if nothing else can happen before it. Hold the lock."""
        if _is_busy(scheduler):
            return False
        now = self()
        due = scheduler.tick(now)
        if due == inf or scheduler.dispatcher.has_work(now):
            return False
        counts, jump = scheduler.counts, due - now
        if (progress := counts.finished + counts.retries) != self._progress:
            self._progress, self._skipped_at_progress = progress, self.skipped
            self._fruitless_rounds = 0
        elif counts.errors != self._errors:
            self._fruitless_rounds += 1
            jump = max(jump, (self.skipped - self._skipped_at_progress) * _LEAST_SHARE_OF_OUTAGE)
        self._errors = counts.errors
        self.skipped += jump
        return True


def _is_busy(scheduler: Scheduler) -> bool:
    dispatcher = scheduler.dispatcher
    return (
        any(partition.running or partition.chores for partition in scheduler.partitions.values())
        or any(batcher.running for batcher in dispatcher.batchers)
        # A jump would time out a record that is about to be completed by hand.
        or any(route.deadlines for route in dispatcher.routes)
    )
