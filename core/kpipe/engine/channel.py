"""How other threads have something done on the one thread that owns the Consumer."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import monotonic
from typing import Any

from kpipe.engine.calls import complete, pending_future
from kpipe.engine.desk import Desk
from kpipe.errors import Unavailable

_CHECK_SECONDS = 0.005


class Channel:
    def __init__(self, desk: Desk) -> None:
        self.serving = False  # the owner may be waiting for a broker, which is no hang
        self.closed = False
        self._desk = desk
        self._requests: deque[tuple[Callable[[], Any], Future[Any]]] = deque()

    def call[T](self, fn: Callable[[], T]) -> T:
        """Blocks until the owner has run `fn`."""
        self._requests.append((fn, future := pending_future()))
        self._desk.poller_bell.ring()
        return self.result_of(future)  # type: ignore[no-any-return]

    def result_of[T](self, future: Future[T]) -> T:
        """Waits for something that only the owner can complete."""
        while not wait([future], 0.1).done:
            if self.closed:
                raise Unavailable("the consumer is closed")
        return future.result()

    def post(self, fn: Callable[[], None]) -> None:
        """Does not wait. If `fn` raises, the pipeline stops."""

        def check(done: Future[None]) -> None:
            if error := done.exception():
                self._desk.fail_in("The consumer", error)

        (future := pending_future()).add_done_callback(check)
        self._requests.append((fn, future))
        self._desk.poller_bell.ring()

    def serve(self) -> bool:
        """For the owner. Returns whether there was anything to do."""
        served = self.serving = bool(self._requests)
        while self._requests:
            fn, future = self._requests.popleft()
            complete(future, fn)
        self.serving = False
        return served

    def serve_until(self, done: Callable[[], bool], deadline: Callable[[], float]) -> bool:
        """For the owner, while it waits for other threads. Returns `done()`."""
        while not done():
            if monotonic() >= deadline():
                return False
            if not self.serve():
                self._desk.poller_bell.wait(_CHECK_SECONDS)
        return True
