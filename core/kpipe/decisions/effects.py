"""What the decisions ask the engine to do, and what they count."""

from dataclasses import dataclass
from typing import NamedTuple

from kpipe.decisions.tasks import Job, Task
from kpipe.results import Failed


class SendDeadLetter(NamedTuple):
    """The answer goes to `Scheduler.dead_letter_answered`."""

    job: Job
    failed: Failed


class Cancel(NamedTuple):
    task: Task


class Warn(NamedTuple):
    """Warnings with the same `subject` may be thinned out. One with none is always logged."""

    subject: str | None
    message: str
    about: object = ""  # it ends the message, and becomes text only if that is logged


class Stop(NamedTuple):
    failed: Failed
    detail: str = ""


Effect = SendDeadLetter | Cancel | Warn | Stop


@dataclass(slots=True)
class Counts:
    received: int = 0
    processed: int = 0
    filtered: int = 0
    dead_lettered: int = 0
    skipped: int = 0  # failed for good, and let go by the handler or skip_failed
    released: int = 0  # unsettled when their partition left
    errors: int = 0
    retries: int = 0
    received_bytes: int = 0
    unsettled_bytes: int = 0

    @property
    def finished(self) -> int:
        return self.processed + self.filtered + self.dead_lettered + self.skipped

    @property
    def unsettled(self) -> int:
        return self.received - self.finished - self.released
