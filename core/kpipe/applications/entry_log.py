"""Logs the calls, errors and time of a registry's entries at an interval."""

import logging
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager

from kpipe.applications.entries import Entries
from kpipe.background import in_background
from kpipe.errors import printable
from kpipe.handle import Handle

log = logging.getLogger("kpipe")


class EntryLog:
    """An instrument, so that it runs in the process that makes the calls."""

    def __init__(self, kinds: Mapping[str, Entries], interval: float) -> None:
        self._kinds, self._interval = kinds, interval

    def watch(self, handle: Handle) -> AbstractContextManager[None]:
        return in_background("kpipe-entry-log", self._repeat)

    def _repeat(self, ended: threading.Event) -> None:
        while not ended.wait(self._interval):
            self._log()
        self._log()

    def _log(self) -> None:
        for kind, entries in self._kinds.items():
            for name, stats in entries.stats().items():
                if stats.calls:
                    log.info(
                        "%s %s: calls=%d errors=%d seconds=%.3f",
                        *(kind, printable(name), stats.calls, stats.errors, stats.seconds),
                        extra={"entry": {"kind": kind, "name": name, **vars(stats)}},
                    )
