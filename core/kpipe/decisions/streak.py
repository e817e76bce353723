"""Lets one worker go through a run of quick records with no bookkeeping in between.

The job of the first record stands for whichever record the worker has reached. Before anyone looks
at the scheduler again, `end` makes a parcel of the earlier ones, and the job that record's own. So
no other rule knows of streaks. A record in one costs the engine a fifth of what a dealt job does.
"""

import sys
from collections import deque
from itertools import compress, count, islice, repeat, starmap

from kpipe.decisions.parcels import Parcels
from kpipe.decisions.tasks import Delivery, Job, Parcel
from kpipe.message import Message

# The worker and `end` race for one list iterator, whose steps only the GIL makes atomic.
_IS_SAFE = getattr(sys, "_is_gil_enabled", lambda: True)()


class Streak:
    """The worker takes the next of `upcoming` only when a record has left nothing open but for one
    output, which it adds to `handed`."""

    __slots__ = ("_first", "_messages", "filtered", "handed", "job", "reached", "upcoming")

    def __init__(self, job: Job, messages: list[Message]) -> None:
        self.job = job
        self.upcoming = iter(messages)
        self.filtered: list[Message] = []
        self.handed: list[Delivery] = []
        self.reached = 0  # how many of them it took, once it has ended
        self._first = job.message
        self._messages = messages

    @classmethod
    def begin(cls, job: Job, reach: int) -> "Streak | None":
        """Up to `reach` queued records after `job`, as far as their lanes are free."""
        partition, held = job.partition, job.partition.lanes.held
        if not (partition.route.allows_streaks and _IS_SAFE) or job.history:
            return None
        # A job that has waited in its lane is not the ledger's newest, as a parcel must be.
        is_newest = next(reversed(partition.ledger.open)) == job.offset
        if not (is_newest and partition.lanes.is_uncontested(job.lane)):
            return None
        messages = list(islice(partition.ledger.queue, reach))
        if messages and partition.by_key and len(held) > 1:
            is_held = map(held.__contains__, partition.lanes_of(messages))
            del messages[next(compress(count(), is_held), reach) :]
        return cls(job, messages) if messages else None

    def end(self, parcels: Parcels) -> None:
        reached = self.reached = len(self._messages) - len(list(self.upcoming))
        # A failure's traceback keeps the streak for as long as that record waits.
        messages, self._messages = self._messages, []
        # Copies, since the worker may yet add the current record to either.
        filtered, handed = self.filtered.copy(), self.handed.copy()
        self.filtered, self.handed = [], []
        if not reached:
            return
        job, partition = self.job, self.job.partition
        finished, current = [self._first, *messages[: reached - 1]], messages[reached - 1]
        if filtered and filtered[-1] is current:
            filtered.pop()
        if handed and handed[-1].message is current:
            handed.pop()
        parcels.add(Parcel(job, finished, handed, len(filtered)))
        partition.lanes.release(job.lane)
        deque(starmap(partition.ledger.queue.popleft, repeat((), reached - 1)), maxlen=0)
        opened = partition.open(1, job.since)
        if not opened or opened[0].message is not current:
            raise RuntimeError(f"{partition.id} changed under a streak")
        job.message, job.offset, job.lane = current, opened[0].offset, opened[0].lane
        partition.ledger.open[job.offset] = job
