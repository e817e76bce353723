"""Keeps the records of one lane from running at the same time or out of order."""

from bisect import insort
from collections import deque
from collections.abc import Hashable

from kpipe.decisions.tasks import Job


class Lanes:
    """The held lanes of one partition. A lane that nothing holds does not exist.

    A job holds its lane from when it may run. A retry's timer, and a call that was given up but has
    not returned, hold it too. The next job follows when the last hold is released.
    """

    def __init__(self) -> None:
        self.held: dict[Hashable, deque[Job] | None] = {}  # with the jobs that wait, oldest first
        self.waiting = 0
        self._further_holds: dict[Hashable, int] = {}

    def hold(self, lane: Hashable) -> None:
        if lane in self.held:
            self._further_holds[lane] = self._further_holds.get(lane, 0) + 1
        else:
            self.held[lane] = None

    def is_uncontested(self, lane: Hashable) -> bool:
        """Whether one release would free the lane."""
        return not self.held[lane] and lane not in self._further_holds

    def enqueue(self, job: Job) -> None:
        """Has `job` wait in its lane, which is held."""
        self.waiting += 1
        followers = self.held[job.lane]
        if not followers:
            self.held[job.lane] = deque([job])
        elif job.offset > followers[-1].offset:
            followers.append(job)
        else:
            insort(followers, job, key=lambda other: other.offset)

    def release(self, lane: Hashable) -> Job | None:
        """Ends one hold. Returns the job that now holds the lane, if any does."""
        if self._further_holds and lane in self._further_holds:
            if remaining := self._further_holds.pop(lane) - 1:
                self._further_holds[lane] = remaining
            return None
        if followers := self.held[lane]:
            self.waiting -= 1
            return followers.popleft()
        del self.held[lane]
        return None
