"""How records, positions and times are written on the command line."""

import re
from datetime import UTC, datetime, timedelta

from kpipe.arguments import is_topic_name
from kpipe.offsets import Partition, Position

_NUMBER = "[0-9]{1,18}"
_PLACE = re.compile(rf"([A-Za-z0-9._-]+)\[([0-9]{{1,9}})\]@({_NUMBER})")
_SPAN = re.compile(rf"({_NUMBER})(?:-({_NUMBER}))?")
_AGO = re.compile(r"([0-9]{1,9})([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

TARGET_HELP = (
    "earliest, latest, a time (2030-01-31T09:00Z), how long ago (2h), an offset, or a place "
    "('orders[3]@1041')."
)

Place = tuple[Partition, int]
Target = str | int | datetime | Place


def place(text: str) -> Place:
    if not (found := _PLACE.fullmatch(text)):
        raise ValueError(f"{text!r} is not topic[partition]@offset, such as 'orders[3]@1041'.")
    return Partition(found[1], int(found[2])), int(found[3])


def position(text: str) -> tuple[Partition, Position]:
    """Reads `orders[3]@10+12,15-17`: the next offset, and the records settled beyond it."""
    head, plus, tail = text.partition("+")
    partition, offset = place(head)
    ranges = []
    for span in tail.split(",") if plus else ():
        if not (found := _SPAN.fullmatch(span)) or int(found[2] or found[1]) < int(found[1]):
            raise ValueError(f"{span!r} is neither an offset nor a range, such as 15-17.")
        ranges.append((int(found[1]), int(found[2] or found[1]) + 1))
    return partition, Position(offset).including(ranges)


def position_text(at: Position) -> str:
    spans = [f"{start}-{end - 1}" if end - start > 1 else str(start) for start, end in at.settled]
    return f"{at.offset}+{','.join(spans)}" if spans else str(at.offset)


def time(text: str) -> datetime:
    """An ISO 8601 time with its zone, or how long ago."""
    try:
        if ago := _AGO.fullmatch(text):
            return datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _UNIT_SECONDS[ago[2]])
        moment = datetime.fromisoformat(text)
    except ValueError, OverflowError:
        raise ValueError(
            f"{text!r} is not a time. Write 2030-01-31T09:00Z, or how long ago: 90s, 15m, 2h, 7d."
        ) from None
    if moment.utcoffset() is None:
        full = moment.isoformat()
        raise ValueError(
            f"{text!r} has no time zone. Write {full}Z for UTC, or add yours, as in {full}+01:00."
        )
    return moment


def target(text: str) -> Target:
    """Where `rewind` is to go."""
    if text in ("earliest", "latest"):
        return text
    if re.fullmatch(_NUMBER, text):
        return int(text)
    if "@" in text:
        return place(text)
    if not text[:1].isdigit():
        raise ValueError(f"{text!r} is not {TARGET_HELP}")
    return time(text)


def time_text(moment: datetime | None) -> str:
    return "-" if moment is None else f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def topic(text: str) -> str:
    if not is_topic_name(text):
        raise ValueError(
            f"{text!r} is not a topic's name. Give one, of up to 249 letters, digits, '.', '_' "
            "and '-'."
        )
    return text


def topic_with_partitions(text: str) -> tuple[str, int]:
    """Reads `orders` or `orders:12`."""
    name, colon, count = text.partition(":")
    if colon and not re.fullmatch(_NUMBER, count):
        raise ValueError(f"{text!r} is not NAME or NAME:PARTITIONS, such as orders:12.")
    return name, int(count) if colon else 1
