"""Counts the calls, errors and time of a registry's entry."""

from collections.abc import Awaitable
from dataclasses import dataclass
from inspect import isawaitable
from time import perf_counter
from typing import Any

from kpipe.applications.wrapping import Call
from kpipe.errors import NotReady
from kpipe.functions import is_async

# Reading the clock twice costs more than a quick step does. After a run of quick calls, only one
# in a stride is timed. The stride is prime, so that it does not keep step with a pattern in data.
_QUICK_SECONDS = 0.00002
_QUICK_CALLS_BEFORE_SAMPLING = 200
_STRIDE = 127


@dataclass(frozen=True)
class EntryStats:
    """This process's totals for one entry, over every pipeline that uses it."""

    calls: int
    errors: int
    seconds: float
    """Time inside calls, waiting included. It is an estimate while each call takes under 20 µs."""


class Meter:
    """It takes no lock: under the GIL, no thread runs in the midst of these sums."""

    __slots__ = ("_calls", "_errors", "_quick_calls", "_seconds", "_untimed")

    def __init__(self) -> None:
        self._calls = self._errors = self._quick_calls = 0
        # Calls that are counted in advance. Counting a small number down allocates nothing.
        self._untimed = 0
        self._seconds = 0.0

    def stats(self) -> EntryStats:
        return EntryStats(self._calls - self._untimed, self._errors, self._seconds)

    def around(self, fn: Call) -> Call:
        def plain(item: Any) -> Any:
            try:
                if self._untimed:
                    self._untimed -= 1
                    return fn(item)
                return self._timed(fn, item)
            except Exception as error:
                self._count(error)
                raise

        async def awaiting(item: Any) -> Any:
            self._calls += 1
            return await self._awaited(fn(item))

        return awaiting if is_async(fn) else plain

    def _timed(self, fn: Call, item: Any) -> Any:
        self._calls += 1
        started = perf_counter()
        try:
            result = fn(item)
        finally:
            self._add_time(perf_counter() - started)
        if not isawaitable(result):
            return result
        self._calls -= self._untimed
        self._quick_calls = self._untimed = 0
        return self._awaited(result)

    def _add_time(self, elapsed: float) -> None:
        self._quick_calls = self._quick_calls + 1 if elapsed < _QUICK_SECONDS else 0
        if self._quick_calls >= _QUICK_CALLS_BEFORE_SAMPLING:
            self._calls += _STRIDE - 1
            self._untimed += _STRIDE - 1
            elapsed *= _STRIDE
        self._seconds += elapsed

    async def _awaited(self, pending: Awaitable[Any]) -> Any:
        started = perf_counter()
        try:
            return await pending
        except Exception as error:
            self._count(error)
            raise
        finally:
            elapsed = perf_counter() - started
            self._seconds += elapsed

    def _count(self, error: Exception) -> None:
        if not isinstance(error, NotReady):
            self._errors += 1
