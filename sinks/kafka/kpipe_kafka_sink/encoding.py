"""Turns a record into the value, key and headers that are sent."""

from collections.abc import Sequence
from typing import Any

from kpipe import TOMBSTONE, ConfigError, Format, NotReady, Record, Reject, SinkContext, Unavailable
from kpipe.errors import describe
from kpipe.functions import trait
from kpipe.plugins import resolve

Headers = Sequence[tuple[str, bytes | None]]

OWN_KEY: Any = object()
"""Stands for the key that the record has."""


class Encoding:
    """Forwards the consumed bytes wherever they provably still stand for the value or key.

    Decoding and encoding again can round a number, drop an unknown field or change a union's
    branch, and a key whose bytes change lands on another partition.
    """

    def __init__(
        self, context: SinkContext, format: Format[Any] | None, key_format: Format[Any] | None
    ) -> None:
        self._format = format or context.format
        self._value_is = context.value_is if format is None else "replaced"
        self._key_format: Format[Any] = (
            key_format or context.key_format or resolve("formats", "bytes")
        )
        self._key_is_raw = context.key_format is None
        self._converts_key = key_format is not None
        self.nonblocking = all(trait(f, "nonblocking") for f in (self._format, self._key_format))

    def encode(
        self, record: Record[Any], key: Any = OWN_KEY
    ) -> tuple[bytes | None, bytes | None, Headers]:
        headers: Headers = record.headers
        value = raw_value = record.raw_value
        if record.value is TOMBSTONE:
            value = None
        elif self._value_is != "untouched" or raw_value is None:
            original = raw_value if self._value_is == "seen" else None
            value = _encode("value", self._format, record.value, original)
        if headers and value is not raw_value:
            headers = _without("__value_schema_id", headers)

        raw_key = record.raw_key
        if key is OWN_KEY and self._key_is_raw and record.key is raw_key:
            return value, raw_key, headers
        key = self._key(record.key if key is OWN_KEY else key, raw_key)
        if headers and key != raw_key:
            headers = _without("__key_schema_id", headers)
        return value, key, headers

    def _key(self, key: Any, raw_key: bytes | None) -> bytes | None:
        original = None if self._converts_key or self._key_is_raw else raw_key
        if key is not None:
            return _encode("key", self._key_format, key, original)
        # JSON's null decodes to None too, and is a key like any other.
        is_null = original is not None and self._key_format.decode(original) is None
        return original if is_null else None


def _encode(part: str, format: Format[Any], item: Any, original: bytes | None) -> bytes:
    """`item` as bytes: `original`, if that decodes to something which is written the same."""
    try:
        data = format.encode(item)
        if original is not None and (
            data == original or data == format.encode(format.decode(original))
        ):
            return original
    except (Unavailable, NotReady, ConfigError):
        raise
    except Exception as error:
        cause = error if isinstance(error, Reject) else describe(error)
        option = "key_format" if part == "key" else "format"
        raise Reject(f"the {part} does not fit the Kafka sink's {option}: {cause}") from error
    if not isinstance(data, bytes):
        raise ConfigError(
            f"{type(format).__name__}.encode must return bytes, not {type(data).__name__}."
        )
    return data


def _without(name: str, headers: Headers) -> Headers:
    """A schema id describes the bytes that it came with, and would mislead about others."""
    return [header for header in headers if header[0] != name]
