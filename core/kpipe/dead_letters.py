"""The form of a dead letter: the record as it was consumed, with `x-dlq-*` headers."""

from dataclasses import dataclass

from kpipe.errors import Reject, error_text
from kpipe.message import Header, Message, PlainMessage, read_headers
from kpipe.results import Failed

_PREFIX = "x-dlq-"
_LONGEST_VALUE_BYTES = 1000


def own_headers(message: Message) -> list[Header]:
    """The record's headers, without those of an earlier failure."""
    try:
        return [header for header in read_headers(message) if not header[0].startswith(_PREFIX)]
    except Reject:
        return []


def failure_headers(failed: Failed, group: str) -> list[Header]:
    record, kind = failed.record, type(failed.error)
    module = "kpipe" if kind.__module__ == "kpipe.errors" else kind.__module__
    name = f"{module}.{kind.__qualname__}".removeprefix("builtins.")
    millis = record.timestamp_ms
    return [
        ("x-dlq-exception-class", _bounded(name)),
        ("x-dlq-exception-message", _bounded(error_text(failed.error))),
        ("x-dlq-source-topic", _bounded(record.topic)),
        ("x-dlq-source-partition", b"%d" % record.partition),
        ("x-dlq-source-offset", b"%d" % record.offset),
        *(() if millis is None else [("x-dlq-source-timestamp", b"%d" % millis)]),
        ("x-dlq-group", _bounded(group)),
        ("x-dlq-step", _bounded(failed.step)),
        ("x-dlq-attempts", b"%d" % failed.attempts),
    ]


def _bounded(text: str) -> bytes:
    data = text[:_LONGEST_VALUE_BYTES].encode("utf-8", "backslashreplace")
    if len(data) <= _LONGEST_VALUE_BYTES:
        return data
    return data[:_LONGEST_VALUE_BYTES].decode(errors="ignore").encode()


@dataclass(slots=True)  # freezing it would double the cost of reading one
class DeadLetter:
    """A dead letter read back. One that was too large for its headers has `None` in their place."""

    message: Message
    exception_class: str | None
    exception_message: str | None
    source_topic: str | None
    source_partition: int | None
    source_offset: int | None
    source_timestamp_ms: int | None
    group: str | None
    step: str | None
    attempts: int | None

    @classmethod
    def read(cls, message: Message) -> DeadLetter:
        try:
            headers = read_headers(message)
        except Reject:
            headers = ()
        header = dict(headers).get
        return cls(
            message,
            _text(header("x-dlq-exception-class")),
            _text(header("x-dlq-exception-message")),
            _text(header("x-dlq-source-topic")),
            _number(header("x-dlq-source-partition")),
            _number(header("x-dlq-source-offset")),
            _number(header("x-dlq-source-timestamp")),
            _text(header("x-dlq-group")),
            _text(header("x-dlq-step")),
            _number(header("x-dlq-attempts")),
        )

    def original(self) -> Message:
        """The record as it was consumed, as far as the headers say."""
        message = self.message
        return PlainMessage(
            self.source_topic or message.topic(),
            message.partition() if self.source_partition is None else self.source_partition,
            message.offset() if self.source_offset is None else self.source_offset,
            message.key(),
            message.value(),
            own_headers(message),
            self.source_timestamp_ms,
        )


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")


def _number(value: bytes | None) -> int | None:
    return int(value) if value and value.isdigit() and len(value) < 20 else None
