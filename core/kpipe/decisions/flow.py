"""Backpressure: how many records to take next, and which partitions to pause."""

from collections.abc import Collection

from kpipe.decisions.partition import PartitionState
from kpipe.offsets import Partition

# Pausing throws away what the client has prefetched, so a stall is first waited out.
PATIENCE_SECONDS = 1.0
# Unless workers stand idle behind a few lanes, while other partitions could feed them.
_IDLE_PATIENCE_SECONDS = 0.01


class Flow:
    """Once the total is over the limit, no partition may grow past its equal share.

    So what is held stays under three times the limit, however many partitions are stuck.
    """

    def __init__(self, high: int, low: int, max_bytes: int) -> None:
        self.high = high
        self.max_bytes = max_bytes
        self.heavy: set[Partition] = set()  # over their share: they stall intake until paused
        self.paused: set[Partition] = set()
        self.pause_count = 0
        self.seconds_held = 0.0
        self._low_share = low / high
        self._over = False
        self._mean_bytes = 1.0  # of the records last seen
        self._stalled_since: float | None = None
        self._updated_at = 0.0

    def allowance(
        self,
        partitions: Collection[PartitionState],
        unsettled: int,
        unsettled_bytes: int,
        workers_have_work: bool,
        now: float,
    ) -> int:
        """How many records may be taken now; 0 is a stall. Updates `paused`."""
        if self.heavy:
            self.seconds_held += now - self._updated_at
        self._updated_at = now
        byte_load = unsettled_bytes / self.max_bytes
        load = max(unsettled / self.high, byte_load)
        self._over = load >= 1 or (self._over and load > self._low_share)
        self.heavy = self._heavy_among(partitions, byte_load) if self._over else set()
        self.paused &= self.heavy
        if unpaused := self.heavy - self.paused:
            stalling = [partition for partition in partitions if partition.id in unpaused]
            if self._stalled_since is None:
                self._stalled_since = now
            idle = not workers_have_work and all(
                2 * partition.lanes.waiting >= len(partition.ledger) for partition in stalling
            )
            if now - self._stalled_since < (_IDLE_PATIENCE_SECONDS if idle else PATIENCE_SECONDS):
                return 0
            self.pause_count += len(stalling)
            self.paused = set(self.heavy)
        self._stalled_since = None
        room = 1 / len(partitions) if self._over else 1 - load
        records = room * self.high
        if unsettled_bytes:
            self._mean_bytes = unsettled_bytes / unsettled
        return max(1, round(min(records, room * self.max_bytes / self._mean_bytes)))

    def _heavy_among(
        self, partitions: Collection[PartitionState], byte_load: float
    ) -> set[Partition]:
        heavy = set()
        for partition in partitions:
            load = len(partition.ledger) / self.high
            if byte_load > self._low_share:  # adding the bytes up is slow, and seldom needed
                load = max(load, partition.unsettled_bytes() / self.max_bytes)
            shares = load * len(partitions)
            if shares >= 1 - 1e-9 or (partition.id in self.heavy and shares > self._low_share):
                heavy.add(partition.id)
        return heavy
