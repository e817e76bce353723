"""Lets one worker go through a run of quick records with no bookkeeping in between.

The job of the first record stands for whichever record the worker has reached. Before anyone looks
at the scheduler again, `end` settles the earlier ones together and makes the job that record's own.
So no other rule knows of streaks. They take two thirds off the engine's cost for a record.
"""

import sys
from collections import deque
from itertools import compress, count, islice, repeat, starmap

from kpipe.decisions.effects import Counts
from kpipe.decisions.tasks import Job
from kpipe.message import Message

# The worker and `end` race for one list iterator, whose steps only the GIL makes atomic.
_IS_SAFE = getattr(sys, "_is_gil_enabled", lambda: True)()


class Streak:
    """The worker takes the next of `upcoming` only when a record has ended with no `outputs`."""

    __slots__ = ("_first", "_messages", "filtered", "job", "upcoming")

    def __init__(self, job: Job, messages: list[Message]) -> None:
        self.job = job
        self.upcoming = iter(messages)
        self.filtered: list[Message] = []
        self._first = job.message
        self._messages = messages

    @classmethod
    def begin(cls, job: Job, reach: int) -> "Streak | None":
        """Up to `reach` queued records after `job`, as far as their lanes are free."""
        partition, held = job.partition, job.partition.lanes.held
        is_plain = not (
            job.history or job.outputs or partition.can_overtake or partition.distribution
        )
        if not is_plain or held[job.lane] or not _IS_SAFE:
            return None
        messages = list(islice(partition.ledger.queue, reach))
        if messages and partition.by_key and len(held) > 1:
            is_held = map(held.__contains__, map(type(messages[0]).key, messages))
            del messages[next(compress(count(), is_held), reach) :]
        return cls(job, messages) if messages else None

    def end(self, counts: Counts) -> None:
        reached = len(self._messages) - len(list(self.upcoming))
        if not reached:
            return
        job, partition = self.job, self.job.partition
        *finished, current = self._first, *self._messages[:reached]
        dropped = self.filtered.copy()  # the worker may yet add the current record
        filtered = len(dropped) - (bool(dropped) and dropped[-1] is current)
        counts.filtered += filtered
        counts.processed += reached - filtered
        counts.unsettled_bytes -= sum(map(len, finished))
        del partition.ledger.open[job.offset]
        partition.lanes.release(job.lane)
        deque(starmap(partition.ledger.queue.popleft, repeat((), reached - 1)), maxlen=0)
        opened = partition.open_next(job.since)
        if opened is None or opened.message is not current:
            raise RuntimeError(f"{partition.id} changed under a streak")
        job.message, job.offset, job.lane = current, opened.offset, opened.lane
        partition.ledger.open[job.offset] = job
