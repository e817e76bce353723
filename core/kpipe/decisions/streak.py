"""Lets one worker go through a run of quick records with no bookkeeping in between.

The job of the first record stands for whichever record the worker has reached. Before anyone looks
at the scheduler again, `end` makes a parcel of the earlier ones, and the job that record's own. So
no other rule knows of streaks. A record in one costs the engine a fifth of what a dealt job does.
"""

import sys
from collections import deque
from collections.abc import Hashable
from itertools import compress, count, islice, repeat, starmap, takewhile

from kpipe.decisions.parcels import Parcels
from kpipe.decisions.partition import NoLane
from kpipe.decisions.tasks import Delivery, Job, Parcel
from kpipe.message import Message

# The worker and `end` race for one list iterator, whose steps only the GIL makes atomic.
STREAKS_ARE_SAFE = getattr(sys, "_is_gil_enabled", lambda: True)()


class Streak:
    """The worker takes the next of `upcoming` only when a record has left nothing open but for one
    output, which it adds to `handed`."""

    __slots__ = (
        *("_chosen_lanes", "_first", "_messages"),
        *("filtered", "handed", "job", "reached", "upcoming"),
    )

    def __init__(self, job: Job, messages: list[Message], chosen_lanes: list[Hashable]) -> None:
        self.job = job
        self.upcoming = iter(messages)
        self.filtered: list[Message] = []
        self.handed: list[Delivery] = []
        self.reached = 0  # how many of them it took, once it has ended
        self._first = job.message
        self._messages = messages
        self._chosen_lanes = chosen_lanes  # the user's function may not answer the same again

    @classmethod
    def begin(cls, job: Job, reach: int) -> Streak | None:
        """Up to `reach` queued records after `job`, as far as their lanes are free."""
        partition, held = job.partition, job.partition.lanes.held
        if job.history:
            return None
        # A job that has waited in its lane is not the ledger's newest, as a parcel must be.
        is_newest = next(reversed(partition.ledger.open)) == job.offset
        if not (is_newest and partition.lanes.is_uncontested(job.lane)):
            return None
        messages = list(islice(partition.ledger.queue, reach))
        chosen: list[Hashable] = []
        if partition.distribution is not None:
            lanes = partition.lanes_of(messages)
            chosen += takewhile(lambda lane: type(lane) is not NoLane, lanes)
            del messages[len(chosen) :]
        if len(held) > 1 and (chosen or partition.by_key):
            is_held = map(held.__contains__, chosen or partition.lanes_of(messages))
            del messages[next(compress(count(), is_held), reach) :]
        return cls(job, messages, chosen) if messages else None

    def end(self, parcels: Parcels) -> bool:
        """Returns whether records were left."""
        left = len(list(self.upcoming))
        reached = self.reached = len(self._messages) - left
        # A failure's traceback keeps the streak for as long as that record waits.
        messages, self._messages = self._messages, []
        # Copies, since the worker may yet add the current record to either.
        filtered, handed = self.filtered.copy(), self.handed.copy()
        self.filtered, self.handed = [], []
        if not reached:
            return True
        job, partition = self.job, self.job.partition
        finished, current = [self._first, *messages[: reached - 1]], messages[reached - 1]
        if filtered and filtered[-1] is current:
            filtered.pop()
        if handed and handed[-1].message is current:
            handed.pop()
        parcels.add(Parcel(job, finished, handed, len(filtered)))
        partition.lanes.release(job.lane)
        queue, held = partition.ledger.queue, partition.lanes.held
        deque(starmap(queue.popleft, repeat((), reached - 1)), maxlen=0)
        (lane,) = self._chosen_lanes[reached - 1 : reached] or partition.lanes_of([current])
        if queue.popleft() is not current or lane in held:
            raise RuntimeError(f"{partition.id} changed under a streak")
        job.message, job.offset, job.lane = current, current.offset(), lane
        partition.ledger.open[job.offset], held[lane] = job, None
        return bool(left)
