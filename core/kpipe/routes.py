"""`kpipe.multi`: several topics on one consumer, each with a route of its own."""

import builtins
import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from types import UnionType
from typing import Any, Self, TypeAliasType, overload

from kpipe import sources
from kpipe.errors import ConfigError, describe
from kpipe.functions import check_function, is_async, name_of
from kpipe.options import ConsumerOptions
from kpipe.pipeline import Pipeline
from kpipe.plan import CONSUMER_WIDE, Draft, Plan, make_plan
from kpipe.route_options import RouteOptions
from kpipe.stream import Stream
from kpipe.topics import TopicsLike

type RouteOf[T] = Callable[[Stream[T]], Pipeline]
Untyped = UnionType | TypeAliasType | None  # these have no one class to carry on


class _Ended(Pipeline):
    """What a terminal returns inside a route."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    @property
    def plan(self) -> Plan:
        raise ConfigError("A route runs as part of its kpipe.multi, not by itself.")


class _RouteStream(Stream[Any]):
    def _pipeline(self, draft: Draft) -> Pipeline:
        return _Ended(draft)


def _draft_of(route: RouteOf[Any], source: Stream[Any]) -> Draft:
    """Calls the route. It is easily mistaken for a handler of records, so each refusal says so."""
    where = f"The route for {source._topics}"
    advice = (
        "A route is called once, with the topic's stream. To call a function for each record, "
        "write: lambda stream: stream.to_custom(fn)."
    )
    if not callable(route):
        raise ConfigError(f"{where} takes a function, not a {type(route).__name__}. {advice}")
    if is_async(route):
        raise ConfigError(f"{where}, {name_of(route)}, is async. {advice}")
    check_function(where, route)
    try:
        ended = route(_RouteStream(source._topics, None, source._reading))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{where}, {name_of(route)}, failed. {advice} It raised {describe(error)}"
        ) from error
    if not isinstance(ended, _Ended):
        raise ConfigError(
            f"{where}, {name_of(route)}, must end the stream that it is given in a terminal, and "
            f"return the result. {advice}"
        )
    return ended.draft


class Multi(Pipeline, ConsumerOptions, RouteOptions):
    """Immutable, like `Stream`. Failure settings made here are the defaults for every route."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._config = dict(config) if isinstance(config, Mapping) else config
        self._drafts: tuple[Draft, ...] = ()

    def __copy__(self) -> Self:
        """Leaves behind the cached plan and the run."""
        fresh = type(self)(self._config)
        fresh._drafts, fresh._settings = self._drafts, self._settings
        return fresh

    @cached_property
    def plan(self) -> Plan:
        if not self._drafts:
            raise ConfigError("kpipe.multi has no route. Add one, such as .json(topic, route).")
        return make_plan(self._config, self._settings, self._drafts)

    @overload
    def json[T](
        self, topic: TopicsLike, route: RouteOf[T], *, model: type[T], **options: Any
    ) -> Self: ...
    @overload
    def json(
        self, topic: TopicsLike, route: RouteOf[Any], *, model: Untyped = None, **options: Any
    ) -> Self: ...
    def json(self, topic: TopicsLike, route: RouteOf[Any], **options: Any) -> Self:
        """`route` is given the topic's stream, and returns what its terminal returns."""
        return self._add(sources.json(topic, **options), route)

    @overload
    def avro[T](
        self, topic: TopicsLike, route: RouteOf[T], *, model: type[T], **options: Any
    ) -> Self: ...
    @overload
    def avro(
        self, topic: TopicsLike, route: RouteOf[Any], *, model: Untyped = None, **options: Any
    ) -> Self: ...
    def avro(self, topic: TopicsLike, route: RouteOf[Any], **options: Any) -> Self:
        return self._add(sources.avro(topic, **options), route)

    @overload
    def protobuf[T](
        self, topic: TopicsLike, route: RouteOf[T], *, model: type[T], **options: Any
    ) -> Self: ...
    @overload
    def protobuf[T](
        self, topic: TopicsLike, route: RouteOf[T], *, schema: type[T], **options: Any
    ) -> Self: ...
    @overload
    def protobuf(
        self, topic: TopicsLike, route: RouteOf[Any], *, model: Untyped = None, **options: Any
    ) -> Self: ...
    def protobuf(self, topic: TopicsLike, route: RouteOf[Any], **options: Any) -> Self:
        return self._add(sources.protobuf(topic, **options), route)

    @overload
    def custom[T](
        self, topic: TopicsLike, route: RouteOf[T], *, model: type[T], **options: Any
    ) -> Self: ...
    @overload
    def custom(
        self, topic: TopicsLike, route: RouteOf[Any], *, model: Untyped = None, **options: Any
    ) -> Self: ...
    def custom(self, topic: TopicsLike, route: RouteOf[Any], **options: Any) -> Self:
        return self._add(sources.custom(topic, **options), route)

    def bytes(self, topic: TopicsLike, route: RouteOf[builtins.bytes], **options: Any) -> Self:
        return self._add(sources.bytes(topic, **options), route)

    def _add(self, source: Stream[Any], route: RouteOf[Any]) -> Self:
        topics = source._topics
        if source._config is not None:
            raise ConfigError("The routes share one consumer. Give config to kpipe.multi(config).")
        draft = _draft_of(route, source)
        draft.reading.check()
        if wide := sorted(CONSUMER_WIDE & draft.settings.keys()):
            raise ConfigError(
                f"The route for {topics} sets {', '.join(wide)}, which is for the whole consumer. "
                "Set it on kpipe.multi(...) instead."
            )
        for other in self._drafts:
            taken = {*other.topics.names, *other.topics.patterns}
            if repeated := taken & {*topics.names, *topics.patterns}:
                raise ConfigError(
                    f"{repeated.pop()!r} has two routes. For several sinks, use to_multi in one."
                )
        longer = copy.copy(self)
        longer._drafts = (*self._drafts, draft)
        return longer


def multi(config: Mapping[str, Any] | None = None) -> Multi:
    """Begins a consumer of several topics, each with its own format, steps and terminal."""
    return Multi(config)
