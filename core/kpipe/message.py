"""A record as the Kafka client delivers it."""

import marshal
from collections.abc import Sequence
from contextlib import suppress
from operator import call
from typing import Any, Protocol

from kpipe.errors import Reject

Header = tuple[str, bytes | None]

FEW_HEADERS = 12


class Message(Protocol):
    """The part of `confluent_kafka.Message` that kpipe reads."""

    def topic(self) -> str: ...
    def partition(self) -> int: ...
    def offset(self) -> int: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def timestamp(self) -> tuple[int, int]: ...
    def leader_epoch(self) -> int | None: ...
    def headers(self) -> Sequence[Header] | None: ...
    def set_headers(self, headers: Any, /) -> None: ...
    def __len__(self) -> int: ...


class PlainMessage:
    """A message that did not come from a Kafka client."""

    def __init__(
        self,
        topic: str,
        partition: int,
        offset: int,
        key: bytes | None = None,
        value: bytes | None = None,
        headers: Sequence[Header] | None = None,
        timestamp_ms: int | None = None,
    ) -> None:
        self._topic, self._partition, self._offset = topic, partition, offset
        self._key, self._value, self._headers = key, value, headers
        self._timestamp_ms = timestamp_ms

    def topic(self) -> str:
        return self._topic

    def partition(self) -> int:
        return self._partition

    def offset(self) -> int:
        return self._offset

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def timestamp(self) -> tuple[int, int]:
        return (0, -1) if self._timestamp_ms is None else (1, self._timestamp_ms)

    def leader_epoch(self) -> int | None:
        return None

    def headers(self) -> Sequence[Header] | None:
        return self._headers

    def set_headers(self, headers: Any, /) -> None:
        self._headers = headers

    def __len__(self) -> int:
        return len(self._value or b"")


_UNREADABLE: list[Header] = []


def read_headers(message: Message) -> Sequence[Header]:
    """The only safe way to read a message's headers. Raises `Reject` if they cannot be read."""
    try:
        # The client returns a list and sets an exception too. Python notices that in a call from
        # C, but not in a direct call that it has specialised.
        headers = call(message.headers)
    except SystemError, UnicodeDecodeError:
        # The client has cached a list with a hole in it, and reading that crashes the process.
        message.set_headers(headers := _UNREADABLE)
    if headers is _UNREADABLE:
        raise Reject("a header's name is not UTF-8, so the record's headers cannot be read")
    return unpacked(headers) if headers else ()


class _Packer:
    """Gives headers a form for keeping. Each is three objects, and with thousands of records that
    wait for the broker, those of many headers cost more in memory and collections than all else."""

    def __init__(self) -> None:
        # A forwarded record's are packed twice in a row: as they were sent, and as they came.
        self._last: tuple[list[Header], bytes] = [], b""

    def __call__(self, headers: Sequence[Header]) -> Sequence[Header] | bytes:
        if len(headers) <= FEW_HEADERS:
            return headers
        pairs, last = list(headers), self._last
        if pairs != last[0]:
            try:
                last = self._last = pairs, marshal.dumps(pairs, 2)  # later versions are slower
            except ValueError:  # a subclass of str or bytes
                return headers
        return last[1]


packed = _Packer()


def unpacked(headers: Sequence[Header] | bytes) -> Sequence[Header]:
    return marshal.loads(headers) if isinstance(headers, bytes) else headers


def pack_headers(message: Message) -> None:
    """For a message whose headers are unlikely to be read again."""
    with suppress(Reject):
        message.set_headers(packed(read_headers(message)))
