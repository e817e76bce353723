"""What kpipe changes in a process that it has been given: signals, and the exit."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from math import inf
from time import monotonic
from types import FrameType
from typing import Any

SIGNAL_CHECK_SECONDS = 0.2
"""The longest that the main thread waits at a time. Python runs no handler during a wait that the
signal did not interrupt: one that came just before it, went to another thread, or is on Windows."""


class _Listener:
    def __init__(
        self, stop: Callable[[], None], abandon: Callable[[], None], until: Future[Any] | None
    ) -> None:
        self._stop, self._abandon, self._until = stop, abandon, until
        self._heard = False
        self._process_id = os.getpid()
        self._before = {n: signal.signal(n, self) for n in (signal.SIGINT, signal.SIGTERM)}

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._is_deaf_to(number):
            self._pass_on(number, frame)
        elif self._heard:
            self._abandon()
            _act_by_default(number)
        else:
            self._heard = True
            self._stop()
            if isinstance(self._before[signal.Signals(number)], _Listener):
                self._pass_on(number, frame, only_to_running=True)

    def _is_deaf_to(self, number: int) -> bool:
        # A pool ends its forked children with SIGTERM. Ctrl-C reaches them too, but they may be
        # needed for the drain.
        is_inherited = number == signal.SIGTERM and os.getpid() != self._process_id
        return is_inherited or (self._until is not None and self._until.done())

    def _pass_on(self, number: int, frame: FrameType | None, only_to_running: bool = False) -> None:
        before: object = self._before[signal.Signals(number)]
        while isinstance(before, _Listener) and before._is_deaf_to(number):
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
    _die_of(number)


def _die_of(number: int) -> None:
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


def wait_for(future: Future[Any], timeout: float = inf) -> bool:
    """Blocks, but lets signals be handled. Returns whether `future` is done."""
    deadline = monotonic() + timeout
    while not wait([future], min(deadline - monotonic(), SIGNAL_CHECK_SECONDS)).done:
        if monotonic() >= deadline:
            return False
    return True


def outlive_main(finished: Future[Any]) -> None:
    """Keeps the process going until `finished` is done.

    A non-daemon thread would not do: when the main thread ends, Python first shuts every
    ThreadPoolExecutor down, and `asyncio.to_thread` and name look-ups would fail from then on.
    These hooks run last to first, so this one has to come after the executors' own.
    """
    import concurrent.futures.thread  # noqa: F401

    threading._register_atexit(_wait_at_exit, finished, os.getpid())  # type: ignore[attr-defined]


def _wait_at_exit(finished: Future[Any], process_id: int) -> None:
    if os.getpid() != process_id:  # a forked child inherits the hook, but not the pipeline
        return
    try:
        wait_for(finished)
    except KeyboardInterrupt:  # here Python would ignore it, and exit as if all had gone well
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        _die_of(signal.SIGINT)
