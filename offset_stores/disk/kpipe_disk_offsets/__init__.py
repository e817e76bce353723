"""The offset store "disk"."""

from collections.abc import Callable, Mapping
from os import PathLike

import kpipe
lazy from kpipe_disk_offsets.store import DiskStore


def disk_store(path: str | PathLike[str]) -> kpipe.OffsetStore:
    """Keeps positions in the SQLite file at `path`. One running pipeline at a time has a group."""
    return DiskStore(path)


@kpipe.hookimpl
def kpipe_offset_stores() -> Mapping[str, Callable[..., kpipe.OffsetStore]]:
    return {"disk": disk_store}
