"""The sink "kafka"."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe


def kafka_sink(
    topic: str | Callable[[Any], Any],
    *,
    key: Callable[[Any], Any] | None = None,
    format: str | kpipe.Format[Any] | None = None,
    key_format: str | kpipe.Format[Any] | None = None,
    config: Mapping[str, Any] | None = None,
    record: bool = False,
) -> kpipe.Sink[kpipe.Record[Any]]:
    """Writes each record to `topic`, and confirms it on the broker's acknowledgement.

    Functions for `topic` and `key` take the value, or the `Record` with `record=True`.
    """
    from kpipe.functions import is_async
    from kpipe_kafka_sink.sink import AsyncKafkaSink, KafkaSink

    awaits = any(callable(fn) and is_async(fn) for fn in (topic, key))
    return (AsyncKafkaSink if awaits else KafkaSink)(topic, key, format, key_format, config, record)


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"kafka": kafka_sink}
