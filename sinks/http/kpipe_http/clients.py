"""A bounded set of httpx clients, each used by one thread at a time."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import httpx

# httpx logs the whole URL of each request, and a webhook's URL is its password.
_sending = ContextVar("kpipe_http.sending", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _sending.get())


class Clients:
    """One client for all would scan all its connections, again for each idle one, per request."""

    def __init__(self, make: Callable[[], httpx.Client], limit: int) -> None:
        self._make = make
        self._turns = threading.Semaphore(limit)
        self._lock = threading.Lock()
        self._idle: list[httpx.Client] = []

    @contextmanager
    def borrow(self) -> Iterator[httpx.Client]:
        with self._turns:
            with self._lock:
                home = self._idle
                client = home.pop() if home else None
            client = client or self._make()
            before = _sending.set(True)
            try:
                yield client
            finally:
                _sending.reset(before)
                with self._lock:
                    if home is self._idle:
                        home.append(client)
                    else:
                        client.close()

    def close(self) -> None:
        """Never waits: a client in use is closed on its return."""
        with self._lock:
            idle, self._idle = self._idle, []
        for client in idle:
            client.close()
