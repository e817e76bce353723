"""Finds the bad message in a batch that the broker refused whole, by sending each one alone."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from kpipe.message import Header

Done = Callable[[BaseException | None], None]
Finish = Callable[[Done, Any, Any], None]


class Resender:
    """While it is `active` nothing new is sent. Its producer calls it from one thread at a time.

    A later message of a refused one's key may have got through meanwhile. That is sent again too,
    after it, so that the key's last message stays its newest.
    """

    def __init__(self, make_client: Callable[[], Any], finish: Finish) -> None:
        self.active = False
        self._make_client, self._finish = make_client, finish
        self._client: Any = None
        self._waiting: deque[tuple[Done, Any, list[Header], int]] = deque()
        self._keys: set[tuple[str, bytes]] = set()

    def takes(
        self, refused: bool, done: Done, message: Any, headers: list[Header], timestamp: int
    ) -> bool:
        """Whether a message whose report has come is to be sent again."""
        key = message.topic(), message.key()
        if not refused and key not in self._keys:
            return False
        if message.key() is not None:
            self._keys.add(key)
        self._waiting.append((done, message, headers, timestamp))
        self.active = True
        return True

    def step(self, others_in_flight: bool) -> None:
        if others_in_flight:  # their reports may add to what waits
            return
        if self._client is None:
            self._client = self._make_client()
        while self._waiting:
            done, message, headers, timestamp = self._waiting.popleft()
            report = partial(self._finish, done)
            self._client.produce(
                message.topic(),
                message.value(),
                message.key(),
                -1,
                report,
                None,
                timestamp,
                headers,
            )
        self._client.poll(0)
        if not len(self._client):
            self._keys.clear()
            self.active = False

    def close(self, error: Exception) -> None:
        while self._waiting:
            self._waiting.popleft()[0](error)
        if self._client is not None:
            close_client(self._client)


def close_client(client: Any) -> None:
    """Gives up on the messages that still wait, and serves their reports."""
    while len(client):
        client.purge(blocking=False)
        client.poll(0.01)
    client.close()
