"""Keeps offsets in PostgreSQL: `with_offset_store("postgres", dsn=...)`."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import kpipe

if TYPE_CHECKING:
    from kpipe_postgres_offsets.store import PostgresOffsetStore

__all__ = ["PostgresOffsetStore"]

DEFAULT_TABLE = "kpipe_offsets"


def _store(dsn: str, table: str | tuple[str, str] = DEFAULT_TABLE) -> kpipe.OffsetStore:
    from kpipe_postgres_offsets.store import PostgresOffsetStore

    return PostgresOffsetStore(dsn, table)


@kpipe.hookimpl
def kpipe_offset_stores() -> Mapping[str, Callable[..., kpipe.OffsetStore]]:
    return {"postgres": _store}


def __getattr__(name: str) -> Any:
    if name in __all__:  # psycopg is slow to import
        return getattr(import_module(f"{__name__}.store"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
