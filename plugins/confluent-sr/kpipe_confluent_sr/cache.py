"""Loads each thing once, however many threads ask for it."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from kpipe import NotReady, Reject

MAX_THREADS = 8
MAX_FAILURES = 1000
# A schema may yet be registered, and an outage may end: neither is remembered for long.
REJECT_SECONDS = 10.0
FAILURE_SECONDS = 0.2


class Background:
    """Threads that exist while there is work. Unlike an executor's, they never delay exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._threads = 0

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            if self._threads < MAX_THREADS:
                threading.Thread(target=self._work, name="kpipe-registry", daemon=True).start()
                self._threads += 1

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._threads -= 1
                    return
                job = self._jobs.popleft()
            job()


class Cache[V]:
    """Values are kept for good, and may be read from `values` without the lock."""

    def __init__(self) -> None:
        self.values: dict[Hashable, V] = {}
        self.hits = 0
        self.misses = 0
        self._lock = threading.Lock()
        self._loading: dict[Hashable, Future[V]] = {}
        self._failures: dict[Hashable, tuple[float, Exception]] = {}

    def get(self, key: Hashable, load: Callable[[], V]) -> V:
        """Loads on this thread, or waits for the thread that is loading already."""
        future, is_new = self._claim(key)
        if is_new:
            self._load(key, load, future)
        return future.result()

    def get_nowait(self, key: Hashable, load: Callable[[], V], background: Background) -> V:
        """Raises `NotReady` while `background` loads."""
        future, is_new = self._claim(key)
        if future.done():
            return future.result()
        if is_new:
            background.submit(lambda: self._load(key, load, future))
        raise NotReady(future)

    def _claim(self, key: Hashable) -> tuple[Future[V], bool]:
        future: Future[V] = Future()
        future.set_running_or_notify_cancel()  # so that one waiter cannot cancel it for all
        with self._lock:
            if key in self.values:
                self.hits += 1
                future.set_result(self.values[key])
            elif (failure := self._failures.get(key)) and time.monotonic() < failure[0]:
                # A copy, as each raise of one exception would lengthen its traceback.
                future.set_exception(copy.copy(failure[1]))
            elif key in self._loading:
                return self._loading[key], False
            else:
                self.misses += 1
                self._loading[key] = future
        return future, not future.done()

    def _load(self, key: Hashable, load: Callable[[], V], future: Future[V]) -> None:
        try:
            value = load()
        except BaseException as error:
            with self._lock:
                del self._loading[key]
                if isinstance(error, Exception):
                    self._remember(key, error)
            future.set_exception(error)
        else:
            with self._lock:
                self.values[key] = value
                del self._loading[key]
                self._failures.pop(key, None)
            future.set_result(value)

    def _remember(self, key: Hashable, error: Exception) -> None:
        seconds = REJECT_SECONDS if isinstance(error, Reject) else FAILURE_SECONDS
        self._failures[key] = time.monotonic() + seconds, error
        if len(self._failures) > MAX_FAILURES:
            del self._failures[next(iter(self._failures))]
