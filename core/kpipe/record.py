"""A record as functions see it, and the two values that steer one."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import Any, Final, overload

from kpipe.errors import ConfigError, Reject
from kpipe.message import Header, Message, PlainMessage, read_headers

HeadersLike = Mapping[str, bytes | str | None] | Iterable[tuple[str, bytes | str | None]]
Receipt = Callable[[BaseException | None], None]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KEEP: Any = object()


class Marker(Enum):
    DROP = "DROP"
    TOMBSTONE = "TOMBSTONE"

    def __repr__(self) -> str:
        return f"kpipe.{self.name}"

    __str__ = __repr__


DROP: Final = Marker.DROP
"""Returned by a step, it filters the record; by an error handler, it lets the record go."""

TOMBSTONE: Final = Marker.TOMBSTONE
"""The value of a delete. It is not `None`, which is what JSON's `null` decodes to."""


class Headers(tuple[Header, ...]):
    """`(name, bytes or None)` pairs in order, with repeats kept."""

    __slots__ = ()

    @classmethod
    def of(cls, headers: HeadersLike) -> Headers:
        """Checks pairs or a mapping. Text values become UTF-8."""
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        return cls(_header(name, value) for name, value in pairs)

    def get(self, name: str, default: bytes | None = None) -> bytes | None:
        """The last value under `name`."""
        for candidate, value in reversed(self):
            if candidate == name:
                return value
        return default

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            return any(name == item for name, _ in self)
        return super().__contains__(item)


_NO_HEADERS = Headers()


def _header(name: object, value: object) -> Header:
    # The client would send a bytes name as its repr, and cut a name at a NUL.
    if not isinstance(name, str) or "\0" in name:
        raise Reject(f"a header's name must be text without NUL, not {name!r}")
    if isinstance(value, str):
        return name, value.encode()
    if value is None or isinstance(value, bytes):
        return name, value
    raise Reject(f"header {name!r} must be bytes, text or None, not {type(value).__name__}")


class Record[T]:
    """A value with its key, headers and place. `replace` and `with_header` return copies."""

    # Everything but the value and key stays in the message until it is asked for.
    __slots__ = ("_headers", "_key", "_message", "_output_index", "_receipt", "_value")

    def __init__(
        self,
        value: T,
        key: Any = None,
        headers: HeadersLike = (),
        topic: str = "",
        partition: int = 0,
        offset: int = 0,
        timestamp: datetime | None = None,
    ) -> None:
        if timestamp is not None and timestamp.utcoffset() is None:
            raise ValueError(f"timestamp {timestamp} needs a time zone, such as datetime.UTC")
        millis = None if timestamp is None else (timestamp - _EPOCH) // timedelta(milliseconds=1)
        self._value = value
        self._key = key
        self._headers: Headers | None = Headers.of(headers)
        self._message: Message = PlainMessage(topic, partition, offset, timestamp_ms=millis)
        self._receipt: Receipt | None = None
        self._output_index = 0

    @property
    def value(self) -> T:
        return self._value

    @property
    def key(self) -> Any:
        """Bytes or `None`, unless the source has a `key_format`."""
        return self._key

    @property
    def headers(self) -> Headers:
        if self._headers is None:
            found = read_headers(self._message)
            self._headers = Headers(found) if found else _NO_HEADERS
        return self._headers

    @property
    def topic(self) -> str:
        return self._message.topic()

    @property
    def partition(self) -> int:
        return self._message.partition()

    @property
    def offset(self) -> int:
        return self._message.offset()

    @property
    def place(self) -> str:
        """`orders[3]@1041`, as errors and commands write it."""
        return f"{self.topic}[{self.partition}]@{self.offset}"

    @property
    def timestamp_ms(self) -> int | None:
        kind, millis = self._message.timestamp()
        return millis if kind and millis >= 0 else None

    @property
    def timestamp(self) -> datetime | None:
        """An aware time; `None` if the record has none, or one past the year 9999."""
        return time_of(self.timestamp_ms)

    @property
    def output_index(self) -> int:
        """At the sink, a rising number for each of its input's outputs; 0 without `flat_map`."""
        return self._output_index

    @property
    def raw_key(self) -> bytes | None:
        """The key as it was consumed."""
        return self._message.key()

    @property
    def raw_value(self) -> bytes | None:
        """The value as it was consumed."""
        return self._message.value()

    @overload
    def replace(self, *, key: Any = ..., headers: HeadersLike = ...) -> Record[T]: ...
    @overload
    def replace[U](self, *, value: U, key: Any = ..., headers: HeadersLike = ...) -> Record[U]: ...
    def replace(
        self, *, value: Any = _KEEP, key: Any = _KEEP, headers: HeadersLike = _KEEP
    ) -> Record[Any]:
        copy = record_of(self._message, self._value if value is _KEEP else value, self)
        copy._receipt = self._receipt
        copy._output_index = self._output_index
        if key is not _KEEP:
            copy._key = key
        if headers is not _KEEP:
            copy._headers = Headers.of(headers)
        return copy

    def with_header(self, name: str, value: bytes | str | None) -> Record[T]:
        """A copy in which `name` has this one value."""
        others = [header for header in self.headers if header[0] != name]
        return self.replace(headers=[*others, (name, value)])

    def complete(self) -> None:
        """Confirms the record, from any thread. Only the first `complete` or `fail` counts."""
        self.receipt(None)

    def fail(self, error: BaseException) -> None:
        """Fails this attempt, from any thread, as if the sink had raised `error`."""
        if not isinstance(error, BaseException):
            raise TypeError(f"fail() takes an exception, not {error!r}")
        self.receipt(error)

    @property
    def receipt(self) -> Receipt:
        """`complete` and `fail` as one callback, given `None` or the error. It keeps no value."""
        if self._receipt is None:
            raise ConfigError(
                "complete() and fail() are for the record that the sink is given under "
                "with_manual_completion()."
            )
        return self._receipt

    def _fields(self) -> tuple[Any, ...]:
        place = self.topic, self.partition, self.offset
        return self._value, self._key, self.headers, *place, self.timestamp

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self.place)

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, self._fields()

    def __repr__(self) -> str:
        return f"Record({self.place}, key={self._key!r}, value={self._value!r})"


def time_of(millis: int | None) -> datetime | None:
    try:
        return None if millis is None else _EPOCH + timedelta(milliseconds=millis)
    except OverflowError:
        return None


def record_of[U](message: Message, value: U, envelope: Record[Any] | None = None) -> Record[U]:
    """`value` at the message's place, with the key and headers of `envelope` or the message."""
    record: Record[U] = object.__new__(Record)
    record._message = message
    record._value = value
    record._receipt = None
    record._output_index = 0
    if envelope is None:
        record._key = message.key()
        record._headers = None
    else:
        record._key = envelope._key
        record._headers = envelope._headers
    return record


def undecoded(message: Message) -> Record[Any]:
    value = message.value()
    return record_of(message, TOMBSTONE if value is None else value)
