"""Finds the installed plugins, and builds what they offer by name."""

import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
lazy import difflib
lazy from importlib.metadata import entry_points  # slow to import

import pluggy

from kpipe import hookspecs
from kpipe.errors import ConfigError, describe
from kpipe.functions import signature_of

log = logging.getLogger("kpipe")

KINDS = tuple(name.removeprefix("kpipe_") for name in vars(hookspecs) if name.startswith("kpipe_"))

# The extra that brings each name which the base install lacks.
_EXTRAS = {
    ("formats", "avro"): "avro",
    ("formats", "protobuf"): "protobuf",
    **{("codecs", name): "codecs" for name in ("gzip", "snappy", "zstd", "lz4", "aes-gcm")},
    ("schema_resolvers", "confluent"): "confluent-sr",
    ("sinks", "postgres"): "postgres",
    ("offset_stores", "postgres"): "postgres",
    ("sinks", "http"): "http",
    ("instruments", "otel"): "otel",
    **{("commands", name): "admin" for name in ("admin", "top")},
    **{("instruments", name): "admin" for name in ("admin", "worker-balancer", "lag-throttle")},
}


@dataclass(frozen=True)
class Offer:
    """One named factory, and the plugin that it comes from."""

    kind: str
    name: str
    plugin: str
    factory: Callable[..., Any]


class Plugins:
    """What a set of plugins offers. It does not change once made."""

    def __init__(self, loaders: Iterable[tuple[str, Callable[[], object]]]) -> None:
        offers: list[Offer] = []
        broken: dict[str, str] = {}
        for plugin, load in loaders:
            try:
                offers += _offers_of(plugin, load())
            except (Exception, SystemExit) as error:
                broken[plugin] = describe(error)
                log.error("Plugin %s is broken and left out. %s", plugin, broken[plugin])
        self.offers = tuple(offers)
        self.broken: Mapping[str, str] = broken

    def names(self, kind: str) -> list[str]:
        return sorted({offer.name for offer in self.offers if offer.kind == kind})

    def build(self, kind: str, name: str, /, **options: Any) -> Any:
        """Calls the factory. An unknown name or option is a `ConfigError`."""
        factory = self._find(kind, name).factory
        signature = signature_of(factory)
        try:
            signature.bind(**options)
        except TypeError as error:
            known = ", ".join(signature.parameters) or "none"
            raise ConfigError(f"{_label(kind, name)}: {error}. Its options: {known}.") from None
        return factory(**options)

    def _find(self, kind: str, name: str) -> Offer:
        found = [offer for offer in self.offers if (offer.kind, offer.name) == (kind, name)]
        if len(found) > 1:
            plugins = " and ".join(offer.plugin for offer in found)
            raise ConfigError(f"Plugins {plugins} both offer {_label(kind, name)}. Uninstall one.")
        if not found:
            faults = "".join(f" Plugin {p} is broken: {why}." for p, why in self.broken.items())
            raise ConfigError(
                f"No plugin offers {_label(kind, name)}. {self._advice(kind, name)}{faults}"
            )
        return found[0]

    def _advice(self, kind: str, name: str) -> str:
        if extra := extra_for(kind, name):
            return f'The {extra} extra brings it: run pip install ".[{extra}]" in kpipe\'s folder.'
        if close := difflib.get_close_matches(name, self.names(kind), n=1):
            return f"Did you mean {close[0]!r}?"
        return f"Installed: {', '.join(self.names(kind)) or 'none'}."


def extra_for(kind: str, name: str) -> str | None:
    return _EXTRAS.get((kind, name))


def _label(kind: str, name: str) -> str:
    if "://" in name or "=" in name:  # it may hold a password
        name = "<an address, which goes in an option such as dsn= or url=>"
    return f"the {kind.removesuffix('s').replace('_', ' ')} {name!r}"


def _offers_of(name: str, plugin: object) -> list[Offer]:
    for kind in KINDS:  # pluggy would overlook a hook whose lazy import has not run
        getattr(plugin, f"kpipe_{kind}", None)
    # A manager for each plugin, so that a fault in one is its own.
    manager = pluggy.PluginManager("kpipe")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin, name)
    manager.check_pending()
    return [
        Offer(kind, offered, name, factory)
        for kind in KINDS
        for factories in getattr(manager.hook, f"kpipe_{kind}")()
        for offered, factory in factories.items()
    ]


def installed() -> Plugins:
    """The plugins in the `kpipe` entry-point group."""
    return _discover(tuple(sys.path))


@lru_cache(maxsize=1)
def _discover(search_path: tuple[str, ...]) -> Plugins:
    return Plugins((point.value, point.load) for point in entry_points(group="kpipe"))


def resolve(kind: str, given: Any, /, **options: Any) -> Any:
    """Builds `given` if it is a name. An object stands for itself."""
    if isinstance(given, str):
        return installed().build(kind, given, **options)
    if options:
        raise ConfigError(
            f"Options ({', '.join(options)}) go with a plugin's name, not with a function or an "
            "object. Pass them to it yourself, for example with functools.partial."
        )
    return given
