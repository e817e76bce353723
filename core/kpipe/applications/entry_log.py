"""Logs the calls, errors and time of a registry's entries at an interval."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kpipe.applications.entries import Entries
from kpipe.errors import printable
from kpipe.handle import Handle

log = logging.getLogger("kpipe")


class EntryLog:
    """An instrument, so that it runs in the process that makes the calls."""

    def __init__(self, kinds: Mapping[str, Entries], interval: float) -> None:
        self._kinds, self._interval = kinds, interval

    @contextmanager
    def watch(self, handle: Handle) -> Iterator[None]:
        ended = threading.Event()

        def repeat() -> None:
            while not ended.wait(self._interval):
                self._log()

        repeating = threading.Thread(target=repeat, name="kpipe-entry-log", daemon=True)
        repeating.start()
        try:
            yield
        finally:
            ended.set()
            repeating.join()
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
