"""What kpipe changes in a process that it has been given: signals, memory, the exit."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from types import FrameType
from typing import Any, Self

# At the default of a few hundred, the collector walks every record in flight again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_BYTES_BETWEEN_COLLECTIONS = 256 << 20
_SECONDS_BETWEEN_COLLECTIONS = 60.0
_MOST_SHARE_OF_TIME = 0.01
_M_ARENA_MAX, _MOST_ARENAS = -8, 4


class _Listener:
    def __init__(
        self, stop: Callable[[], None], abandon: Callable[[], None], until: Future[Any] | None
    ) -> None:
        self._stop, self._abandon, self._until = stop, abandon, until
        self._heard = False
        self._before = {n: signal.signal(n, self) for n in (signal.SIGINT, signal.SIGTERM)}

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._until is not None and self._until.done():
            self._pass_on(number, frame)
        elif self._heard:
            self._abandon()
            _act_by_default(number)
        else:
            self._heard = True
            self._stop()
            if isinstance(self._before[signal.Signals(number)], _Listener):
                self._pass_on(number, frame, only_to_running=True)

    def _pass_on(self, number: int, frame: FrameType | None, only_to_running: bool = False) -> None:
        before: object = self._before[signal.Signals(number)]
        while isinstance(before, _Listener) and before._until is not None and before._until.done():
            before = before._before[signal.Signals(number)]
        if isinstance(before, _Listener) or (callable(before) and not only_to_running):
            before(number, frame)
        elif before != signal.SIG_IGN and not only_to_running:
            _act_by_default(number)

    def restore(self) -> None:
        for number, before in self._before.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


def _act_by_default(number: int) -> None:
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is immune to default actions


def stop_on_signals(
    stop: Callable[[], None], abandon: Callable[[], None], until: Future[Any] | None = None
) -> Callable[[], None]:
    """The first SIGINT or SIGTERM calls `stop`. The second calls `abandon` and acts as usual.

    Once `until` is done, signals go to the handlers from before. Returns what puts those back.
    """
    return _Listener(stop, abandon, until).restore


def limit_arenas() -> None:
    """glibc gives threads up to eight arenas for each core, and each keeps some 10 MiB once it
    has used that. The client makes a new thread whenever a broker returns, so all would fill."""
    is_chosen = "MALLOC_ARENA_MAX" in os.environ or "arena" in os.environ.get("GLIBC_TUNABLES", "")
    if not is_chosen:
        _ask_glibc("mallopt", _M_ARENA_MAX, _MOST_ARENAS)


def _ask_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        if call := getattr(ctypes.CDLL(None), function, None):  # musl lacks these
            call(*arguments)


class RelaxedCollector:
    """Python collects by the count of objects, and a record's value is few objects however large.
    So while collections are rare, they also follow the bytes that have come in, and the time."""

    def __enter__(self) -> Self:
        self._before = first, *older = gc.get_threshold()
        gc.set_threshold(first and max(first, _ALLOCATIONS_BETWEEN_COLLECTIONS), *older)
        self._bytes_at_last = 0
        self._not_before = self._tidied_at = monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        gc.set_threshold(*self._before)

    def collect_if_due(self, received_bytes: int) -> None:
        started = monotonic()
        is_time = started - self._tidied_at >= _SECONDS_BETWEEN_COLLECTIONS
        is_due = is_time or received_bytes - self._bytes_at_last >= _BYTES_BETWEEN_COLLECTIONS
        if is_due and gc.isenabled() and started >= self._not_before:
            gc.collect()
            self._bytes_at_last = received_bytes
            if is_time:  # the client's buffers leave holes, which glibc would keep
                _ask_glibc("malloc_trim", 0)
                self._tidied_at = started
            self._not_before = started + (monotonic() - started) / _MOST_SHARE_OF_TIME


def outlive_main(finished: Future[Any]) -> None:
    """Keeps the process going until `finished` is done.

    A non-daemon thread would not do: when the main thread ends, Python first shuts every
    ThreadPoolExecutor down, and `asyncio.to_thread` and name look-ups would fail from then on.
    These hooks run last to first, so this one has to come after the executors' own.
    """
    import concurrent.futures.thread  # noqa: F401

    threading._register_atexit(finished.exception)  # type: ignore[attr-defined]
