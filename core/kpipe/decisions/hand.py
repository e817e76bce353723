"""Lets workers go from one job to the next without the lock, while jobs are quick to come and go.

Jobs are dealt in advance, and those that have ended wait on a pile. Before anyone looks at the
scheduler again, `collect` gives back the ones that nobody began and finishes the pile. So no other
rule knows of the hand. Done in bulk, a record's bookkeeping takes a third of the time.
"""

from contextlib import suppress

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.tasks import Job

# A hand is sized to last this long, which is what it can add to the wait for a lane.
_LASTS_SECONDS = 0.001
_MOST_JOBS = 256


class Hand:
    """Workers on any thread may pop from the left of `jobs` and append to `ended`."""

    def __init__(self, dispatcher: Dispatcher, settlement: Settlement) -> None:
        self.jobs = dispatcher.in_hand
        self.ended = dispatcher.ended
        self._dispatcher, self._settlement = dispatcher, settlement
        self._dealt: list[Job] | None = None
        self._dealt_at = 0.0
        self._size = 0

    def deal(self, now: float) -> None:
        self._dealt = self._dispatcher.take_ahead(self._size, now) if self._size else []
        self._dealt_at = now
        self.jobs.extend(self._dealt)

    def collect(self, now: float) -> None:
        if self._dealt is not None:
            begun, self._dealt = self._dealt, None
            with suppress(IndexError):  # a worker got the last one first
                while self.jobs:
                    self._dispatcher.give_back(self.jobs.pop())
                    begun.pop()
            was_quick = now - self._dealt_at < _LASTS_SECONDS
            self._size = min(2 * len(begun) + 1, _MOST_JOBS) if was_quick else len(begun) // 2
            if self._dispatcher.timed:
                for job in begun:
                    self._dispatcher.start_clock(job, job.partition.route, now)
        if ended := self.ended:
            self._settlement.finish([ended.popleft() for _ in range(len(ended))], now)
