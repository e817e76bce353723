"""Runs plain calls on threads of their own."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

from kpipe.engine.desk import Desk

# A thread that has had nothing to do for this long ends, so that a burst leaves none behind.
IDLE_THREAD_SECONDS = 60.0


def pending_future() -> Future[Any]:
    """A future that those who wait for it cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def complete[T](future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def run_to_end[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs, on this thread, a coroutine whose awaits all block instead of suspending."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a worker on a thread cannot suspend")


class CallPool:
    """ThreadPoolExecutor would not do: at exit Python waits for its threads, hung or not."""

    def __init__(self, desk: Desk, name: str, most_threads: int = 1) -> None:
        self._desk, self._name, self._most_threads = desk, name, most_threads
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def put(self, call: Callable[[], None]) -> None:
        """`call` must not raise. With one thread, calls run in order."""
        with self._lock:
            self._unfinished += 1
            grows = self._threads < min(self._unfinished, self._most_threads)
            self._threads += grows
        self._calls.put(call)
        if grows:
            self._desk.spawn(self._name, self._serve)

    def submit[T](self, call: Callable[[], T]) -> Future[T]:
        future = pending_future()
        self.put(lambda: complete(future, call))
        return future

    def _serve(self) -> None:
        while (call := self._next_call()) is not None:
            call()
            del call  # it holds a record
            with self._lock:
                self._unfinished -= 1

    def _next_call(self) -> Callable[[], None] | None:
        while True:
            try:
                return self._calls.get(timeout=IDLE_THREAD_SECONDS)
            except Empty:
                with self._lock:
                    if self._threads > max(self._unfinished, 1):
                        self._threads -= 1
                        return None

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)
