"""Writes a route's dead letters, and tells the scheduler what the broker said."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from kpipe.config import producer_config
from kpipe.dead_letters import failure_headers, own_headers
from kpipe.decisions.tasks import CLOSING, Job
from kpipe.engine.desk import Desk
from kpipe.errors import NotReady, Reject, Unavailable
from kpipe.producer import Producer
from kpipe.results import Failed

# How each try is made. The broker refuses a batch whole, so a refused letter is next sent alone.
_BATCHED, _ALONE, _ALONE_AND_BARE = range(3)


class DeadLetterWriter:
    def __init__(self, desk: Desk, topic: str, overrides: Mapping[str, Any] | None) -> None:
        self._desk = desk
        self._topic = topic
        # A record that fitted its own topic only when compressed has to fit this one too.
        self._config = {"compression.type": "zstd"} | producer_config(desk.plan.config, overrides)
        self._producers: dict[bool, Producer] = {}
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._producer(alone=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _producer(self, alone: bool) -> Producer:
        with self._lock:
            if alone not in self._producers:
                config = self._config | ({"batch.num.messages": 1} if alone else {})
                producer = Producer(
                    config, self._desk.plan.problems.report, "the dead-letter writer"
                )
                producer.expect(self._topic)
                enter = self._stack.enter_context
                self._producers[alone] = self._desk.context.copy().run(enter, producer)
            return self._producers[alone]

    def write(self, job: Job, failed: Failed, how: int = _BATCHED) -> None:
        """Never blocks. The producer waits an outage out."""
        if job.stage != CLOSING:
            return
        message = job.message
        headers = own_headers(message)
        if how != _ALONE_AND_BARE:
            headers = headers if job.trace is None else list(job.trace.inject(headers))
            headers += failure_headers(failed, self._desk.plan.group)
        done = partial(self._answered, job, failed, how)
        try:
            # With no timestamp it is stamped now, so that retention does not take it at once.
            producer = self._producer(alone=how != _BATCHED)
            producer.send(self._topic, message.value(), message.key(), headers, None, done)
        except NotReady as full:
            full.future.add_done_callback(lambda _: self.write(job, failed, how))
        except Exception as error:
            done(error)

    def _answered(self, job: Job, failed: Failed, how: int, error: BaseException | None) -> None:
        if isinstance(error, Reject) and how != _ALONE_AND_BARE:
            self.write(job, failed, how + 1)
        elif not isinstance(error, Unavailable):  # which only a closing producer gives
            with self._desk.lock:
                self._desk.scheduler.dead_letter_answered(job, failed, error)
            self._desk.pacer_bell.ring()
