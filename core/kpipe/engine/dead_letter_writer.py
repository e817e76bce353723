"""Writes a route's dead letters, and tells the scheduler what the broker said."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from kpipe.config import producer_config
from kpipe.dead_letters import failure_headers, own_headers
from kpipe.decisions.effects import SendDeadLetter
from kpipe.decisions.tasks import CLOSING
from kpipe.engine.desk import Desk
from kpipe.errors import NotReady, Reject, Unavailable
from kpipe.producer import Producer


class DeadLetterWriter:
    def __init__(self, desk: Desk, topic: str, overrides: Mapping[str, Any] | None) -> None:
        self._desk = desk
        self._topic = topic
        # A record that fitted its own topic only when compressed has to fit this one too.
        config = {"compression.type": "zstd"} | producer_config(desk.plan.config, overrides)
        self._producer = Producer(config, desk.plan.problems.report, "the dead-letter writer")
        self._producer.expect(topic)

    def __enter__(self) -> Self:
        self._producer.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.__exit__()

    def write(self, letter: SendDeadLetter, bare: bool = False) -> None:
        """Never blocks. The producer waits an outage out. `bare` leaves kpipe's headers out."""
        job, failed = letter
        if job.stage != CLOSING:
            return
        message = job.message
        headers = own_headers(message)
        if not bare:
            headers = headers if job.trace is None else list(job.trace.inject(headers))
            headers += failure_headers(failed, self._desk.plan.group)
        done = partial(self._answered, letter, bare)
        try:
            # With no timestamp it is stamped now, so that retention does not take it at once.
            self._producer.send(self._topic, message.value(), message.key(), headers, None, done)
        except NotReady as full:
            full.future.add_done_callback(lambda _: self.write(letter, bare))
        except Exception as error:
            done(error)

    def _answered(self, letter: SendDeadLetter, bare: bool, error: BaseException | None) -> None:
        if isinstance(error, Reject) and not bare:
            self.write(letter, bare=True)
        elif not isinstance(error, Unavailable):  # which only a closing producer gives
            self._desk.answer(letter, error)
