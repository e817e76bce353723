"""What has been heard on the admin topic: who is there, their past figures, and their answers."""

import threading
import time
from collections import deque
from collections.abc import Callable

from kpipe_admin.messages import Ack, Envelope, Report
from kpipe_admin.overview import Consumer, Instance, consumers_of

Point = tuple[float, float, int | None]
"""Seconds since the epoch, records a second, and lag."""

_SAMPLE_SECONDS = 2
_POINTS = 450
_GRACE_SECONDS = 10
_FAILURE_SHOWN_SECONDS = 600


class Roster:
    """Safe on any thread."""

    def __init__(self) -> None:
        self.acks: dict[str, dict[str, Ack]] = {}  # for the commands that someone waits for
        self._changed = threading.Condition()
        self._reports: dict[str, tuple[Report, float]] = {}  # with when each was heard
        self._history: dict[tuple[str, str], deque[Point]] = {}
        self._next_sample_at = 0.0

    def receive(self, envelope: Envelope, is_old: bool) -> None:
        with self._changed:
            if isinstance(envelope, Ack):
                self.acks.get(envelope.command, {})[envelope.instance] = envelope
            elif isinstance(envelope, Report):
                known = self._reports.get(envelope.instance)
                if known is None or known[0].uptime_seconds < envelope.uptime_seconds:
                    # Only a report from before we listened is dated by its sender's clock.
                    age = max(time.time() - envelope.sent_at, 0) if is_old else 0
                    self._reports[envelope.instance] = envelope, time.monotonic() - age
            self._changed.notify_all()

    def wait(self, done: Callable[[], bool], timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(done, timeout)

    def have_reported(self, since: float) -> bool:
        with self._changed:
            return all(report.ended or at >= since for report, at in self._current())

    def _current(self) -> list[tuple[Report, float]]:
        now = time.monotonic()
        self._reports = {
            id: (report, at)
            for id, (report, at) in self._reports.items()
            if now - at < _remembered_seconds(report)
        }
        return list(self._reports.values())

    def consumers(self) -> list[Consumer]:
        with self._changed:
            current, now = self._current(), time.monotonic()
        return consumers_of(
            Instance(**dict(report), silent_seconds=now - at)
            for report, at in current
            if report.error or not report.ended
        )

    def sample_if_due(self) -> None:
        if (now := time.monotonic()) < self._next_sample_at:
            return
        self._next_sample_at = now + _SAMPLE_SECONDS
        points = {(c.group, c.name): (time.time(), c.rate, c.lag) for c in self.consumers()}
        with self._changed:
            self._history = {key: self._history.get(key, deque(maxlen=_POINTS)) for key in points}
            for key, point in points.items():
                self._history[key].append(point)

    def history(self, group: str, consumer: str) -> list[Point]:
        with self._changed:
            return list(self._history.get((group, consumer), ()))


def _remembered_seconds(report: Report) -> float:
    if report.ended and report.error:
        return _FAILURE_SHOWN_SECONDS
    return 3 * report.interval_seconds + _GRACE_SECONDS
