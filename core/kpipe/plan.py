"""Turns what the user wrote into a checked plan, or refuses it. It connects to nothing."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal, Protocol

from kpipe import config as client
from kpipe.decisions.policy import Policy
from kpipe.errors import ConfigError
from kpipe.functions import is_async, trait
from kpipe.offsets import OffsetStore
from kpipe.plugins import resolve
from kpipe.problems import Problems
from kpipe.protocols import SinkContext
from kpipe.reading import Reading
from kpipe.settings import ConsumerSettings, RouteSettings, combine
from kpipe.steps import FILTER, FLAT_MAP, PEEK, SINK, SINKS, Step, walk
from kpipe.tombstones import Tombstones, route_tombstones
from kpipe.topics import Topics

log = logging.getLogger("kpipe")

CONSUMER_WIDE = frozenset(field.name for field in fields(ConsumerSettings))


class Terminal(Protocol):
    """What ends a route: `Sinks` or `Handlers`."""

    @property
    def several(self) -> bool: ...
    @property
    def best_effort(self) -> bool: ...
    def build(self, context: SinkContext, manual_completion: bool) -> Step: ...


@dataclass(frozen=True)
class Draft:
    """A route as it was written."""

    topics: Topics
    reading: Reading
    steps: Sequence[Step]
    terminal: Terminal
    settings: Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Route:
    """A checked draft, with its sinks built."""

    topics: Topics
    reading: Reading
    settings: RouteSettings
    policy: Policy
    before: Sequence[Step]  # for every record, tombstones too
    steps: Sequence[Step]  # for a value, from its bytes to the terminal
    tombstones: Tombstones
    values_come_from_bytes: bool  # no function of the user's is between decoding and the sink

    def all_steps(self) -> Iterator[Step]:
        return walk([*self.before, *self.steps, *self.tombstones.consumed, *self.tombstones.made])

    def sinks(self) -> list[Any]:
        return [step.fn for step in _sink_steps(self.steps[-1])]


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    config: Mapping[str, Any]
    settings: ConsumerSettings
    routes: Sequence[Route]
    store: OffsetStore | None  # None is Kafka's
    problems: Problems

    @property
    def group(self) -> str:
        return str(self.config["group.id"])

    @property
    def topics(self) -> Topics:
        return Topics.union([route.topics for route in self.routes])

    def ends_by_itself(self, until_caught_up: bool) -> bool:
        return until_caught_up or self.settings.range_end is not None

    @property
    def is_async(self) -> bool:
        """Whether the workers need an event loop."""
        functions: list[object] = []
        for route in self.routes:
            policy = route.policy
            functions += (step.fn for step in route.all_steps())
            functions += (*policy.on_failed, *policy.on_filtered, *policy.on_result)
            functions += [policy.error_handler] if policy.error_handler else []
        return any(is_async(fn) or trait(fn, "awaits") for fn in functions)

    def route_of(self, topic: str) -> Route | None:
        """A topic's name goes before a pattern, and an earlier pattern before a later one."""
        named = (route for route in self.routes if topic in route.topics.names)
        return next(named, None) or next((r for r in self.routes if topic in r.topics), None)

    def require_connection(self) -> None:
        client.require(self.config, "bootstrap.servers", "group.id")


def make_plan(
    given: Mapping[str, Any] | None, shared: Mapping[str, Any], drafts: Sequence[Draft]
) -> Plan:
    """`shared` holds the consumer's settings, and the defaults for its routes."""
    config = client.with_environment(given)
    client.consumer_config(config)  # refuses bad settings now; each run makes its own
    settings = ConsumerSettings(**{k: v for k, v in shared.items() if k in CONSUMER_WIDE})
    name = settings.name or str(config.get("group.id", "kpipe"))
    if settings.max_keys is not None and settings.mode != "key_ordered":
        log.warning("%s: with_key_ordered_max_keys does nothing in %s mode.", name, settings.mode)
        settings = replace(settings, max_keys=None)
    defaults = {key: value for key, value in shared.items() if key not in CONSUMER_WIDE}
    topics = Topics.union([draft.topics for draft in drafts])
    problems = Problems(name)
    routes = [
        _route(draft, RouteSettings(**combine(defaults, draft.settings)), config, topics, problems)
        for draft in drafts
    ]
    if settings.mode != "key_ordered" and any(route.settings.distribution for route in routes):
        raise ConfigError(f"with_distribution chooses lanes, and so does {settings.mode} mode.")
    plan = Plan(name, config, settings, routes, _store(settings, routes), problems)
    if given is not None:  # else a module that relies on the environment could not be imported
        plan.require_connection()
    return plan


def _route(
    draft: Draft,
    settings: RouteSettings,
    config: Mapping[str, Any],
    consumed: Topics,
    problems: Problems,
) -> Route:
    def consumes(topic: str, overrides: Mapping[str, Any] | None) -> bool:
        return topic in consumed and client.same_cluster(config, overrides)

    if (topic := settings.dead_letter_topic) is not None:
        client.producer_config(config, settings.dead_letter_config)  # only to check it
        if consumes(topic, settings.dead_letter_config):
            raise ConfigError(
                f"The source ({consumed}) covers the dead-letter topic {topic}, so failed records "
                "would go round for ever. Rename the topic, or narrow the source."
            )
    reading = draft.reading
    reading.check()
    decoding = reading.value_steps()
    layers, value_is = reading.value, _value_is([*decoding[1:], *draft.steps])
    context = SinkContext(
        group=str(config.get("group.id", "")),
        fans_out=any(step.kind == FLAT_MAP for step in walk([*decoding, *draft.steps])),
        siblings=draft.terminal.several,
        format=layers.format if layers.is_bare else layers,
        key_format=reading.key.format if reading.key and reading.key.is_bare else reading.key,
        registry=reading.registry,
        # A model drops fields and fills in others, so the bytes no longer stand for it.
        value_is="replaced" if layers.model or layers.skipped else value_is,
        producer_config=partial(client.producer_config, config),
        consumes=consumes,
        report=problems.report,
        model=layers.model.cls if layers.model and _value_is(draft.steps) != "replaced" else None,
    )
    terminal = draft.terminal.build(context, settings.manual_completion)
    sinks = _sink_steps(terminal)
    policy = _policy(settings, sinks, draft.terminal.best_effort)
    steps = [*decoding, *draft.steps, terminal]
    tombstones = route_tombstones(settings.tombstones, steps[1:-1], terminal, sinks)
    from_bytes = value_is == "untouched" and not layers.framed and layers.nonblocking
    return Route(
        draft.topics, reading, settings, policy, reading.key_steps(), steps, tombstones, from_bytes
    )


def _policy(settings: RouteSettings, sinks: Sequence[Step], best_effort: bool) -> Policy:
    return Policy(
        retry=settings.retry,
        unavailable=settings.unavailable,
        timeout=settings.timeout,
        timeout_covers_answer=settings.manual_completion,
        dead_letters=settings.dead_letter_topic is not None,
        error_handler=settings.error_handler,
        skip_failed=settings.skip_failed,
        sinks=len(sinks),
        best_effort=best_effort,
        hands_over=any(step.kind != SINK for step in sinks),
        distribution=settings.distribution,
        on_failed=settings.on_failed,
        on_filtered=settings.on_filtered,
        on_result=settings.on_result,
    )


def _sink_steps(terminal: Step) -> list[Step]:
    return [step for step in walk([terminal]) if step.kind in SINKS]


def _value_is(steps: Sequence[Step]) -> Literal["untouched", "seen", "replaced"]:
    handled = [step for step in walk(steps) if not trait(step.fn, "read_only")]
    if not handled:
        return "untouched"
    return "seen" if all(step.kind in (FILTER, PEEK) for step in handled) else "replaced"


def _store(settings: ConsumerSettings, routes: Sequence[Route]) -> OffsetStore | None:
    """An exactly-once sink's store, or else the user's."""
    sinks_store: OffsetStore | None = None
    for route in routes:
        for store in filter(None, (trait(sink, "offset_store") for sink in route.sinks())):
            if settings.offset_store or (sinks_store is not None and store is not sinks_store):
                raise ConfigError(
                    "An exactly-once sink keeps the pipeline's offsets itself, so it goes with "
                    "neither with_offset_store nor a second such sink."
                )
            if route.settings.timeout:
                raise ConfigError(
                    "An exactly-once sink does not go with with_timeout: a write that was given up "
                    "could still commit. Set the database's statement_timeout, and time out inside "
                    "your steps."
                )
            sinks_store = store
    return sinks_store if settings.offset_store is None else _chosen_store(*settings.offset_store)


def _chosen_store(given: object, options: Mapping[str, Any]) -> OffsetStore:
    store = resolve("offset_stores", given, **options)
    if not hasattr(store, "claim") and hasattr(store, "__setitem__"):
        store = resolve("offset_stores", "mapping", mapping=store)
    for method in ("load", "claim", "save"):
        if not callable(getattr(store, method, None)) or is_async(getattr(store, method)):
            raise ConfigError(
                f"with_offset_store takes a name, a dict, or an object with plain load, claim and "
                f"save methods. This {type(store).__name__} has no plain {method}."
            )
    return store  # type: ignore[no-any-return]
