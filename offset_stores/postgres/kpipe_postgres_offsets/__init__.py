"""Keeps offsets in PostgreSQL: `with_offset_store("postgres", dsn=...)`."""

from collections.abc import Callable, Mapping

import kpipe
lazy from kpipe_postgres_offsets.store import PostgresOffsetStore

__all__ = ["PostgresOffsetStore"]

DEFAULT_TABLE = "kpipe_offsets"


def _store(dsn: str, table: str | tuple[str, str] = DEFAULT_TABLE) -> kpipe.OffsetStore:
    return PostgresOffsetStore(dsn, table)


@kpipe.hookimpl
def kpipe_offset_stores() -> Mapping[str, Callable[..., kpipe.OffsetStore]]:
    return {"postgres": _store}
