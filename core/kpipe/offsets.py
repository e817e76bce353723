"""What an offset store keeps, and the contract that it meets."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

Range = tuple[int, int]
"""Offsets from the first up to, but without, the second."""


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


@dataclass(frozen=True, slots=True)
class Position:
    """Where a group stands in a partition.

    Everything before `offset` is settled, and so are the `settled` ranges, which lie beyond it in
    ascending order and do not touch. `topic_id` tells a recreated topic from the old one.
    """

    offset: int
    settled: tuple[Range, ...] = ()
    leader_epoch: int | None = None
    topic_id: str | None = None

    def covers(self, offset: int) -> bool:
        """Whether the record at `offset` is settled."""
        return offset < self.offset or any(start <= offset < end for start, end in self.settled)

    def including(self, ranges: Iterable[Range]) -> Position:
        """This position with `ranges` settled too. They may overlap and come in any order."""
        merged = [(0, self.offset)]
        for start, end in sorted([*self.settled, *ranges]):
            if start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif start < end:
                merged.append((start, end))
        offset = merged[0][1]
        # An epoch that is too old for its offset reads as a truncated log.
        epoch = self.leader_epoch if offset == self.offset else None
        return replace(self, offset=offset, settled=tuple(merged[1:]), leader_epoch=epoch)


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to save one partition, until it is claimed again."""

    position: Position | None
    token: int


class OffsetStore(Protocol):
    """Keeps positions. kpipe calls it from one thread of its own, so it may block.

    Any method raises `Unavailable` during an outage, and is called again later. Any other
    exception but `Fenced` stops the pipeline. A store that is a context manager is entered before
    the first call and left after the last. One that has a method `attach(commits)` is first handed
    the pipeline's `GroupCommits`.
    """

    def load(self, group: str, partitions: Collection[Partition]) -> Mapping[Partition, Position]:
        """The stored positions, leaving out partitions that have none. It fences nobody."""

    def claim(self, group: str, partitions: Collection[Partition]) -> Mapping[Partition, Claim]:
        """A claim on each partition, with a token that voids all earlier ones."""

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        """Stores each claim's position; returning proves that it is durable.

        Raises `Fenced`, naming the partitions, if some claims are void. The other claims may or
        may not have been saved.
        """


class Commit(NamedTuple):
    """A consumer group's commit, as Kafka holds it."""

    offset: int
    metadata: str = ""
    leader_epoch: int | None = None


class GroupCommits(Protocol):
    """A store's way to the commits of the pipeline's own group. Both calls block."""

    def committed(self, partitions: Collection[Partition]) -> Mapping[Partition, Commit]:
        """Leaves out partitions that have no commit. Raises `Unavailable`."""

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        """Returns once the broker has accepted them all.

        Raises `Fenced` for partitions that this consumer does not own, `Reject` if the broker
        finds the metadata too large, and otherwise `Unavailable`.
        """
