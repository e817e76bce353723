"""The sink "kafka"."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import kpipe
from kpipe.schemas import SchemaResolver
lazy from kpipe.functions import is_async
lazy from kpipe_kafka_sink.output import Output
lazy from kpipe_kafka_sink.sink import AsyncKafkaSink, KafkaSink


def kafka_sink(
    topic: str | Callable[[Any], Any],
    *,
    key: Callable[[Any], Any] | None = None,
    format: str | kpipe.Format[Any] | None = None,
    key_format: str | kpipe.Format[Any] | None = None,
    config: Mapping[str, Any] | None = None,
    record: bool = False,
    codecs: Iterable[str | kpipe.Codec] | None = None,
    registry: str | SchemaResolver | None = None,
    subject: str | None = None,
    auto_register: bool = False,
    type_header: str | bool | None = None,
) -> kpipe.Sink[kpipe.Record[Any]]:
    """Writes each record to `topic`, and confirms it on the broker's acknowledgement.

    Functions for `topic` and `key` take the value, or the `Record` with `record=True`.
    """
    awaits = any(callable(fn) and is_async(fn) for fn in (topic, key))
    output = Output(format, key_format, codecs, registry, subject, auto_register, type_header)
    return (AsyncKafkaSink if awaits else KafkaSink)(topic, key, output, config, record)


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"kafka": kafka_sink}
