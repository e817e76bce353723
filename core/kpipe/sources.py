"""Where a pipeline begins. Building connects to nothing."""

import builtins
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from kpipe.protocols import Format
from kpipe.reading import Reading, format_of
from kpipe.stream import Stream
from kpipe.topics import Topics, TopicsLike

T = TypeVar("T")
Config = Mapping[str, Any] | None


def json(topics: TopicsLike, config: Config = None) -> Stream[Any]:
    """Reads JSON from `topics`: a name, several, or a compiled pattern.

    `config` is any librdkafka settings. What it leaves out comes from `KAFKA_BOOTSTRAP_SERVERS`,
    `KAFKA_CONSUMER_GROUP` and `KPIPE_KAFKA_*`.
    """
    return custom(topics, config, format="json")


def bytes(topics: TopicsLike, config: Config = None) -> Stream[builtins.bytes]:
    """Reads values as they are."""
    return custom(topics, config, format="bytes")


@overload
def custom(topics: TopicsLike, config: Config = None, *, format: str) -> Stream[Any]: ...
@overload
def custom(
    topics: TopicsLike, config: Config = None, *, format: Format[T] | Callable[[builtins.bytes], T]
) -> Stream[T]: ...
def custom(topics: TopicsLike, config: Config = None, *, format: object) -> Stream[Any]:
    """Reads with a `Format`, a plugin's name for one, or a function from bytes to a value."""
    return Stream(Topics.of(topics), config, Reading(format_of(format)))
