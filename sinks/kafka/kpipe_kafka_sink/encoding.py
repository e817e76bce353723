"""Turns a record into the value, key and headers that are sent."""

from collections.abc import Sequence
from io import BytesIO
from pickle import Pickler
from typing import Any

from kpipe import TOMBSTONE, ConfigError, NotReady, Record, Reject, SinkContext, Unavailable
from kpipe.errors import describe
from kpipe.layers import Layers
from kpipe.models import is_message, is_model, type_name

Headers = Sequence[tuple[str, bytes | None]]

OWN_KEY: Any = object()
"""Stands for the key that the record has."""

_NOT_THE_RECORDS_FAULT = Unavailable, NotReady, ConfigError


class Encoding:
    """Forwards the consumed bytes wherever they provably still stand for the value or key.

    Decoding and encoding again can round a number, drop an unknown field or change a union's
    branch, and a key whose bytes change lands on another partition.
    """

    def __init__(
        self,
        context: SinkContext,
        value: Layers | None,
        key: Layers | None,
        type_header: str | None = None,
    ) -> None:
        self._value = _Part("value", value or Layers.of(context.format))
        self._value_is = context.value_is if value is None else "replaced"
        self._key = _Part("key", key or Layers.of(context.key_format or "bytes"))
        self._key_is_raw = context.key_format is None
        self._converts_key = key is not None
        self._type_header = type_header
        self.nonblocking = self._value.layers.nonblocking and self._key.layers.nonblocking
        self.resources = _own_resources(context, value, key)

    def encode(
        self, record: Record[Any], key: Any = OWN_KEY, topic: str = ""
    ) -> tuple[bytes | None, bytes | None, Headers]:
        headers: Headers = record.headers
        value = raw_value = record.raw_value
        if (item := record.value) is TOMBSTONE:
            value = None
            if headers and raw_value is not None:
                headers = _without("__value_schema_id", headers)
        else:
            if self._value_is != "untouched" or raw_value is None:
                original = raw_value if self._value_is == "seen" else None
                value, headers = self._value.encode(item, original, record, topic, headers)
            if self._type_header:
                headers = self._labelled(self._type_header, item, value or b"", topic, headers)

        raw_key = record.raw_key
        if key is OWN_KEY and self._key_is_raw and record.key is raw_key:
            return value, raw_key, headers
        key = record.key if key is OWN_KEY else key
        original = None if self._converts_key or self._key_is_raw else raw_key
        if key is not None:
            key, changed = self._key.encode(key, original, record, topic, headers)
            # A raw key that is chosen again is still the one that its schema id describes.
            return value, key, headers if key == raw_key and not self._converts_key else changed
        # JSON's null decodes to None too, and is a key like any other.
        if original is not None and self._key.stands_for(None, original, record, headers):
            return value, original, headers
        return value, None, _without("__key_schema_id", headers) if headers else headers

    def _labelled(
        self, header: str, item: Any, data: bytes, topic: str, headers: Headers
    ) -> Headers:
        cls: Any = type(item)
        if is_model(cls) or is_message(cls):
            name: str | None = type_name(cls)
        elif (name := self._value.layers.type_name(data, topic, headers)) is None:
            if self._value_is != "replaced" and any(own == header for own, _ in headers):
                return headers
            raise Reject(
                f"type_header: a {cls.__name__} has no type name. Pass on a model or a Protobuf "
                "message, or set the header yourself with record.with_header."
            )
        return [*_without(header, headers), (header, str(name).encode())]


class _Part:
    """Writes values, or keys."""

    def __init__(self, name: str, layers: Layers) -> None:
        self.layers = layers
        self._name = name
        self._id_header = f"__{name}_schema_id"
        self._encode_dict = layers.format.encode if layers.is_bare else None

    def encode(
        self, item: Any, original: bytes | None, record: Record[Any], topic: str, headers: Headers
    ) -> tuple[bytes, Headers]:
        """`item` as bytes: `original`, if that still stands for it."""
        try:
            if original is not None and self.stands_for(item, original, record, headers):
                return original, headers
            if headers:  # a schema id describes the bytes that it came with, and no others
                headers = _without(self._id_header, headers)
            if self._encode_dict and type(item) is dict:
                data = self._encode_dict(item)
            else:
                data, headers = self.layers.encode_record(item, topic, headers)
        except _NOT_THE_RECORDS_FAULT:
            raise
        except Exception as error:
            cause = error if isinstance(error, Reject) else describe(error)
            option = "key_format" if self._name == "key" else "format"
            raise Reject(
                f"the {self._name} does not fit the Kafka sink's {option}: {cause}"
            ) from error
        if not isinstance(data, bytes):
            raise ConfigError(
                f"{type(self.layers.format).__name__}.encode must return bytes, not "
                f"{type(data).__name__}."
            )
        return data, headers

    def stands_for(self, item: Any, original: bytes, record: Record[Any], headers: Headers) -> bool:
        layers = self.layers
        if layers.is_json and not layers.framed and not layers.codecs:
            # The quickest way: what is written the same is the same.
            data = layers.format.encode(item)
            return data == original or data == layers.format.encode(layers.decode(original))
        try:
            fresh = layers.decode_record(original, record.topic, headers)
        except Reject:  # a step has removed the header that names its schema
            return False
        if type(fresh) is not type(item):
            return False
        if type(item) in (str, bytes, int) or is_message(type(item)):
            return bool(fresh == item)
        # Not ==, for which True is 1, and NaN is not itself.
        return _fingerprint(fresh) == _fingerprint(item)


def _own_resources(context: SinkContext, *written: Layers | None) -> list[object]:
    """Not the source's, which the pipeline enters itself."""
    read = [Layers.of(format) for format in (context.format, context.key_format) if format]
    taken = {id(resource) for layers in read for resource in layers.resources()}
    every = {id(r): r for layers in written if layers for r in layers.resources()}
    return [resource for identity, resource in every.items() if identity not in taken]


def _fingerprint(value: Any) -> object:
    """Equal only for values that are the same throughout."""
    file = BytesIO()
    pickler = Pickler(file)
    pickler.fast = True  # else it would record which equal strings are one object
    try:
        pickler.dump(value)
    except Exception:
        return object()
    return file.getvalue()


def _without(name: str, headers: Headers) -> Headers:
    return [header for header in headers if header[0] != name]
