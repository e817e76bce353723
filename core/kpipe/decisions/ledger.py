"""Which of a partition's records are unsettled, and so where a restart must begin."""

from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

from kpipe.decisions.tasks import Job, Parcel
from kpipe.message import Message
from kpipe.offsets import Position, Range

_IDLE_LANES_KEPT = 32  # by each partition, so that forgetting them is not done for each record


class Ledger:
    """Holds only what is unsettled. Any offset below `next_offset` that it lacks is settled, or
    never was a record (compaction, transaction markers)."""

    def __init__(self, start: Position, stop_at: int | None = None) -> None:
        self.queue: deque[Message] = deque()  # no worker has looked at these yet
        self.open: dict[int, Job] = {}  # by offset, ascending, all below the queue
        self.packed = 0  # records in parcels, beyond the first of each
        self.next_offset = start.offset
        self.leader_epoch = start.leader_epoch
        self.topic_id = start.topic_id
        self.stop_at = stop_at
        self._restored = start.settled
        self._arrivals: deque[tuple[int, float]] = deque()  # (last offset, time) of queued runs
        self._newest_settled: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self.queue) + len(self.open) + self.packed

    def admit(self, messages: Sequence[Message], now: float) -> Sequence[Message]:
        """Queues, and returns, those of `messages` that have to run."""
        last = messages[-1]
        unbroken = (
            messages[0].offset() == self.next_offset
            and last.offset() == self.next_offset + len(messages) - 1
        )
        if unbroken and not self._restored and self.stop_at is None:
            self.next_offset, self.leader_epoch = last.offset() + 1, last.leader_epoch()
        else:
            messages = [message for message in messages if self._is_new(message)]
        while self._arrivals and (not self.queue or self._arrivals[0][0] < self.queue[0].offset()):
            self._arrivals.popleft()
        if messages:
            self._arrivals.append((messages[-1].offset(), now))
            self.queue.extend(messages)
        if self._restored:
            self._restored = self._restored_from(self._frontier(self.next_offset))
        self._forget_idle_lanes()
        return messages

    def _is_new(self, message: Message) -> bool:
        offset = message.offset()
        if offset < self.next_offset:  # the client can repeat records around a rebalance
            return False
        if self.stop_at is not None and offset >= self.stop_at:
            self.skip_to(offset)
            return False
        self.next_offset, self.leader_epoch = offset + 1, message.leader_epoch()
        if not self._restored:
            return True
        index = bisect_right(self._restored, offset, key=lambda span: span[0])
        return index == 0 or offset >= self._restored[index - 1][1]

    def skip_to(self, offset: int) -> None:
        """The log holds no record between the last one admitted and `offset`."""
        if self.stop_at is not None:
            offset = min(offset, self.stop_at)
        if offset > self.next_offset:
            # An epoch that is too old for its offset reads as a truncated log.
            self.next_offset, self.leader_epoch = offset, None

    def note_settled(self, lane: Hashable, offset: int) -> None:
        """For lanes that advance at hand-over, where a record can settle before an older one."""
        if offset > self._newest_settled.get(lane, -1):
            self._newest_settled[lane] = offset

    def _forget_idle_lanes(self) -> None:
        newest = self._newest_settled
        if len(newest) > 4 * (len(self.open) + self.packed) + _IDLE_LANES_KEPT:
            lanes: set[Hashable] = set()
            for job in self.open.values():
                lanes.update(
                    job.partition.lanes_of(job.messages) if type(job) is Parcel else [job.lane]
                )
            self._newest_settled = {lane: newest[lane] for lane in lanes if lane in newest}

    def unsettled(self) -> Iterator[Message]:
        return chain(*(job.records() for job in self.open.values()), self.queue)

    def first_unsettled(self) -> int:
        return next(iter(self.open), self._frontier(self.next_offset))

    def queued_since(self) -> float:
        head = self.queue[0].offset()
        return next(time for last, time in self._arrivals if last >= head)

    def position(self) -> Position:
        frontier = self._frontier(self.next_offset)
        if self.open:
            first = next(iter(self.open.values()))
            offset, epoch = first.offset, first.message.leader_epoch()
        else:
            offset = frontier
            epoch = self.queue[0].leader_epoch() if self.queue else self.leader_epoch
        return Position(offset, (), epoch, self.topic_id).including(self._settled(offset, frontier))

    def _settled(self, start: int, frontier: int) -> list[Range]:
        ranges = []
        for offset, job in self.open.items():
            if offset > start:
                ranges.append((start, offset))
            if type(job) is Parcel or self._newest_settled.get(job.lane, -1) > offset:
                # It could run after a newer record of its lane, unless that runs again too.
                return ranges
            start = offset + 1
        return [*ranges, (start, frontier), *self._restored_from(frontier)]

    def _frontier(self, otherwise: int) -> int:
        return self.queue[0].offset() if self.queue else otherwise

    def _restored_from(self, offset: int) -> tuple[Range, ...]:
        return self._restored[bisect_right(self._restored, offset, key=lambda span: span[1]) :]
