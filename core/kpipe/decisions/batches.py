"""Gathers a batch sink's outputs into batches, so that each lane is in at most one."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate, chain, count, islice, takewhile
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from kpipe.decisions.tasks import (
    HANDED_OVER,
    RUNNING,
    WAITING,
    Batch,
    BatchLane,
    BatchLanes,
    Delivery,
)
from kpipe.offsets import Partition

if TYPE_CHECKING:
    from kpipe.decisions.partition import RouteState


class Batcher:
    def __init__(self, route: RouteState, size: int, max_age: float) -> None:
        self.route = route
        self.size = size
        self.max_age = max_age
        self.sink: Any = None  # the workers' business
        self.due_at = inf  # when what is free must go, however little it is
        self.ready: deque[Batch] = deque()  # formed, and waiting only for a worker
        self.running: set[Batch] = set()
        self.successes = 0  # calls that wrote a record
        self._free: dict[BatchLane, list[Delivery]] = {}  # in no batch
        self._free_count = 0
        self._numbers = count()  # a batch lists its outputs as they came
        self._taken: BatchLanes = {}  # in a batch
        self._later: dict[BatchLane, list[Delivery]] = {}  # what came for those meanwhile
        self._when_written: dict[BatchLane, list[Callable[[], None]]] = {}

    def add(
        self,
        outputs: Iterable[Delivery],
        partition: Partition,
        lanes: Iterable[Hashable],
        now: float,
    ) -> None:
        free, taken = self._free, self._taken
        for output, key, number in zip(outputs, lanes, self._numbers, strict=False):
            lane = output.lane = partition, key
            output.since, output.number = now, number
            if taken and lane in taken:
                self._later.setdefault(lane, []).append(output)
            else:
                free.setdefault(lane, []).append(output)
                self._free_count += 1
        if free and now + self.max_age < self.due_at:
            self.due_at = now + self.max_age

    def has_batch(self, now: float) -> bool:
        return self._free_count >= self.size or now >= self.due_at or bool(self.ready)

    def has_any(self) -> bool:
        return bool(self._free or self.ready)

    def hurry(self) -> None:
        if self._free:
            self.due_at = -inf

    def next_batch(self, now: float) -> Batch | None:
        while self.has_batch(now):
            batch = self.ready.popleft() if self.ready else self._form()
            # A revoked partition's records are the next owner's to write.
            part = [o for o in batch.parts.pop() if o.job.stage == HANDED_OVER and not o.answered]
            if part:
                batch.parts.append(part)
                batch.sending, batch.stage, batch.has_returned = part, RUNNING, False
                self.running.add(batch)
                return batch
            self.proceed(batch)
        return None

    def _form(self) -> Batch:
        # No Python code runs for each lane, and most batches have as many lanes as outputs.
        free, size = self._free, self.size
        totals = takewhile(size.__gt__, accumulate(map(len, free.values())))
        lanes: BatchLanes = dict.fromkeys(islice(free, len(list(totals)) + 1))
        part = list(chain.from_iterable(map(free.pop, lanes)))
        self._free_count -= len(part)
        self._taken.update(lanes)
        if len(part) > size:
            self._later[part[-1].lane] = part[size:]
            del part[size:]
        if self._free_count < self.size:
            oldest = min((outputs[0].since for outputs in self._free.values()), default=inf)
            self.due_at = oldest + self.max_age
            if not self._when_written.keys().isdisjoint(self._free):
                self.hurry()
        part.sort(key=attrgetter("number"))
        return Batch(self, [part], lanes)

    def proceed(self, batch: Batch) -> None:
        """Queues the batch's next call, or ends it and frees its lanes."""
        batch.stage = WAITING
        if batch.parts:
            self.ready.append(batch)
            return
        if len(batch.lanes) == len(self._taken):  # hashing each lane again would take far longer
            self._taken.clear()
        else:
            deque(map(self._taken.pop, batch.lanes), maxlen=0)
        if not (self._later or self._when_written):
            return
        for lane in batch.lanes:
            if later := self._later.pop(lane, None):
                self._free[lane] = later
                self._free_count += len(later)
                urgent = lane in self._when_written
                self.due_at = -inf if urgent else min(self.due_at, later[0].since + self.max_age)
            elif self._when_written:
                for callback in self._when_written.pop(lane, ()):
                    callback()

    def split_off(self, batch: Batch, resend: list[Delivery], lanes: BatchLanes) -> Batch:
        """Moves `lanes` to a new batch, which starts with `resend`, so that the others go on."""
        moved = [[output for output in part if output.lane in lanes] for part in batch.parts]
        kept = [[output for output in part if output.lane not in lanes] for part in batch.parts]
        batch.parts = [part for part in kept if part]
        batch.lanes = {lane: None for lane in batch.lanes if lane not in lanes}
        child = Batch(self, [part for part in (*moved, resend) if part], lanes)
        child.resent, child.fruitless_splits = True, batch.fruitless_splits
        child.successes_seen = batch.successes_seen
        return child

    def when_written(self, lane: BatchLane, callback: Callable[[], None]) -> None:
        """Calls back once the lane has nothing buffered or running, and hurries that."""
        if lane not in self._free and lane not in self._taken:
            callback()
            return
        self._when_written.setdefault(lane, []).append(callback)
        if lane in self._free:
            self.hurry()

    def buffers(self, partition: Partition) -> bool:
        return any(owner == partition for owner, _ in self._free)

    def is_writing(self, partition: Partition, *, may_start: bool) -> bool:
        """Whether outputs of the partition are being written, or will be without a retry's wait."""
        batches = (*self.running, *self.ready) if may_start else self.running
        in_batch = any(owner == partition for batch in batches for owner, _ in batch.lanes)
        return in_batch or (may_start and self.buffers(partition))

    def forget(self, partition: Partition) -> None:
        """Drops what the partition has buffered. Lanes in a batch stay taken until it ends."""
        for lane in [lane for lane in self._free if lane[0] == partition]:
            self._free_count -= len(self._free.pop(lane))
        for waiting in (self._later, self._when_written):
            for lane in [lane for lane in waiting if lane[0] == partition]:
                del waiting[lane]
        if not self._free:
            self.due_at = inf
