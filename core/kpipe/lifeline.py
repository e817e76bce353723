"""Tells a stalled Kafka client its bootstrap servers again.

A broker that is fenced, as in a restart of the whole cluster, can answer that there are no brokers.
The client then forgets them all, never connects again, and reports nothing (librdkafka issue 5301).
"""

from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

lazy from kpipe.librdkafka import handle_of, library  # ctypes is slow to import

_FIRST_PATIENCE_SECONDS = 3.0
_LONGEST_PATIENCE_SECONDS = 20.0


class Lifeline:
    """A needless reminder costs only an idle thread for each server, until the next metadata."""

    def __init__(self, client: object, config: Mapping[str, Any]) -> None:
        self._client, self._servers = client, str(config.get("bootstrap.servers", ""))
        self.note(is_stalled=False)

    def note(self, is_stalled: bool) -> None:
        """Call it now and then, and never while the client is being closed."""
        now = monotonic()
        if not is_stalled:
            self._patience, self._since = _FIRST_PATIENCE_SECONDS, now
        elif now - self._since >= self._patience:
            self._patience, self._since = min(2 * self._patience, _LONGEST_PATIENCE_SECONDS), now
            self._remind()

    def _remind(self) -> None:
        if handle := handle_of(self._client):
            with suppress(OSError, AttributeError):  # a build that does not export it
                library().rd_kafka_brokers_add(handle, self._servers.encode())
