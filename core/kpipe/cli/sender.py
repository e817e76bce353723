"""Sends a command's records to a topic, and says how far it got if they are refused."""

import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from kpipe.cli.patience import PATIENCE_SECONDS, when_ready
from kpipe.cli.root import Failure
from kpipe.cli.terminal import counted, note, progress
from kpipe.cluster import QUICK_START
from kpipe.config import producer_config
from kpipe.errors import ConfigError, Reject, Unavailable
from kpipe.message import Header
from kpipe.producer import Producer

Outgoing = tuple[int, bytes, bytes | None, Sequence[Header]]
"""The line that it came from, its value, its key and its headers."""

_MOST_BATCHES_UNDER_WAY = 32
_CHECK_SECONDS = 0.002


class Sender:
    """A context manager. It starts to connect when it is entered."""

    def __init__(self, config: Mapping[str, Any], topic: str) -> None:
        self._topic = topic
        self._producer = Producer(producer_config({**QUICK_START, **config}), self._report, "Kafka")
        self._producer.expect(topic)
        self._refusals: list[str] = []
        self._is_sending = False

    def __enter__(self) -> Self:
        self._producer.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.__exit__()

    def send(self, batches: Iterable[Sequence[Outgoing]], total: int) -> None:
        """Returns once the broker has them all."""
        send, topic, answer = self._producer.send, self._topic, self._answer
        ends = deque([0], _MOST_BATCHES_UNDER_WAY)
        self._is_sending = True
        try:
            with progress("Sending", total) as advance:
                for batch in batches:
                    for line, value, key, headers in batch:
                        when_ready(send, topic, value, key, headers, None, partial(answer, line))
                    ends.append(ends[-1] + len(batch))
                    self._wait_for(ends[0])
                    advance(self._producer.sent)
                self._wait_for(total)
        except (Reject, ConfigError, Unavailable) as error:
            sent = f"{self._producer.sent:,} of {counted(total, 'record')}"
            raise Failure(f"{error}\nAt least {sent} reached {topic}.") from None

    def _wait_for(self, count: int) -> None:
        sent, heard_at = self._producer.sent, time.monotonic()
        while sent < count and not self._refusals:
            time.sleep(_CHECK_SECONDS)
            if self._producer.sent > sent:
                sent, heard_at = self._producer.sent, time.monotonic()
            elif time.monotonic() - heard_at > PATIENCE_SECONDS:
                raise Unavailable(f"The brokers gave no answer in {PATIENCE_SECONDS} s.")
        if self._refusals:
            raise Reject(self._refusals[0])

    def _answer(self, line: int, error: BaseException | None) -> None:
        if error is not None:
            self._refusals.append(f"Line {line} was refused: {error}")

    def _report(self, subject: str, problem: str | None) -> None:
        if problem and self._is_sending:
            note(f"{subject}: {problem}")
