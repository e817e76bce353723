"""The offset stores "memory" and "mapping"."""

from collections.abc import Callable, Mapping
from typing import Any

import kpipe
lazy from kpipe_memory_offsets.store import MappingStore


def mapping_store(mapping: Any) -> kpipe.OffsetStore:
    """Keeps positions in any dict-like object that takes text keys and text values."""
    return MappingStore(mapping)


def memory_store() -> kpipe.OffsetStore:
    """Keeps positions for as long as the pipeline object lives.

    It is no dry run: as with any store, each save also commits the group's offsets in Kafka.
    """
    return mapping_store({})


@kpipe.hookimpl
def kpipe_offset_stores() -> Mapping[str, Callable[..., kpipe.OffsetStore]]:
    return {"memory": memory_store, "mapping": mapping_store}
