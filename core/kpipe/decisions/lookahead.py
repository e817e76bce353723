"""Lays work out in advance, so that workers go from one record to the next without the lock.

Records that follow each other undisturbed get a `Streak`. Others are dealt: a worker on any thread
pops `dispatcher.dealt` and appends to `dispatcher.ended`. In bulk, a job's bookkeeping takes half
the time. `collect` books either before anyone looks at the scheduler again.
"""

from contextlib import suppress

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.effects import Counts
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.streak import Streak
from kpipe.decisions.tasks import RUNNING, Job

# Either is sized to last this long, and a job that has ended keeps its lane until it is collected.
# If every worker blocks meanwhile, that falls to the next tick.
_LASTS_SECONDS = 0.001
_MOST_RECORDS = 256
_SHORTEST_STREAK = 32  # for fewer records, dealing costs less


class Lookahead:
    def __init__(self, dispatcher: Dispatcher, settlement: Settlement, counts: Counts) -> None:
        self.reach = 0  # the next streak's length: twice that of recent undisturbed runs
        self.deal_size = 0
        self._dispatcher, self._settlement, self._counts = dispatcher, settlement, counts
        self._streak: Streak | None = None
        self._deal: list[Job] = []  # with the job that it follows, first
        self._began = 0.0

    def lay_out(self, job: Job, now: float) -> Streak | None:
        """For a job just taken: a streak to follow it, or else a deal."""
        dispatcher = self._dispatcher
        if not (room := dispatcher.room_ahead(_MOST_RECORDS, now)):
            return None
        self._began = now
        size = min(self.deal_size, room)
        if self.reach >= _SHORTEST_STREAK and job.partition.route.allows_streaks:
            self._streak = Streak.begin(job, min(self.reach, room))
            if self._streak is None:  # most often, jobs that have waited stand in its way
                size = min(size, len(job.partition.ready))
                self.reach -= self.reach // 16
        if self._streak is None:
            dealt = dispatcher.take_ahead(size, now) if size else []
            dispatcher.dealt.extend(dealt)
            self._deal = [job, *dealt]
        if dispatcher.timed and (self._streak or len(self._deal) > 1):
            dispatcher.ask_for_tick(now)
        return self._streak

    def collect(self, now: float) -> None:
        """Books what has been done, and takes back what nobody has begun."""
        if self._streak is not None:
            streak, self._streak = self._streak, None
            self._end_streak(streak, now)
        if self._deal:
            deal, self._deal = self._deal, []
            self._end_deal(deal, now)
        else:
            self._finish_ended(now)

    def _end_streak(self, streak: Streak, now: float) -> None:
        was_cut_short = streak.end(self._settlement.parcels)
        if streak.reached:
            self._dispatcher.note_started(streak.reached, (streak.job,), now)
        self._adjust_reach(1 + streak.reached, was_cut_short, now)

    def _end_deal(self, deal: list[Job], now: float) -> None:
        dispatcher, wanted = self._dispatcher, self.deal_size
        with suppress(IndexError):  # a worker got the last one first
            while dispatcher.dealt:
                dispatcher.give_back(dispatcher.dealt.pop())
                deal.pop()
                wanted = len(deal)
        is_quick = now - self._began < _LASTS_SECONDS
        self.deal_size = min(2 * wanted + 1, _MOST_RECORDS) if is_quick else len(deal) // 2
        if len(deal) > 1:
            dispatcher.note_started(len(deal) - 1, deal[1:], now)
        errors_before = self._counts.errors
        self._finish_ended(now)
        waiting = [job.stage for job in deal].count(RUNNING)
        self._adjust_reach(len(deal), waiting + self._counts.errors - errors_before, now)

    def _finish_ended(self, now: float) -> None:
        if ended := self._dispatcher.ended:
            self._settlement.finish([ended.popleft() for _ in range(len(ended))], now)

    def _adjust_reach(self, records: int, disturbances: int, now: float) -> None:
        if now - self._began >= _LASTS_SECONDS:
            self.reach = 3 * self.reach // 4
        elif disturbances:
            self.reach = min((3 * self.reach + 2 * records // disturbances) // 4, _MOST_RECORDS)
        else:
            self.reach = min(self.reach + records, _MOST_RECORDS)
