"""Where a pipeline begins. Building connects to nothing."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

from kpipe.errors import ConfigError
from kpipe.layers import Layers, codecs_of, registry_of
from kpipe.models import model_of
from kpipe.plugins import resolve
from kpipe.protocols import Codec, Format
from kpipe.reading import Reading
from kpipe.schemas import FramedFormat, SchemaResolver
from kpipe.stream import Stream
from kpipe.topics import Topics, TopicsLike

Config = Mapping[str, Any] | None
AnyFormat = str | Format[Any] | FramedFormat[Any] | Callable[[builtins.bytes], Any]


class Options(TypedDict, total=False):
    """What every source takes, besides `model`."""

    registry: str | SchemaResolver | None
    """A Schema Registry's URL, or a resolver."""
    key_format: AnyFormat | None
    """Without one, keys are bytes."""
    codecs: Iterable[str | Codec]
    """Compression and encryption around each value, in decoding order."""


class AvroOptions(Options, total=False):
    schema: Any
    container: bool


@overload
def json[T](
    topics: TopicsLike, config: Config = None, *, model: type[T], **options: Unpack[Options]
) -> Stream[T]: ...
@overload
def json(
    topics: TopicsLike, config: Config = None, *, model: Any = None, **options: Unpack[Options]
) -> Stream[Any]: ...
def json(topics: TopicsLike, config: Config = None, **options: Any) -> Stream[Any]:
    """Reads JSON from `topics`: a name, several, or a compiled pattern.

    `config` is any librdkafka settings. What it leaves out comes from `KAFKA_BOOTSTRAP_SERVERS`,
    `KAFKA_CONSUMER_GROUP` and `KPIPE_KAFKA_*`. Each value is validated into `model`, if there is
    one: a dataclass, a pydantic model or a msgspec struct.
    """
    return _source(topics, config, "json", **options)


def bytes(
    topics: TopicsLike, config: Config = None, **options: Unpack[Options]
) -> Stream[builtins.bytes]:
    """Reads values as they are."""
    if "model" in dict(options):
        raise ConfigError("Bytes have no fields for model=. Use kpipe.json, avro or protobuf.")
    return _source(topics, config, "bytes", **options)


@overload
def avro[T](
    topics: TopicsLike, config: Config = None, *, model: type[T], **options: Unpack[AvroOptions]
) -> Stream[T]: ...
@overload
def avro(
    topics: TopicsLike, config: Config = None, *, model: Any = None, **options: Unpack[AvroOptions]
) -> Stream[Any]: ...
def avro(
    topics: TopicsLike,
    config: Config = None,
    *,
    schema: Any = None,
    container: bool = False,
    **options: Any,
) -> Stream[Any]:
    """Reads Avro. `schema` is a dict, JSON text or a `Path`; with a registry, the reader's schema.

    With `container`, each value is a container file, whose records go on as from `flat_map`.
    """
    format = resolve("formats", "avro", schema=schema, container=container)
    return _source(topics, config, format, **options)


@overload
def protobuf[T](
    topics: TopicsLike,
    config: Config = None,
    *,
    model: type[T],
    schema: Any = None,
    **options: Unpack[Options],
) -> Stream[T]: ...
@overload
def protobuf[T](
    topics: TopicsLike, config: Config = None, *, schema: type[T], **options: Unpack[Options]
) -> Stream[T]: ...
@overload
def protobuf(
    topics: TopicsLike,
    config: Config = None,
    *,
    schema: Any = None,
    model: Any = None,
    **options: Unpack[Options],
) -> Stream[Any]: ...
def protobuf(
    topics: TopicsLike, config: Config = None, *, schema: Any = None, **options: Any
) -> Stream[Any]:
    """Reads Protobuf. `schema` is a message class or descriptor; with a registry it is optional."""
    return _source(topics, config, resolve("formats", "protobuf", schema=schema), **options)


@overload
def custom[T](
    topics: TopicsLike,
    config: Config = None,
    *,
    format: AnyFormat,
    model: type[T],
    **options: Unpack[Options],
) -> Stream[T]: ...
@overload
def custom[T](
    topics: TopicsLike,
    config: Config = None,
    *,
    format: Format[T] | FramedFormat[T] | Callable[[builtins.bytes], T],
    **options: Unpack[Options],
) -> Stream[T]: ...
@overload
def custom(
    topics: TopicsLike,
    config: Config = None,
    *,
    format: AnyFormat,
    model: Any = None,
    **options: Unpack[Options],
) -> Stream[Any]: ...
def custom(
    topics: TopicsLike, config: Config = None, *, format: object, **options: Any
) -> Stream[Any]:
    """Reads with a `Format`, a plugin's name for one, or a function from bytes to a value."""
    return _source(topics, config, format, **options)


def _source(
    topics: TopicsLike,
    config: Config,
    format: object,
    /,
    model: Any = None,
    registry: object = None,
    key_format: object = None,
    codecs: Iterable[str | Codec] = (),
    **unknown: object,
) -> Stream[Any]:
    if unknown:
        raise ConfigError(
            f"This source has no option {', '.join(unknown)}. Every source takes model, registry, "
            "key_format and codecs. A format's own options go to the format, in kpipe.custom."
        )
    value = replace(
        Layers.of(format),
        codecs=codecs_of(codecs),
        model=None if model is None else model_of(model),
    )
    reading = Reading(value, None if key_format is None else Layers.of(key_format))
    if registry is not None:
        reading = reading.with_registry(registry_of(registry))
    return Stream(Topics.of(topics), config, reading)
