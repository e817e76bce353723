"""A registry's two namespaces."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, ClassVar

from kpipe import operators, terminals
from kpipe.applications.keywords import fitted, nearest
from kpipe.applications.meter import EntryStats, Meter
from kpipe.applications.wrapping import Call, stand_in
from kpipe.errors import ConfigError, describe
from kpipe.functions import check_function, name_of, trait
from kpipe.plugins import installed
from kpipe.record import DROP, Marker
from kpipe.terminals import SinkSpec

log = logging.getLogger("kpipe")

Fallback = Marker | Callable[[Exception], Any]
SinkLike = str | SinkSpec | Callable[[Any], object]


@dataclass(frozen=True)
class _Entry:
    meter: Meter
    make: Callable[[Mapping[str, Any]], Any]  # from options, to a measured function or `Outlets`


@dataclass(frozen=True)
class Outlets:
    """Sinks that are ready for a terminal."""

    specs: Sequence[SinkSpec] = field(repr=False)
    best_effort: bool = False


class Entries:
    """Operators by name. Safe on any thread. A change leaves built pipelines as they are."""

    _kind: ClassVar[str] = "operators"

    def __init__(self, plugins: bool) -> None:
        self._lock = threading.Lock()
        self._noun = self._kind.removesuffix("s")
        names = installed().names(self._kind) if plugins else []
        self._entries = {name: self._made_by(self._plugins_builder(name)) for name in names}
        self._seeded = set(names) if plugins else None

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __len__(self) -> int:
        return len(self._entries)

    def names(self) -> list[str]:
        return sorted(self._entries.copy())

    def stats(self) -> dict[str, EntryStats]:
        return {name: entry.meter.stats() for name, entry in sorted(self._entries.copy().items())}

    def register[F: Callable[..., Any]](
        self, name: str, fn: F, *, record: bool = False, replace: bool = False
    ) -> F:
        """Adds a function, which with `record` is given a `Record`. Returns it unchanged."""
        self._add({name: self._fixed(name, fn, record)}, replace)
        return fn

    def register_factory[F: Callable[..., Any]](
        self, name: str, factory: F, *, replace: bool = False
    ) -> F:
        """Adds a function that takes options and makes the entry, once for each look-up."""
        if not callable(factory):
            raise ConfigError(f"The factory {name!r} is a {type(factory).__name__}, not callable.")
        entry = self._made_by(lambda options: factory(**fitted(factory, options)))
        self._add({name: entry}, replace)
        return factory

    def register_enum(self, members: type[Enum], *, replace: bool = False) -> None:
        """Adds each member under its name: the member itself if it is callable, else its value."""
        if not (isinstance(members, type) and issubclass(members, Enum) and members.__members__):
            raise ConfigError(
                "register_enum takes an Enum that has members. Python makes a method of a bare "
                "function, so write NAME = enum.member(function)."
            )
        functions = {n: m if callable(m) else m.value for n, m in members.__members__.items()}
        self._add({name: self._fixed(name, fn) for name, fn in functions.items()}, replace)

    def unregister(self, name: str) -> bool:
        """Returns whether it was there."""
        with self._lock:
            return self._entries.pop(name, None) is not None

    def clear(self) -> None:
        """Removes every entry, those of plugins too."""
        with self._lock:
            self._entries.clear()

    def get(self, name: str, /, **options: Any) -> Call:
        """The entry as a function that any stream takes. Its calls count in `stats`."""
        made = self._find(name).make(options)
        if isinstance(made, Outlets):
            raise ConfigError(f"{name!r} is several sinks. Give its name to registry.pipeline.")
        return made  # type: ignore[no-any-return]

    def safe(self, name: str, /, *, fallback: Fallback, **options: Any) -> Call:
        """As `get`, but an error is logged, and `kpipe.DROP` or `fallback(error)` takes its place.

        An outage or a fault in the pipeline is not the record's, and is raised as it is.
        """
        fn = self.get(name, **options)
        if trait(fn, "deferred") or trait(fn, "takes_batch"):
            raise ConfigError(
                f"{name!r} confirms records later or in batches, so no fallback can stand in for "
                "one. Use with_error_handler or with_dead_letter_topic."
            )

        def report(error: Exception) -> None:
            log.warning("%s failed, and its fallback applies. %s", name, describe(error))

        otherwise = _drop if fallback is DROP else fallback
        if not callable(otherwise):
            raise ConfigError("safe: fallback is kpipe.DROP, or a function of the error.")
        # Whatever a sink's fallback returns, the record is let go.
        apply = operators.peek if self._kind == "sinks" else operators.map
        guarded = operators.safe(
            fn, fallback=operators.compose(operators.peek(report), apply(otherwise))
        )
        own = {"nonblocking": None, "takes_batch": False}
        if self._kind == "operators":
            own["read_only"] = None  # the fallback replaces the value
        return stand_in(fn, guarded, f"safe({name})", **own)

    def _find(self, name: str) -> _Entry:
        if (entry := self._entries.get(name)) is not None:
            return entry
        if self._seeded == set(self.names()):
            installed().build(self._kind, name)  # it knows which extra or broken plugin is to blame
        raise ConfigError(
            f"The registry has no {self._noun} {name!r}. {nearest(name, self.names())}"
        )

    def _add(self, entries: Mapping[str, _Entry], replace: bool) -> None:
        with self._lock:
            if not replace and (taken := sorted(entries.keys() & self._entries.keys())):
                raise ConfigError(
                    f"The registry already has the {self._noun} {taken[0]!r}. Choose another "
                    "name, or pass replace=True."
                )
            self._entries.update({self._checked(name): entry for name, entry in entries.items()})

    def _checked(self, name: object) -> str:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"A registry's names are text, not {name!r}.")
        return name

    def _fixed(self, name: str, fn: Call, record: bool = False) -> _Entry:
        check_function(f"The {self._noun} {self._checked(name)!r}", fn)
        meter = Meter()
        measured = stand_in(
            fn, meter.around(fn), name, **({"takes_record": True} if record else {})
        )
        return _Entry(meter, _without_options(name, lambda: measured))

    def _made_by(self, build: Callable[[Mapping[str, Any]], Any]) -> _Entry:
        meter = Meter()
        return _Entry(meter, lambda options: _measured(build(options), meter))

    def _plugins_builder(self, name: str) -> Callable[[Mapping[str, Any]], Any]:
        return lambda options: build_plugin(self._kind, name, options)


class SinkEntries(Entries):
    """Sinks by name."""

    _kind = "sinks"

    def register_composite(
        self, name: str, *sinks: SinkLike, best_effort: bool = False, replace: bool = False
    ) -> None:
        """Adds one name for several sinks, which run as in `to_multi`. Names are looked up now."""
        if not sinks:
            raise ConfigError(f"The composite sink {name!r} needs at least one sink.")
        members, meter = [self._maker(sink) for sink in sinks], Meter()

        def make() -> Outlets:
            joined = join([member() for member in members], best_effort)
            return Outlets([_measured_spec(spec, meter) for spec in joined.specs], best_effort)

        self._add({name: _Entry(meter, _without_options(name, make))}, replace)

    def outlets(self, sink: SinkLike) -> Outlets:
        """Looks up a name, which may be inside `kpipe.sink` or `kpipe.batch`."""
        return self._maker(sink)()

    def _maker(self, sink: SinkLike) -> Callable[[], Outlets]:
        spec = terminals.sink(sink)
        if not isinstance(spec.target, str):
            return lambda: Outlets([spec])
        entry = self._find(spec.target)

        def make() -> Outlets:
            made = entry.make(spec.options)
            if isinstance(made, Outlets):
                if spec.batch or spec.record:
                    raise ConfigError(f"{spec.target!r} is several sinks. Give batch to each one.")
                return made
            ready = replace(spec, target=made, options={})
            needs_batch = trait(made, "takes_batch") and spec.batch is None
            return Outlets([terminals.batch(ready) if needs_batch else ready])

        return make


def join(parts: Sequence[Outlets], best_effort: bool) -> Outlets:
    if len(parts) == 1:
        return Outlets(parts[0].specs, best_effort or parts[0].best_effort)
    if not best_effort and any(part.best_effort for part in parts):
        raise ConfigError(
            "best_effort holds for all of a pipeline's sinks, so a best-effort composite cannot "
            "stand beside sinks that must succeed. Use registry.sinks.safe for its members."
        )
    return Outlets([spec for part in parts for spec in part.specs], best_effort)


def build_plugin(kind: str, name: str, options: Mapping[str, Any]) -> Any:
    """Builds what a plugin offers, from options that may have been typed into a file."""
    plugins = installed()
    for offer in plugins.offers:
        if (offer.kind, offer.name) == (kind, name):
            options = fitted(offer.factory, options)
    return plugins.build(kind, name, **options)


def _drop(error: Exception) -> Marker:
    return DROP


def _measured(fn: Call, meter: Meter) -> Call:
    check_function("An entry of the registry", fn)
    return stand_in(fn, meter.around(fn), name_of(fn))


def _measured_spec(spec: SinkSpec, meter: Meter) -> SinkSpec:
    return replace(spec, target=_measured(spec.target, meter))


def _without_options(name: str, make: Callable[[], Any]) -> Callable[[Mapping[str, Any]], Any]:
    def checked(options: Mapping[str, Any]) -> Any:
        if options:
            raise ConfigError(
                f"{name!r} takes no options ({', '.join(options)}). For options, use "
                "register_factory."
            )
        return make()

    return checked
