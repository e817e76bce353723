"""Where to read a partition from, given its stored position and the log as it is now."""

from dataclasses import dataclass
from typing import NamedTuple

from kpipe.offsets import Partition, Position


@dataclass(frozen=True)
class Log:
    first: int
    end: int  # as far as this consumer may read: an open transaction holds it back
    high_watermark: int
    topic_id: str | None


class Start(NamedTuple):
    position: Position
    gap: str | None = None  # why it is not the stored position


class NoStart(Exception):
    """The user's `auto.offset.reset=error` applies."""


def starting_point(
    partition: Partition, stored: Position | None, log: Log, reset: str, wanted: int | None = None
) -> Start:
    """`reset` is the user's `auto.offset.reset`; `wanted` overrides it where nothing is stored."""
    if stored is None:
        if wanted is None:
            wanted = _reset(log, reset, f"{partition} has no stored position")
        return Start(Position(wanted, topic_id=log.topic_id))
    if stored.topic_id and log.topic_id and stored.topic_id != log.topic_id:
        gap = f"{partition}: the topic was deleted and made again. Reading it from its start."
        return Start(Position(log.first, topic_id=log.topic_id), gap)
    if stored.offset > log.high_watermark:
        fault = f"{partition}: position {stored.offset} is past the log's end, {log.high_watermark}"
        position = Position(_reset(log, reset, fault), topic_id=log.topic_id)
        return Start(position, f"{fault}. Reading from {position.offset}.")
    # A range past the end would hide records that are yet to be written.
    ranges = [(start, min(end, log.high_watermark)) for start, end in stored.settled]
    position = Position(stored.offset, (), stored.leader_epoch, log.topic_id).including(ranges)
    if stored.offset < log.first:
        fault = (
            f"{partition}: offsets {stored.offset} to {log.first - 1} were deleted before they "
            "were read"
        )
        position = position.including([(0, _reset(log, reset, fault))])
        return Start(position, f"{fault}. Reading from {position.offset}.")
    return Start(position)


def _reset(log: Log, reset: str, fault: str) -> int:
    if reset == "error":
        raise NoStart(
            f"{fault}, and auto.offset.reset is error. Set it to earliest or latest, or choose "
            "a position with kpipe rewind."
        )
    return log.first if reset == "earliest" else log.end
