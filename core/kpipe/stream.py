"""`Stream`: a source with the steps so far."""

import copy
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self, overload

from kpipe import terminals
from kpipe.arguments import Duration, positive_count
from kpipe.errors import ConfigError
from kpipe.handlers import Handlers
from kpipe.layers import registry_of
from kpipe.middleware import Lifetime, middleware_step
from kpipe.options import ConsumerOptions
from kpipe.pipeline import Pipeline
from kpipe.plan import Draft, Terminal, make_plan
from kpipe.plugins import resolve
from kpipe.protocols import Format
from kpipe.reading import Reading
from kpipe.record import Marker, Record
from kpipe.results import BatchResult
from kpipe.route_options import RouteOptions
from kpipe.schemas import FramedFormat, SchemaResolver
from kpipe.steps import FILTER, FILTER_MAP, FLAT_MAP, MAP, PEEK, WHEN, Step, user_step
from kpipe.terminals import Sinks, SinkSpec
from kpipe.topics import Topics

type Output[U] = Record[U] | Marker | U
# mypy cannot solve U in `Record[U] | U`, so a function that returns records has its own overloads.
type RecordOutput[U] = Record[U] | Marker
type RecordOutputs[U] = Iterable[RecordOutput[U]] | AsyncIterable[RecordOutput[U]]
type Outputs[U] = Iterable[Output[U]] | AsyncIterable[Output[U]]
BatchReport = BatchResult | Awaitable[BatchResult | None] | None
Yes = Literal[True]


class Stream[T](ConsumerOptions, RouteOptions):
    """Immutable: every method returns a new stream, and a terminal returns a `Pipeline`.

    Any function may be plain or async, runs concurrently with itself, and must be thread-safe. It
    is given the value, or with `record=True` a `Record`. A step that returns a `Record` replaces
    key and headers too; order still follows the key that was consumed.
    """

    def __init__(self, topics: Topics, config: Mapping[str, Any] | None, reading: Reading) -> None:
        self._topics = topics
        self._config = dict(config) if isinstance(config, Mapping) else config
        self._reading = reading
        self._steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        return f"<Stream of {self._topics}: {', '.join(step.name for step in self._steps)}>"

    def _then(self, step: Step) -> Stream[Any]:
        longer = copy.copy(self)
        longer._steps = (*self._steps, step)
        return longer

    def _read_as(self, reading: Reading) -> Self:
        changed = copy.copy(self)
        changed._reading = reading
        return changed

    def skip_bytes(self, n: int) -> Self:
        """Drops the first `n` bytes of each value, after the codecs and before the format."""
        return self._read_as(self._reading.skipping(positive_count("skip_bytes", n, zero=True)))

    def with_schema_registry(self, registry: str | SchemaResolver) -> Self:
        """The same as the source's `registry=`: a URL, or a resolver."""
        return self._read_as(self._reading.with_registry(registry_of(registry)))

    def _then_call(
        self, kind: int, method: str, fn: Any, record: bool, /, **options: Any
    ) -> Stream[Any]:
        return self._then(user_step(kind, method, resolve("operators", fn, **options), record))

    @overload
    def pipe[U](self, fn: Callable[[T], Awaitable[Output[U]]]) -> Stream[U]: ...
    @overload
    def pipe[U](self, fn: Callable[[T], Output[U]]) -> Stream[U]: ...
    @overload
    def pipe[U](
        self, fn: Callable[[Record[T]], Awaitable[RecordOutput[U]]], *, record: Yes
    ) -> Stream[U]: ...
    @overload
    def pipe[U](self, fn: Callable[[Record[T]], RecordOutput[U]], *, record: Yes) -> Stream[U]: ...
    @overload
    def pipe[U](
        self, fn: Callable[[Record[T]], Awaitable[Output[U]]], *, record: Yes
    ) -> Stream[U]: ...
    @overload
    def pipe[U](self, fn: Callable[[Record[T]], Output[U]], *, record: Yes) -> Stream[U]: ...
    @overload
    def pipe(self, fn: str, **options: Any) -> Stream[Any]: ...
    def pipe(self, fn: Any, *, record: bool = False, **options: Any) -> Stream[Any]:
        """Goes on with what `fn` returns: a value, `kpipe.DROP` or `kpipe.TOMBSTONE`.

        Turning a value into `None` rejects the record. A name stands for a plugin's operator.
        """
        return self._then_call(MAP, "pipe", fn, record, **options)

    @overload
    def filter(self, fn: Callable[[T], object]) -> Stream[T]: ...
    @overload
    def filter(self, fn: Callable[[Record[T]], object], *, record: Yes) -> Stream[T]: ...
    def filter(self, fn: Any, *, record: bool = False) -> Stream[T]:
        """Keeps the records for which `fn` is true. The others settle as filtered."""
        return self._then_call(FILTER, "filter", fn, record)

    @overload
    def filter_map[U](self, fn: Callable[[T], Awaitable[Output[U] | None]]) -> Stream[U]: ...
    @overload
    def filter_map[U](self, fn: Callable[[T], Output[U] | None]) -> Stream[U]: ...
    @overload
    def filter_map[U](
        self, fn: Callable[[Record[T]], Awaitable[RecordOutput[U] | None]], *, record: Yes
    ) -> Stream[U]: ...
    @overload
    def filter_map[U](
        self, fn: Callable[[Record[T]], RecordOutput[U] | None], *, record: Yes
    ) -> Stream[U]: ...
    @overload
    def filter_map[U](
        self, fn: Callable[[Record[T]], Awaitable[Output[U] | None]], *, record: Yes
    ) -> Stream[U]: ...
    @overload
    def filter_map[U](
        self, fn: Callable[[Record[T]], Output[U] | None], *, record: Yes
    ) -> Stream[U]: ...
    def filter_map(self, fn: Any, *, record: bool = False) -> Stream[Any]:
        """As `pipe`, but `None` filters the record."""
        return self._then_call(FILTER_MAP, "filter_map", fn, record)

    @overload
    def flat_map[U](self, fn: Callable[[T], Outputs[U] | Awaitable[Outputs[U]]]) -> Stream[U]: ...
    @overload
    def flat_map[U](
        self,
        fn: Callable[[Record[T]], RecordOutputs[U] | Awaitable[RecordOutputs[U]]],
        *,
        record: Yes,
    ) -> Stream[U]: ...
    @overload
    def flat_map[U](
        self, fn: Callable[[Record[T]], Outputs[U] | Awaitable[Outputs[U]]], *, record: Yes
    ) -> Stream[U]: ...
    def flat_map(self, fn: Any, *, record: bool = False) -> Stream[Any]:
        """Goes on with each output in turn. The input settles once they all have, and is retried or
        dead-lettered whole. No output means filtered."""
        return self._then_call(FLAT_MAP, "flat_map", fn, record)

    @overload
    def peek(self, fn: Callable[[T], object]) -> Stream[T]: ...
    @overload
    def peek(self, fn: Callable[[Record[T]], object], *, record: Yes) -> Stream[T]: ...
    def peek(self, fn: Any, *, record: bool = False) -> Stream[T]:
        """Calls `fn` and goes on with the same value. If it raises, the record fails."""
        return self._then_call(PEEK, "peek", fn, record)

    @overload
    def when[U](
        self,
        test: Callable[[T], object],
        if_true: Callable[[T], Awaitable[Output[U]] | Output[U]],
        if_false: Callable[[T], Awaitable[Output[U]] | Output[U]] | None = None,
    ) -> Stream[U]: ...
    @overload
    def when[U](
        self,
        test: Callable[[Record[T]], object],
        if_true: Callable[[Record[T]], Awaitable[RecordOutput[U]] | RecordOutput[U]],
        if_false: Callable[[Record[T]], Awaitable[RecordOutput[U]] | RecordOutput[U]] | None = None,
        *,
        record: Yes,
    ) -> Stream[U]: ...
    @overload
    def when[U](
        self,
        test: Callable[[Record[T]], object],
        if_true: Callable[[Record[T]], Awaitable[Output[U]] | Output[U]],
        if_false: Callable[[Record[T]], Awaitable[Output[U]] | Output[U]] | None = None,
        *,
        record: Yes,
    ) -> Stream[U]: ...
    def when(
        self, test: Any, if_true: Any, if_false: Any = None, *, record: bool = False
    ) -> Stream[Any]:
        """Pipes through `if_true` or `if_false`. With no `if_false`, those values are kept."""
        branches: Any = {
            True: [user_step(MAP, "when", if_true, record)],
            False: [] if if_false is None else [user_step(MAP, "when", if_false, record)],
        }
        return self._then(replace(user_step(WHEN, "when", test, record), branches=branches))

    def use(
        self,
        middleware: Callable[[Record[T], Callable[[Record[Any]], Any]], object] | type,
        *,
        lifetime: Lifetime = "consumer",
        factory: Callable[[Any], object] | None = None,
    ) -> Stream[T]:
        """Wraps everything after it: `middleware(record, call_next)` calls `call_next(record)`, or
        awaits it if it is async. A record that does not get through counts as filtered.

        A class is built, by `factory(cls)` if given, and closed once for each `lifetime`.
        """
        return self._then(middleware_step(middleware, lifetime, factory))

    def _end(self, terminal: Terminal) -> Pipeline:
        draft = Draft(self._topics, self._reading, self._steps, terminal, self._settings)
        return self._pipeline(draft)

    def _pipeline(self, draft: Draft) -> Pipeline:
        """A lone stream is a consumer with one route, which leaves all settings to the consumer."""
        return Pipeline(make_plan(self._config, draft.settings, [replace(draft, settings={})]))

    def to_console(self) -> Pipeline:
        """Prints each record as a line of JSON."""
        return self.to_custom("console")

    @overload
    def to_custom(self, sink: Callable[[T], object] | SinkSpec) -> Pipeline: ...
    @overload
    def to_custom(self, sink: Callable[[Record[T]], object], *, record: Yes) -> Pipeline: ...
    @overload
    def to_custom(self, sink: str, **options: Any) -> Pipeline: ...
    def to_custom(self, sink: Any, *, record: bool = False, **options: Any) -> Pipeline:
        """Ends in a function, an object or a plugin's sink. Returning confirms the record."""
        return self._end(Sinks([terminals.sink(sink, record=record, **options)]))

    def to_kafka(
        self,
        topic: str | Callable[[Any], str | Awaitable[str]],
        *,
        key: Callable[[Any], object] | None = None,
        format: str | Format[Any] | FramedFormat[Any] | None = None,
        key_format: str | Format[Any] | FramedFormat[Any] | None = None,
        config: Mapping[str, Any] | None = None,
        record: bool = False,
        middleware: Iterable[Any] = (),
        **options: Any,
    ) -> Pipeline:
        """Writes to `topic`, keeping key, headers and timestamp, by default in the source's format.

        A record settles on the broker's acknowledgement. `options` are `codecs`, `registry`,
        `subject`, `auto_register` and `type_header`.
        """
        options |= {"key": key, "format": format, "key_format": key_format, "config": config}
        stream = reduce(Stream.use, middleware, self)
        return stream.to_custom("kafka", topic=topic, record=record, **options)

    @overload
    def to_batch(
        self, sink: Callable[[list[T]], BatchReport], *, size: int = 500, max_age: Duration = 1
    ) -> Pipeline: ...
    @overload
    def to_batch(
        self,
        sink: Callable[[list[Record[T]]], BatchReport],
        *,
        size: int = 500,
        max_age: Duration = 1,
        record: bool = ...,
    ) -> Pipeline: ...
    @overload
    def to_batch(
        self, sink: str, *, size: int = 500, max_age: Duration = 1, **options: Any
    ) -> Pipeline: ...
    def to_batch(
        self, sink: Any, *, size: int = 500, max_age: Duration = 1, **options: Any
    ) -> Pipeline:
        """Calls `sink` with up to `size` values, none of which has waited more than `max_age`.

        Returning confirms them all, unless it returns a `BatchResult`. If it raises, kpipe halves
        the batch to find the bad records, so a call that raises should write nothing.
        """
        return self._end(Sinks([terminals.batch(sink, size=size, max_age=max_age, **options)]))

    def to_multi(
        self, *sinks: Callable[[T], object] | SinkSpec | str, best_effort: bool = False
    ) -> Pipeline:
        """Gives each sink its own copy of the value. If one fails the others still run, and a retry
        repeats only those that failed. With `best_effort`, a sink's failure is only logged."""
        if not sinks:
            raise ConfigError("to_multi needs at least one sink.")
        specs = [terminals.sink(sink) for sink in sinks]
        return self._end(Sinks(specs, several=True, best_effort=best_effort))

    def to_handlers(
        self,
        handlers: Mapping[Any, Callable[[Any], object] | SinkSpec],
        *,
        header: str | None = "Message-Type",
        field: str | None = None,
        resolver: Callable[[Any], object] | None = None,
        default: Callable[[Any], object] | SinkSpec | None = None,
        record: bool = False,
    ) -> Pipeline:
        """Calls the function for each record's type, with the value validated into that type.

        A key is a class or a name. The type is what `resolver` returns, or is in `field`, or else
        is named by `header` or the registry's schema. With no `default`, any other is rejected.
        """
        return self._end(Handlers(handlers, header, field, resolver, default, record))
