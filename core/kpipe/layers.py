"""A format with all that surrounds it. Reading goes: codecs, framing or a prefix, format, model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, cast

from kpipe.errors import ConfigError, Reject
from kpipe.functions import check_function, trait
from kpipe.message import Header
from kpipe.models import Model, as_data, is_message, protobuf_format
from kpipe.plugins import resolve
from kpipe.protocols import Codec, Format
from kpipe.schemas import FramedFormat, SchemaResolver

Decode = Callable[[bytes], Any]
DecodeRecord = Callable[[bytes, str, Sequence[Header]], Any]


@dataclass(frozen=True, repr=False)
class Layers:
    """It is a `Format` itself, unless it is `framed`: that needs the topic and the headers."""

    format: Format[Any]
    codecs: Sequence[Codec] = ()  # in decoding order
    framed: FramedFormat[Any] | None = None
    skipped: int = 0
    model: Model | None = None

    @classmethod
    def of(cls, given: object) -> Layers:
        """A plugin's name, a format, a framed format, or a function that only decodes."""
        format = resolve("formats", given)
        if isinstance(format, Layers):
            return format
        if trait(format, "decode_record"):
            return cls(format.format, framed=format)
        if not hasattr(format, "decode"):
            check_function("format", format)
            return cls(_DecodeOnly(format))
        if isinstance(format, type):
            raise ConfigError(f"format takes an object, not a class: write {format.__name__}().")
        return cls(format)

    @property
    def nonblocking(self) -> bool:
        return all(trait(part, "nonblocking") for part in (self.format, *self.codecs))

    @property
    def is_bare(self) -> bool:
        return not (self.codecs or self.framed or self.skipped or self.model)

    @property
    def is_container(self) -> bool:
        """`decode` returns a list, and each item is a record of its own."""
        return bool(trait(self.format, "container"))

    @property
    def has_schemas(self) -> bool:
        """The format can take its schemas from a registry, as Avro and Protobuf can."""
        return bool(trait(self.format, "schema_type"))

    @property
    def can_be_framed(self) -> bool:
        return self.has_schemas or self.is_json

    @property
    def lacks_schema(self) -> bool:
        return not self.framed and bool(trait(self.format, "needs_registry"))

    @cached_property
    def is_json(self) -> bool:
        return isinstance(self.format, type(resolve("formats", "json")))

    @cached_property
    def decode(self) -> Decode:
        """Only the layers in use are called, so for a bare format this is the format's own."""
        if self.framed:
            return _needs_topic
        read: Decode = self.format.decode
        if self.model and self.is_json:
            read = _json_model(self.format, self.model)
        elif validate := self._validator():
            read = _then(read, validate)
        return _then(self._unwrap, read) if self.codecs or self.skipped else read

    @cached_property
    def decode_record(self) -> DecodeRecord:
        if not self.framed:
            decode = self.decode
            return lambda data, topic, headers: decode(data)
        read, unwrap, validate = self.framed.decode_record, self._unwrap, self._validator()
        if self.model and self.is_json:
            exact = _DecodeOnly(_json_model(self.format, self.model))
            read, validate = self.framed.resolver.frame(exact).decode_record, None
        if not self.codecs and not validate:
            return read

        def decode_record(data: bytes, topic: str, headers: Sequence[Header]) -> Any:
            value = read(unwrap(data), topic, headers)
            return validate(value) if validate else value

        return decode_record

    def type_name(self, data: bytes, topic: str, headers: Sequence[Header]) -> str | None:
        """What the registry's schema calls the record's type."""
        return self.framed.type_name(self._unwrap(data), topic, headers) if self.framed else None

    def encode(self, value: Any, /) -> bytes:
        if self.framed:
            _needs_topic(value)
        return self.encode_record(value, "", ())[0]

    def encode_record(
        self, value: Any, topic: str, headers: Sequence[Header]
    ) -> tuple[bytes, Sequence[Header]]:
        """Skipped bytes are not written back, as nothing says what they should now be."""
        if type(value) is not dict and (native_types := self._native_types) is not None:
            value = as_data(value, native_types)
            if bytes in native_types and is_message(type(value)):  # Protobuf into Avro
                value = protobuf_format().to_data(value)
        if self.framed:
            data, headers = self.framed.encode_record(value, topic, headers)
        else:
            data = self.format.encode(value)
        if self.codecs:
            for codec in reversed(self.codecs):
                data = codec.encode(data)
        return data, headers

    def resources(self) -> list[object]:
        """Those of them that are context managers are entered for each run."""
        return [self.format, *self.codecs, *([self.framed.resolver] if self.framed else [])]

    @cached_property
    def _native_types(self) -> tuple[type, ...] | None:
        """`None` for a format that may have its own way with a model, and is given it as it is."""
        if (declared := trait(self.format, "native_types")) is not None:
            return tuple(declared)
        return None if self.model is None else (Decimal,) if self.is_json else ()

    def _unwrap(self, data: bytes) -> bytes:
        for codec in self.codecs:
            data = codec.decode(data)
        if len(data) < self.skipped:
            raise Reject(f"skip_bytes({self.skipped}): the value has only {len(data)} bytes")
        return data[self.skipped :]

    def _validator(self) -> Callable[[Any], Any] | None:
        if self.model is None:
            return None
        validate = self.model.of_data
        if self.is_container:
            return lambda records: list(map(validate, records))
        to_data = trait(self.format, "to_data")
        return _then(to_data, validate) if to_data else validate


def codecs_of(given: Iterable[str | Codec] | str | Codec) -> tuple[Codec, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    codecs = tuple(resolve("codecs", c) for c in (cast(Any, given) if several else [given]))
    for codec in codecs:
        if isinstance(codec, type) or not (hasattr(codec, "decode") and hasattr(codec, "encode")):
            raise ConfigError(
                f'A codec is a name such as "gzip", or an object with decode and encode, not '
                f"{codec if isinstance(codec, type) else type(codec).__name__}."
            )
    return codecs


def registry_of(given: object) -> SchemaResolver:
    """A URL stands for a registry with Confluent's API."""
    if isinstance(given, str):
        return cast(SchemaResolver, resolve("schema_resolvers", "confluent", url=given))
    if isinstance(given, type) or not hasattr(given, "frame"):
        raise ConfigError(
            f"registry is a URL or a resolver such as kpipe_confluent_sr.SchemaRegistry(url), "
            f"not a {type(given).__name__}."
        )
    return cast(SchemaResolver, given)


def _then(first: Callable[[Any], Any], second: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda data: second(first(data))


def _json_model(format: Format[Any], model: Model) -> Decode:
    of_json = model.of_json

    def decode(data: bytes) -> Any:
        try:
            return of_json(data)
        except ValueError:  # the format reads a byte-order mark, and explains any other fault
            return model.of_data(format.decode(data))

    return decode


def _needs_topic(_: object) -> Any:
    raise ConfigError("A format in registry framing takes decode_record and encode_record.")


class _DecodeOnly:
    def __init__(self, decode: Decode) -> None:
        self.decode = decode

    def encode(self, value: object) -> bytes:
        raise ConfigError("The source's format cannot encode. Give the sink a format of its own.")
