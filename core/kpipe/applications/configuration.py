"""Builds a pipeline from plain tables, whether a file or the environment gave them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kpipe import routes, terminals
from kpipe.applications.entries import build_plugin, join
from kpipe.applications.keywords import converted, refuse_unknown
from kpipe.applications.registry import Registry, end
from kpipe.applications.setting_keys import CONSUMER, FAILURE, apply_settings, kafka_settings
from kpipe.errors import ConfigError
from kpipe.pipeline import Pipeline
from kpipe.stream import Stream

Table = Mapping[str, Any]

_ROUTE_KEYS = ("steps", "sinks", "failure")
_TOP_KEYS = ("kafka", "consumer", "offset_store", "sources", *_ROUTE_KEYS)
_SOURCE_KEYS = (
    *("topics", "pattern", "format", "key_format", "codecs", "registry", "skip_bytes"),
    *_ROUTE_KEYS,
)


@contextmanager
def at(place: str) -> Iterator[None]:
    """Says where a mistake is. A value of the wrong type may surface as any of these errors."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"{place}: a value does not fit here ({error}).") from None


def build(document: Table, registry: Registry, folder: Path) -> Pipeline:
    """`folder` is where a schema's file is looked for."""
    refuse_unknown(document, _TOP_KEYS)
    with at("kafka"):
        config = kafka_settings(_table(document.get("kafka", {})))
    builder = registry._with_clients(routes.multi(config))
    with at("consumer"):
        builder = apply_settings(builder, _table(document.get("consumer", {})), CONSUMER)
    if "offset_store" in document:
        with at("offset_store"):
            store = build_plugin("offset_stores", *_named(document["offset_store"]))
            builder = builder.with_offset_store(store)
    if not (sources := _numbered(document, "sources")):
        raise ConfigError('There is no source. Add [[sources]], with topics = ["a-topic"].')
    for place, source in sources:
        with at(place):
            refuse_unknown(_table(source), _SOURCE_KEYS)
        route = _route(document, source, place, registry, folder)
        with at(place):
            builder = builder.custom(_topics(source), route, **_reading(source, folder))
    for key in ("steps", "sinks"):
        if key in document and all(key in source for _, source in sources):
            raise ConfigError(f"{key}: no source uses these, as each has its own. Remove them.")
    return Pipeline(builder.plan)


def _route(
    document: Table, source: Table, place: str, registry: Registry, folder: Path
) -> Callable[[Stream[Any]], Pipeline]:
    def parts(key: str) -> list[tuple[str, Any]]:
        return _numbered(source, key, f"{place}.") if key in source else _numbered(document, key)

    steps, sinks = [], []
    for where, step in parts("steps"):
        with at(where):
            name, options = _named(step)
            steps.append(registry.operators.get(name, **options))
    for where, sink in parts("sinks"):
        with at(where):
            sinks.append(registry.sinks.outlets(_sink(sink, folder)))
    if not sinks:
        raise ConfigError(f'{place} has no sink. Add [[sinks]], with use = "console" for example.')
    with at("failure"):
        failure = {**_table(document.get("failure", {})), **_table(source.get("failure", {}))}
        refuse_unknown(failure, [*FAILURE, "best_effort"])
        best_effort = converted("best_effort", failure.pop("best_effort", False), bool)

    def route(stream: Stream[Any]) -> Pipeline:
        if "skip_bytes" in source:
            stream = stream.skip_bytes(converted("skip_bytes", source["skip_bytes"], int))
        for step in steps:
            stream = stream.pipe(step)
        with at("failure"):
            stream = apply_settings(stream, failure, FAILURE)
        return end(stream, join(sinks, best_effort))

    return route


def _sink(given: object, folder: Path) -> terminals.SinkSpec:
    name, options = _named(given)
    options |= _formats({k: v for k, v in options.items() if isinstance(v, Mapping)}, folder)
    if "codecs" in options:
        options["codecs"] = _codecs(options["codecs"])
    if isinstance(options.get("registry"), Mapping):
        options["registry"] = _schema_registry(options["registry"])
    limits = options.pop("batch", None)
    if "config" in options:
        options["config"] = kafka_settings(_table(options["config"]))
    spec = terminals.SinkSpec(name, options=options)
    if limits is None:
        return spec
    with at("batch"):
        refuse_unknown(_table(limits), ("size", "max_age"))
        types = {"size": int, "max_age": float}
        return terminals.batch(spec, **{k: converted(k, v, types[k]) for k, v in limits.items()})


def _topics(source: Table) -> list[str | re.Pattern[str]]:
    given = source.get("topics", [])
    topics: list[Any] = split(given) if isinstance(given, str) else _listed(given)
    if "pattern" in source:
        try:
            topics.append(re.compile(source["pattern"]))
        except re.error as error:
            raise ConfigError(f"pattern is not a regular expression: {error}.") from None
    if not topics:
        raise ConfigError('Say what to read, with topics = ["a-topic"] or pattern.')
    return topics


def _formats(table: Table, folder: Path) -> dict[str, Any]:
    formats = {}
    for key in ("format", "key_format"):
        if key in table:
            with at(key):
                name, options = _named(table[key])
                if "schema_file" in options:
                    options["schema"] = folder / options.pop("schema_file")
                formats[key] = build_plugin("formats", name, options)
    return formats


def _reading(source: Table, folder: Path) -> dict[str, Any]:
    reading = _formats({"format": "json", **source}, folder)
    reading["codecs"] = _codecs(source.get("codecs", []))
    if "registry" in source:
        reading["registry"] = _schema_registry(source["registry"])
    return reading


def _codecs(given: object) -> list[Any]:
    with at("codecs"):
        return [build_plugin("codecs", *_named(codec)) for codec in _listed(given)]


def _schema_registry(given: object) -> Any:
    with at("registry"):
        table = {"url": given} if isinstance(given, str) else _table(given)
        return build_plugin("schema_resolvers", *_named({"use": "confluent", **table}))


def split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _named(given: object) -> tuple[str, dict[str, Any]]:
    """A name alone, or a table of `use` and options."""
    options = {"use": given} if isinstance(given, str) else dict(_table(given))
    if not isinstance(name := options.pop("use", None), str):
        raise ConfigError('Name what to use, as in use = "a-name".')
    return name, options


def _numbered(table: Table, key: str, within: str = "") -> list[tuple[str, Any]]:
    items = _listed(table.get(key, []))
    return [(f"{within}{key}[{number}]", item) for number, item in enumerate(items, 1)]


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list) else [given]


def _table(given: object) -> Table:
    if not isinstance(given, Mapping):
        raise ConfigError(f"This must be a table, not {type(given).__name__}.")
    return given
