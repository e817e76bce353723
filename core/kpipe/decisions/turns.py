"""Has backlogged partitions take turns at being fetched.

One fetch holds only a few partitions' worth. Whenever the client's queue has been full, it asks for
the partitions in the same order again (librdkafka issue 1854). So the first few would be read to
their ends before the others got a record.
"""

from collections.abc import Mapping

from kpipe.offsets import Partition

# Pausing throws away what the client has prefetched, so a turn must be long beside that.
_SHORTEST_TURN_SECONDS = 5.0
_LONGEST_TURN_SECONDS = 30.0
_TURN_BYTES = 64 << 20


class Turns:
    def __init__(self) -> None:
        self.resting: frozenset[Partition] = frozenset()  # have had their turn in this round
        self._at_start: Mapping[Partition, int] = {}
        self._began = 0.0
        self._bytes_at_start = 0

    def review(
        self, behind: Mapping[Partition, int], received_bytes: int, is_dry: bool, now: float
    ) -> None:
        """`behind` has the next offset of each partition that has more to fetch, and is not paused
        for another reason. `is_dry`: nothing is coming, so nobody is worth resting for."""
        has_had_enough = received_bytes - self._bytes_at_start >= _TURN_BYTES
        length = _SHORTEST_TURN_SECONDS if has_had_enough else _LONGEST_TURN_SECONDS
        waiting = behind.keys() - self.resting
        if is_dry or not waiting:
            self.resting = frozenset()
        elif self._at_start and now - self._began < length:
            return
        else:
            known = waiting & self._at_start.keys()
            served = {id for id in known if behind[id] != self._at_start[id]}
            self.resting = self.resting | served if served != known else frozenset()
        self._at_start, self._began, self._bytes_at_start = behind, now, received_bytes
