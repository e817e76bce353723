"""Deals jobs out in advance, so that workers go from one to the next without the lock.

A worker on any thread pops `dispatcher.dealt` and appends to `dispatcher.ended`. Before anyone
looks at the scheduler again, `collect` gives back the jobs that nobody began, and finishes those
that have ended. In bulk, a record's bookkeeping takes half the time.
"""

from contextlib import suppress

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.tasks import Job

# A deal is sized to last this long, and a job that has ended keeps its lane until it is collected.
# If every worker blocks meanwhile, that falls to the next tick.
_LASTS_SECONDS = 0.001
_MOST_JOBS = 256


class Dealer:
    def __init__(self, dispatcher: Dispatcher, settlement: Settlement) -> None:
        self._dispatcher, self._settlement = dispatcher, settlement
        self._deal: list[Job] | None = None
        self._dealt_at = 0.0
        self._size = 0

    def deal(self, now: float) -> bool:
        """Returns whether there was anything to deal."""
        self._deal = self._dispatcher.take_ahead(self._size, now) if self._size else []
        self._dealt_at = now
        self._dispatcher.dealt.extend(self._deal)
        return bool(self._deal)

    def collect(self, now: float) -> None:
        dispatcher = self._dispatcher
        if self._deal is not None:
            begun, self._deal = self._deal, None
            if dispatcher.dealt:
                self._give_back(begun)
            was_quick = now - self._dealt_at < _LASTS_SECONDS
            self._size = min(2 * len(begun) + 1, _MOST_JOBS) if was_quick else len(begun) // 2
            if dispatcher.timed:
                for job in begun:
                    dispatcher.start_clock(job, job.partition.route, now)
        if ended := dispatcher.ended:
            self._settlement.finish([ended.popleft() for _ in range(len(ended))], now)

    def _give_back(self, deal: list[Job]) -> None:
        """Leaves in `deal` the jobs that have begun."""
        with suppress(IndexError):  # a worker got the last one first
            while dealt := self._dispatcher.dealt:
                self._dispatcher.give_back(dealt.pop())
                deal.pop()
