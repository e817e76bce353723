"""confluent-kafka's admin client, made safe to leave open at the process's exit.

It hands over each answer on a thread of its own, and crashes the process if one comes, or a request
times out, after Python has ended. During an outage a stop has no time to wait for those, nor to
close a client that is in use. So at exit that thread is held in Python, where it does no harm.
"""

import atexit
import os
import threading
import time
from concurrent.futures import Future
from typing import Any
from weakref import WeakKeyDictionary

from confluent_kafka import admin

NO_TIMEOUT = 3600
"""The longest `request_timeout`, for requests to a group's coordinator. The client aborts the
process if it reaches the coordinator after such a request has timed out (librdkafka issue 4605)."""

_PATIENCE_SECONDS = 1.0
_SHORTEST_REQUEST_SECONDS = 0.01


class AdminClient(admin.AdminClient):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._closing = threading.Lock()
        _open[self] = os.getpid()

    def close(self) -> None:
        """No call may be under way."""
        if self._closing.acquire(blocking=False):  # else its thread is held, and would never end
            self.__exit__(None, None, None)
            _open.pop(self, None)
            self._closing.release()

    def _hold_thread(self) -> None:
        deadline, held = time.monotonic() + _PATIENCE_SECONDS, threading.Event()
        exiting = threading.get_ident()

        # Its frame keeps the client, whose destructor would wait for the held thread.
        def hold(_: Future[Any], client: object = self) -> None:
            if threading.get_ident() != exiting:  # a future that is done calls back at once
                held.set()
                threading.Event().wait()

        if self._closing.acquire(timeout=_PATIENCE_SECONDS) and self in _open:
            while not held.is_set() and time.monotonic() < deadline:
                asked = self.describe_cluster(request_timeout=_SHORTEST_REQUEST_SECONDS)
                asked.add_done_callback(hold)
                held.wait(2 * _SHORTEST_REQUEST_SECONDS)


_open: WeakKeyDictionary[AdminClient, int] = WeakKeyDictionary()  # with the id of its process


@atexit.register
def _hold_threads() -> None:
    for reference in _open.keyrefs():
        client = reference()
        # A forked child has none of the threads.
        if client is not None and _open.get(client) == os.getpid():
            client._hold_thread()
