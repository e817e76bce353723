"""The exceptions that kpipe raises, and those that user code raises to steer it."""

import shlex
from concurrent.futures import Future
from datetime import timedelta
from typing import Any
lazy from collections.abc import Iterable

lazy from kpipe.offsets import Partition
lazy from kpipe.results import Failed


class ConfigError(ValueError):
    """The pipeline cannot work as it is written.

    Raised while building. Raised by a step, sink or store, it stops the pipeline at once: the
    fault is not the record's, so the record is neither retried nor dead-lettered.
    """


class Reject(Exception):
    """The record is bad. It is not retried, and the circuit breaker does not count it."""


class Unavailable(Exception):
    """A dependency is down. The record waits without limit, and uses no retry.

    `retry_after` also holds the route's other calls for that long.
    """

    def __init__(self, message: str = "", *, retry_after: float | timedelta | None = None) -> None:
        super().__init__(message)
        if isinstance(retry_after, timedelta):
            retry_after = retry_after.total_seconds()
        # HTTP clients hand over Retry-After as text.
        asked = None if retry_after is None else float(retry_after)
        # A server's word is not trusted with more than a day, nor with nonsense.
        self.retry_after = min(asked, 86_400.0) if asked is not None and asked >= 0 else None


class Fenced(Exception):
    """An offset store refused a save, because `partitions` have been claimed again since."""

    def __init__(self, message: str, partitions: Iterable[Partition] = ()) -> None:
        super().__init__(message)
        self.partitions = frozenset(partitions)


class FlushFirst(Exception):
    """Ends an attempt that may only run once its lane's buffered outputs are written."""


class NotReady(Exception):
    """For plugins that must not block: make the same call again once `future` is done.

    It is not a failure. If the future ends with an exception, that is the call's exception.
    """

    def __init__(self, future: Future[Any]) -> None:
        super().__init__("waiting for a result")
        self.future = future


class PipelineError(Exception):
    """The pipeline stopped. `failed` is the record that stopped it, if one did."""

    def __init__(self, message: str, failed: Failed | None = None) -> None:
        super().__init__(message)
        self.failed = failed

    def __str__(self) -> str:
        return self.explain("APP")

    def explain(self, app: str) -> str:
        """The message, with commands that name `app` (`module:attribute`)."""
        if self.failed is None:
            return str(self.args[0])
        target = shlex.join([app, self.failed.record.place])
        text = (
            f"{self.args[0]}\n"
            "The record is not committed, and runs again at the next start.\n"
            f"  To look at it:  kpipe peek {target}"
        )
        if isinstance(self.failed.error, ConfigError):  # the next record would fail just the same
            return text
        return f"{text}\n  To let it go:   kpipe skip {target}"


def describe(error: BaseException, limit: int = 2000) -> str:
    """`Type: message` on one bounded line, safe for a log or a terminal."""
    text = error_text(error)
    text = printable(text[:limit]) + "..." * (len(text) > limit)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<the exception's __str__ raised>"


def printable(text: str) -> str:
    """Escapes control characters, which a record could use to drive a terminal or forge a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
