"""How Python's collector and glibc's allocator are tuned in a process that kpipe has been given."""

import gc
import os
import sys
from time import monotonic
from typing import Self
lazy import ctypes

# At the default of a few hundred, the collector walks every record in flight again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_BYTES_BETWEEN_COLLECTIONS = 256 << 20
_SECONDS_BETWEEN_COLLECTIONS = 60.0
_MOST_SHARE_OF_TIME = 0.01

_MALLOPT_NUMBERS = {"trim_threshold": -1, "mmap_threshold": -3, "arena_max": -8}
_MOST_ARENAS = 4
# Enough to reuse a compressor's buffers. With half of it, small zstd batches cost twice the CPU.
_LARGEST_KEPT_BYTES = 4 << 20
_SECONDS_BETWEEN_TRIMS = 60.0


class RelaxedCollector:
    """Python collects by the count of objects, and a record's value is few objects however large.
    So while collections are rare, they also follow the bytes that have come in, and the time."""

    def __enter__(self) -> Self:
        self._before = first, *older = gc.get_threshold()
        gc.set_threshold(first and max(first, _ALLOCATIONS_BETWEEN_COLLECTIONS), *older)
        self._bytes_at_last = 0
        self._not_before = self._collected_at = monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        gc.set_threshold(*self._before)

    def collect_if_due(self, received_bytes: int) -> None:
        started = monotonic()
        is_time = started - self._collected_at >= _SECONDS_BETWEEN_COLLECTIONS
        is_due = is_time or received_bytes - self._bytes_at_last >= _BYTES_BETWEEN_COLLECTIONS
        if is_due and gc.isenabled() and started >= self._not_before:
            gc.collect()
            self._bytes_at_last, self._collected_at = received_bytes, started
            self._not_before = started + (monotonic() - started) / _MOST_SHARE_OF_TIME


class TrimmedHeap:
    """glibc gives threads up to eight arenas for each core. After one large fetch it lets each keep
    tens of MiB at its end, where `malloc_trim` cannot reach. The client makes a new thread whenever
    a broker returns, so all of them would fill. Make this before any client."""

    def __init__(self) -> None:
        _set_malloc("arena_max", _MOST_ARENAS)
        _set_malloc("mmap_threshold", _LARGEST_KEPT_BYTES)
        _set_malloc("trim_threshold", _LARGEST_KEPT_BYTES)
        self._trimmed_at = monotonic()

    def trim_if_due(self) -> None:
        """Releases the holes that the client's buffers have left."""
        if monotonic() - self._trimmed_at >= _SECONDS_BETWEEN_TRIMS:
            _ask_glibc("malloc_trim", 0)
            self._trimmed_at = monotonic()


def _set_malloc(name: str, value: int) -> None:
    """Unless the user has."""
    variable = f"MALLOC_{name.upper()}"
    is_chosen = os.environ.keys() & {variable, f"{variable}_"}
    if not is_chosen and name not in os.environ.get("GLIBC_TUNABLES", ""):
        _ask_glibc("mallopt", _MALLOPT_NUMBERS[name], value)


def _ask_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        if call := getattr(ctypes.CDLL(None), function, None):  # musl lacks these
            call(*arguments)
