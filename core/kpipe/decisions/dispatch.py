"""Chooses what a free worker runs next."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from math import inf

from kpipe.breaker import CircuitBreaker
from kpipe.decisions.batches import Batcher
from kpipe.decisions.partition import PartitionState, RouteState
from kpipe.decisions.rate import RateLimit
from kpipe.decisions.tasks import RUNNING, WAITING, Batch, Chore, Job, Task
from kpipe.offsets import Partition

_FEWEST_IN_A_TURN = 8
# A job that a worker takes without the lock is timed from the next tick, which comes this soon.
_TICK_SECONDS = 0.01


class Dispatcher:
    """Chores come first, then batches, then jobs, for which the partitions take turns.

    The circuit breaker, the rate limit, a `retry_after` and the limit on lanes are gates: each can
    keep calls from starting.
    """

    def __init__(
        self,
        routes: Sequence[RouteState],
        breaker: CircuitBreaker | None = None,
        rate: RateLimit | None = None,
        max_lanes: int | None = None,
    ) -> None:
        self.routes = routes
        self.partitions: dict[Partition, PartitionState] = {}
        self.breaker = breaker
        self.batchers = [batcher for route in routes for batcher in route.batchers]
        self.rotation: deque[PartitionState] = deque()  # may have a job that can run
        self._idle: dict[PartitionState, None] = {}  # have nothing running, so they come first
        self.dealt: deque[Job] = deque()  # by the `Lookahead`, and not yet begun
        self.ended: deque[Job] = deque()  # and not yet collected
        self.tripped = False  # the breaker is not closed
        self.parked: deque[Callable[[], None]] = deque()  # retries that wait for the breaker
        self.probes: set[Job | Batch] = set()
        self.wants_probe = False  # every lane at hand has had its turn at probing
        self.alert = False  # a timer or new work needs the engine's attention
        self.next_tick_at = inf
        self._rate = rate
        self._max_lanes = max_lanes
        self._chores: deque[Chore] = deque()
        self._set_aside: dict[PartitionState, None] = {}  # have work behind a gate
        self.timed = any(route.policy.timeout for route in routes)
        self.tick_by = -inf
        self._always_careful = bool(rate or max_lanes)
        self.careful = self._always_careful  # there may be more to consider than the rotation

    def offer(self, partition: PartitionState) -> None:
        """The partition may have a job that can run."""
        if not partition.listed and not partition.draining:
            partition.listed = True
            self.rotation.append(partition)
            if not partition.running:
                self.note_idle(partition)

    def note_idle(self, partition: PartitionState) -> None:
        self._idle[partition] = None

    def add_chore(self, chore: Chore) -> None:
        chore.partition.chores += 1
        self._chores.append(chore)
        self.careful = self.alert = True

    def take(self, now: float) -> Task | None:
        return self._take_carefully(now) if self.careful else self._take_job(now, gated=False)

    def _take_job(self, now: float, gated: bool) -> Job | None:
        idle, rotation = self._idle, self.rotation
        while idle or rotation:
            if in_turn := not idle:
                partition = rotation[0]
            else:
                del idle[partition := next(iter(idle))]
                if partition.running:  # it has been dealt jobs since
                    continue
            may_start = not (partition.draining or (gated and self._is_gated(partition, now)))
            while may_start and (partition.ready or partition.ledger.queue):
                for job in partition.start(1, now, insists=True):
                    if in_turn:
                        rotation.rotate(-1)
                    if self.timed:
                        self.start_clock(job, partition.route, now)
                    return job
            if in_turn:
                rotation.popleft().listed = False
                if gated and (partition.ready or partition.ledger.queue) and not partition.draining:
                    self._set_aside[partition] = None
        return None

    def room_ahead(self, most: int, now: float) -> int:
        """How many records may start unseen, after the one just taken."""
        if not self.careful:
            return most
        if self._rate is None or self._max_lanes or self._chores or self._has_passing_care(now):
            return 0
        return self._rate.available(most, now)

    def note_started(self, count: int, jobs: Iterable[Job], now: float) -> None:
        """That many have started unseen, and those that may still run are among `jobs`."""
        if self._rate is not None:
            self._rate.spend(now, count)
        if self.timed:
            for job in jobs:
                self.start_clock(job, job.partition.route, now)

    def take_ahead(self, count: int, now: float) -> list[Job]:
        """Up to `count` jobs, within `room_ahead`, from one round of the partitions."""
        jobs: list[Job] = []
        rotation = self.rotation
        for to_come in range(len(rotation), 0, -1):
            if not (partition := rotation[0]).draining:
                left = count - len(jobs)
                jobs += partition.start(min(max(left // to_come, _FEWEST_IN_A_TURN), left), now)
            rotation.rotate(-1)
            if len(jobs) == count:
                break
        return jobs

    def give_back(self, job: Job) -> None:
        """For jobs that were taken ahead and never begun, the last one first."""
        job.stage = WAITING
        job.partition.ready.appendleft(job)
        job.partition.running -= 1
        if not job.partition.running:
            self.note_idle(job.partition)
        self.offer(job.partition)

    def start_clock(self, task: Job | Batch, route: RouteState, now: float) -> None:
        """The attempt's timeout, if it has one, counts from now."""
        if route.policy.timeout is not None:
            deadline = now + route.policy.timeout
            self.alert = self.alert or deadline < self.next_tick_at
            route.deadlines.pop(task, None)
            route.deadlines[task] = deadline

    def ask_for_tick(self, now: float) -> None:
        """Timed attempts are about to begin unseen."""
        self.tick_by = now + _TICK_SECONDS
        self.alert = self.alert or self.tick_by < self.next_tick_at

    def _take_carefully(self, now: float) -> Task | None:
        if self._chores:
            self._chores[0].stage = RUNNING
            return self._chores.popleft()
        if self._set_aside:
            self.reconsider(now)
        if not self._always_careful:
            self.careful = self._has_passing_care(now)
        task = self._take_probe(now) if self.tripped else self._take_call(now)
        self.ask_for_timer(now)
        return task

    def _has_passing_care(self, now: float) -> bool:
        held = any(now < route.held_until for route in self.routes)
        batch_due = any(batcher.has_batch(now) for batcher in self.batchers)
        return self.tripped or held or batch_due or bool(self._set_aside)

    def ask_for_timer(self, now: float) -> None:
        """Work may be waiting for a gate that opens before the next tick."""
        if now < self.next_start(now) < self.next_tick_at:
            self.alert = True

    def _is_gated(self, partition: PartitionState, now: float) -> bool:
        if now < partition.route.held_until:
            return True
        if self._max_lanes is None or partition.ready:
            return False
        return sum(len(other.lanes.held) for other in self.partitions.values()) >= self._max_lanes

    def _take_call(self, now: float) -> Job | Batch | None:
        if self._rate is not None and now < self._rate.next_at:
            return None
        task: Job | Batch | None
        for batcher in self.batchers:
            if now >= batcher.route.held_until and (task := batcher.next_batch(now)):
                self.start_clock(task, batcher.route, now)
                break
        else:
            if (task := self._take_job(now, gated=True)) is None:
                return None
        # A batch's records have paid already, unless it is sent again.
        if self._rate is not None and (isinstance(task, Job) or task.resent):
            self._rate.spend(now)
        return task

    def _take_probe(self, now: float) -> Job | Batch | None:
        """Untried work probes first, then the lanes that have failed, in turn. So one bad record
        cannot hold the breaker open."""
        if self.breaker is None or now < self.next_start(now) or not self.breaker.begin_probe(now):
            return None
        for batcher in self.batchers:
            batcher.hurry()
        task = self._take_call(now)
        self.wants_probe = task is None
        while task is None and self.parked:
            self.parked.popleft()()
            task = self._take_call(now)
        if task is None:
            self.breaker.end_probe(None, now)
            return None
        self.probes.add(task)
        return task

    def holds_intake(self, now: float) -> bool:
        """An open breaker does, unless only a new record can be its next probe."""
        if not self.tripped or self.breaker is None:
            return False
        none_at_hand = now >= self.breaker.next_probe_at and self.next_start(now) == inf
        return self.has_jobs() or bool(self._set_aside) or not (self.wants_probe or none_at_hand)

    def hold(self, route: RouteState, until: float) -> None:
        route.held_until = max(route.held_until, until)
        self.careful = self.alert = True

    def reconsider(self, now: float) -> None:
        """Lists again the partitions whose gate has opened."""
        for partition in [p for p in self._set_aside if p.draining or not self._is_gated(p, now)]:
            del self._set_aside[partition]
            self.offer(partition)

    def look_at(self, batcher: Batcher, now: float) -> None:
        """The time of its next batch may have changed."""
        if batcher.has_batch(now):
            self.careful = True
        # A tick must come by then. One that comes early does no harm.
        self.alert = self.alert or now < batcher.due_at < self.next_tick_at

    def has_jobs(self) -> bool:
        """Whether records wait for a worker, rather than for their lanes."""
        return any(partition.ready or partition.ledger.queue for partition in self.rotation)

    def has_work(self, now: float) -> bool:
        """Whether a free worker might find something. It only reads, so it needs no lock."""
        return bool(self._chores or self.dealt or self.ended) or self.next_start(now) <= now

    def next_start(self, now: float) -> float:
        """When a call could next start, going by the work at hand."""
        start = -inf if self.rotation else inf
        for batcher in self.batchers:
            at_once = batcher.has_any() if self.tripped else batcher.has_batch(now)
            start = min(start, max(-inf if at_once else batcher.due_at, batcher.route.held_until))
        if self.tripped and self.breaker is not None:
            if self.parked:
                start = min(start, *(route.held_until for route in self.routes))
            start = max(start, self.breaker.next_probe_at)
        return start if self._rate is None else max(start, self._rate.next_at)
