"""One partition, for as long as one assignment of it lasts."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Literal

from kpipe.decisions.batches import Batcher
from kpipe.decisions.lanes import Lanes
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.policy import Policy
from kpipe.decisions.tasks import OVER, RUNNING, Batch, Job
from kpipe.message import Message
from kpipe.offsets import Partition
from kpipe.record import undecoded

Mode = Literal["key_ordered", "sequential", "parallel"]

# If fewer records than this have a free lane, passing the others would only pile up jobs.
_LEAST_FREE_SHARE = 0.7


class RouteState:
    """What the partitions that share a chain of steps have in common."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.batchers: list[Batcher] = []
        self.held_until = 0.0  # by a retry_after, or after the process was frozen
        self.deadlines: dict[Job | Batch, float] = {}  # of timed attempts, soonest first
        self.allows_streaks = False  # nothing needs a job for each record
        self.chain: Any = None  # the workers' business


class NoLane:
    """The lane of a record for which the user's function could not choose one."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _choose_lane(distribution: Callable[[Any], Hashable], message: Message) -> Hashable:
    try:
        hash(lane := distribution(undecoded(message)))
    except Exception as error:
        return NoLane(error)
    # NaN is not equal to itself, and a lane must be found again.
    return lane if lane == lane else NoLane(ValueError(f"{lane!r} cannot name a lane"))


class PartitionState:
    def __init__(self, id: Partition, route: RouteState, ledger: Ledger, mode: Mode) -> None:
        self.id = id
        self.route = route
        self.ledger = ledger
        self.lanes = Lanes()
        self.ready: deque[Job] = deque()  # each holds its lane, and waits only for a worker
        self.when_let_go: dict[int, list[Callable[[], None]]] = {}  # by the failed record's offset
        self.running = 0
        self.chores = 0
        self.listed = False  # in the dispatcher's rotation
        self.draining = False  # nothing more may start
        self.ordered = mode != "parallel"
        self.can_overtake = self.ordered and route.policy.hands_over
        self.distribution = route.policy.distribution
        self.by_key = mode == "key_ordered" and self.distribution is None

    def start(self, count: int, now: float, insists: bool = False) -> list[Job]:
        """Up to `count` jobs, which are running from now on: the ready ones, then queued ones."""
        ready = self.ready
        jobs = [ready.popleft() for _ in range(min(count, len(ready)))] if ready else []
        if len(jobs) < count:
            jobs += self.open(count - len(jobs), now, insists)
        for job in jobs:
            job.stage = RUNNING
        self.running += len(jobs)
        return jobs

    def open(self, count: int, now: float, insists: bool = False) -> list[Job]:
        """Jobs for the next queued records. Records are only sorted into lanes as they are reached,
        so with quick functions hardly any lane exists. One that has to wait in its lane is passed
        only if that is rare, or if the caller `insists`."""
        queue, opened, held = self.ledger.queue, self.ledger.open, self.lanes.held
        jobs: list[Job] = []
        for seen in range(1, min(count, len(queue)) + 1):
            message = queue.popleft()
            offset = message.offset()
            lane: Hashable
            if self.by_key:
                lane = message.key()
            elif self.distribution is not None:
                lane = _choose_lane(self.distribution, message)
            else:
                lane = None if self.ordered else offset
            if lane not in held:
                held[lane] = None
                job = opened[offset] = Job(self, message, offset, lane, now)
                jobs.append(job)
            elif insists or len(jobs) > _LEAST_FREE_SHARE * seen:
                job = opened[offset] = Job(self, message, offset, lane, now)
                self.lanes.enqueue(job)
            else:
                queue.appendleft(message)
                break
        return jobs

    def lanes_of(self, messages: Sequence[Message]) -> Iterable[Hashable]:
        if self.distribution is not None:
            return map(partial(_choose_lane, self.distribution), messages)
        if not messages or (self.ordered and not self.by_key):
            return repeat(None, len(messages))
        kind = type(messages[0])
        return map(kind.key if self.by_key else kind.offset, messages)

    def replace(self, job: Job) -> Job:
        """Ends `job`, and returns the next attempt at its record."""
        job.stage = OVER
        successor = Job(self, job.message, job.offset, job.lane, job.since)
        successor.history, successor.trace = job.history, job.trace
        self.ledger.open[job.offset] = successor
        # Their errors' tracebacks lead back to `job`, and a cycle would wait for the collector.
        job.history = job.outputs = None
        return successor

    def let_go(self, offset: int) -> None:
        for callback in self.when_let_go.pop(offset, ()):
            callback()

    def unsettled_bytes(self) -> int:
        return sum(map(len, self.ledger.unsettled()))
