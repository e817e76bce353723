"""Writes batches to PostgreSQL: `to_batch(PostgresSink(dsn, "orders"))`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import kpipe
from kpipe_postgres_offsets import DEFAULT_TABLE
lazy from kpipe_postgres_sink.sinks import PostgresSink, SqlSink

__all__ = ["PostgresSink", "SqlSink"]

DEFAULT_CONNECTIONS = 4


def _sink(
    dsn: str,
    table: str | tuple[str, str],
    *,
    key: str | Sequence[str] | None = None,
    exactly_once: bool = False,
    ignore_unknown_fields: bool = False,
    connections: int = DEFAULT_CONNECTIONS,
    offsets_table: str | tuple[str, str] = DEFAULT_TABLE,
) -> kpipe.Sink[Any]:
    options = dict(locals())
    return PostgresSink(**options)


@kpipe.hookimpl
def kpipe_sinks() -> Mapping[str, Callable[..., kpipe.Sink[Any]]]:
    return {"postgres": _sink}
