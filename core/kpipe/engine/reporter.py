"""Hands a run's metrics to a function, or to the log, at an interval."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic

from kpipe.decisions.policy import Observer
from kpipe.engine.membership import Notify
from kpipe.status import Metrics

log = logging.getLogger("kpipe")


class Reporter:
    def __init__(
        self,
        name: str,
        fn: Observer | None,
        interval: float,
        metrics: Callable[[], Metrics],
        notify: Notify,
    ) -> None:
        self._name, self._fn, self._interval = name, fn or self._log, interval
        self._metrics, self._notify = metrics, notify
        self._due_at = monotonic() + interval
        self._latest: Future[None] | None = None

    def report_if_due(self) -> float:
        """Returns the seconds until the next report."""
        if monotonic() >= self._due_at:
            self._due_at = monotonic() + self._interval
            if self._latest is None or self._latest.done():  # else reports would pile up
                self.report()
        return self._due_at - monotonic()

    def report(self) -> Future[None]:
        self._latest = self._notify([self._fn], self._metrics())
        return self._latest

    def _log(self, metrics: Metrics) -> None:
        figures = " ".join(f"{name}={value}" for name, value in vars(metrics).items())
        log.info("%s: %s", self._name, figures, extra={"metrics": vars(metrics)})
