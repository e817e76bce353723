"""The hooks that a plugin implements.

Each returns factories by name, and is called once at start-up. A factory takes the user's options
as keywords. Heavy imports belong inside the factory, so that installing a plugin costs nothing.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy
lazy import click

from kpipe.offsets import OffsetStore
from kpipe.protocols import Codec, Format, Sink
from kpipe.schemas import SchemaResolver

hookspec = pluggy.HookspecMarker("kpipe")
hookimpl = pluggy.HookimplMarker("kpipe")


@hookspec
def kpipe_formats() -> Mapping[str, Callable[..., Format[Any]]]:
    """Formats, for `format=` and `key_format=`."""
    raise NotImplementedError


@hookspec
def kpipe_codecs() -> Mapping[str, Callable[..., Codec]]:
    """Compression and encryption around a format."""
    raise NotImplementedError


@hookspec
def kpipe_operators() -> Mapping[str, Callable[..., Callable[[Any], Any]]]:
    """Steps, for `pipe("name", **options)`."""
    raise NotImplementedError


@hookspec
def kpipe_sinks() -> Mapping[str, Callable[..., Sink[Any]]]:
    """Sinks, for `to_custom("name", **options)`, `to_batch` and `kpipe.sink`."""
    raise NotImplementedError


@hookspec
def kpipe_offset_stores() -> Mapping[str, Callable[..., OffsetStore]]:
    """Offset stores, for `with_offset_store("name", **options)`."""
    raise NotImplementedError


@hookspec
def kpipe_schema_resolvers() -> Mapping[str, Callable[..., SchemaResolver]]:
    """Clients of schema registries. A URL for `registry=` builds the one named `confluent`."""
    raise NotImplementedError


@hookspec
def kpipe_instruments() -> Mapping[str, Callable[..., object]]:
    """Exporters of metrics and traces."""
    raise NotImplementedError


@hookspec
def kpipe_commands() -> Mapping[str, Callable[[], click.Command]]:
    """Subcommands of `kpipe`."""
    raise NotImplementedError
