"""Turns a test's values and records into what a producer would have written."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kpipe.errors import ConfigError, NotReady, Reject, describe
from kpipe.layers import Layers
from kpipe.message import Header, PlainMessage
from kpipe.record import TOMBSTONE, Record


def as_records(given: Iterable[object]) -> list[Record[Any]]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ConfigError(
            f"records is a list of values or kpipe.Record objects, not a {type(given).__name__}. "
            "For one value, write [value]."
        )
    return [item if isinstance(item, Record) else Record(item) for item in given]


def as_message(
    record: Record[Any], topic: str, offset: int, values: Layers, keys: Layers
) -> PlainMessage:
    """Bytes go as they are, so that a test can send what no encoder would write."""
    headers: Sequence[Header] = record.headers
    key, value = record.key, None if record.value is TOMBSTONE else record.value
    if key is not None:
        key, headers = _encoded("key", key, keys, topic, headers)
    if record.value is not TOMBSTONE:
        value, headers = _encoded("value", value, values, topic, headers)
    millis = time.time_ns() // 1_000_000 if record.timestamp_ms is None else record.timestamp_ms
    return PlainMessage(topic, record.partition, offset, key, value, list(headers), millis)


def _encoded(
    part: str, item: object, layers: Layers, topic: str, headers: Sequence[Header]
) -> tuple[bytes, Sequence[Header]]:
    if isinstance(item, bytes):
        return item, headers
    if layers.skipped:
        layers = replace(layers, codecs=(*layers.codecs, _Padding(layers.skipped)))
    while True:
        try:
            data, headers = layers.encode_record(item, topic, headers)
            return bytes(memoryview(data)), headers  # orjson's own hold 4 kB, however short
        except NotReady as unready:  # a registry is being asked
            unready.future.result()
        except Exception as error:
            cause = error if isinstance(error, Reject | ConfigError) else describe(error)
            raise ConfigError(
                f"The test's {part} {item!r:.200} cannot be encoded for {topic}. Give it as bytes, "
                f"which go as they are. The format says: {cause}"
            ) from error


@dataclass(frozen=True)
class _Padding:
    """Stands for the bytes that `skip_bytes` drops."""

    size: int

    def encode(self, data: bytes, /) -> bytes:
        return bytes(self.size) + data

    def decode(self, data: bytes, /) -> bytes:
        return data[self.size :]
