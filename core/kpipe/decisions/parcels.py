"""Keeps the records of a streak as one entry, for as long as nothing sets them apart.

A parcel settles whole when its sink has confirmed all of it. If one record fails, or the wait goes
on, it is unpacked into ordinary jobs. So the rules for failures never meet one.
"""

from collections.abc import Iterable, Sequence
from math import inf

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.effects import Counts
from kpipe.decisions.partition import PartitionState
from kpipe.decisions.tasks import HANDED_OVER, OVER, Job, Parcel
from kpipe.message import Message

# Until then, a confirmed record may count as unsettled because its neighbours are.
_LONGEST_WAIT_SECONDS = 0.5


class Parcels:
    def __init__(self, dispatcher: Dispatcher, counts: Counts) -> None:
        self._dispatcher = dispatcher
        self._counts = counts
        self._waiting: dict[Parcel, None] = {}  # oldest first

    def add(self, parcel: Parcel) -> None:
        """`parcel` takes the place of its first record's job, the newest in the ledger."""
        partition, outputs = parcel.partition, parcel.handed
        partition.ledger.open[parcel.offset] = parcel
        partition.ledger.packed += len(parcel.messages) - 1
        self._waiting[parcel] = None
        if not outputs:
            self.settle(parcel)
            return
        for output in outputs:
            output.job = parcel
        if (batcher := outputs[0].batcher) is not None:  # lone outputs all go to the same sink
            lanes = partition.lanes_of([output.message for output in outputs])
            batcher.add(outputs, partition.id, lanes, parcel.since)
            self._dispatcher.look_at(batcher, parcel.since)

    def settle(self, parcel: Parcel) -> None:
        is_oldest = parcel.offset == parcel.partition.ledger.first_unsettled()
        self._remove(parcel, parcel.messages, may_have_overtaken=not is_oldest)

    def unpack_overdue(self, now: float) -> float:
        """Returns when the next one is due."""
        overdue = [
            parcel for parcel in self._waiting if parcel.since + _LONGEST_WAIT_SECONDS <= now
        ]
        self._unpack(overdue)
        return min((parcel.since + _LONGEST_WAIT_SECONDS for parcel in self._waiting), default=inf)

    def unpack_all(self, partition: PartitionState) -> None:
        self._unpack([parcel for parcel in self._waiting if parcel.partition is partition])

    def _unpack(self, parcels: Iterable[Parcel]) -> None:
        jobs: dict[PartitionState, list[tuple[int, Job]]] = {}
        for parcel in parcels:
            partition = parcel.partition
            unconfirmed = [output for output in parcel.handed if not output.answered]
            messages = [output.message for output in unconfirmed]
            for output, lane in zip(unconfirmed, partition.lanes_of(messages), strict=True):
                job = output.job = Job(
                    partition, output.message, output.message.offset(), lane, parcel.since
                )
                job.stage, job.step, job.trace = HANDED_OVER, output.step, output.trace
                outputs = job.open_outputs()
                outputs.pending, outputs.lane_advanced, job.passed = [output], True, True
                jobs.setdefault(partition, []).append((job.offset, job))
            still_open = set(map(id, messages))
            settled = [message for message in parcel.messages if id(message) not in still_open]
            self._remove(parcel, settled, may_have_overtaken=True)
        for partition, opened in jobs.items():
            ledger = partition.ledger
            ledger.open = dict(sorted([*ledger.open.items(), *opened], key=lambda item: item[0]))

    def _remove(self, parcel: Parcel, settled: Sequence[Message], may_have_overtaken: bool) -> None:
        partition, ledger, counts = parcel.partition, parcel.partition.ledger, self._counts
        parcel.stage = OVER
        del self._waiting[parcel], ledger.open[parcel.offset]
        ledger.packed -= len(parcel.messages) - 1
        counts.filtered += parcel.filtered
        counts.processed += len(settled) - parcel.filtered
        counts.unsettled_bytes -= sum(map(len, settled))
        if partition.can_overtake and may_have_overtaken:
            for message, lane in zip(settled, partition.lanes_of(settled), strict=True):
                ledger.note_settled(lane, message.offset())
        # An output and its parcel refer to each other, and the collector may be long in coming.
        parcel.handed = []
