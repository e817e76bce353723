"""What a pipeline is waiting for: logged when it begins and ends, and shown in health."""

import logging
import time

from kpipe.errors import printable

log = logging.getLogger("kpipe")

_REMINDER_SECONDS = 60


class Problems:
    """Safe on any thread."""

    def __init__(self, pipeline: str) -> None:
        self._pipeline = pipeline
        self._current: dict[str, tuple[str, float]] = {}  # with when it was last logged

    def report(self, subject: str, problem: str | None) -> None:
        if problem is None:
            if self._current.pop(subject, None):
                log.info("%s: %s is well again.", self._pipeline, subject)
            return
        problem, now = printable(problem), time.monotonic()
        _, logged_at = self._current.get(subject, ("", -float("inf")))
        if now - logged_at >= _REMINDER_SECONDS:
            logged_at = now
            log.warning("%s: %s: %s", self._pipeline, subject, problem)
        self._current[subject] = problem, logged_at

    def current(self) -> dict[str, str]:
        return {subject: problem for subject, (problem, _) in self._current.copy().items()}

    def clear(self) -> None:
        self._current.clear()
