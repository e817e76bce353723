"""What the user has chosen to do about a route's failures, and who wants to hear of outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from kpipe.errors import Fenced, Reject, Unavailable

Observer = Callable[[Any], Any]
ErrorTypes = tuple[type[BaseException], ...]

STRATEGIES = ("fixed", "linear", "exponential")

_FIRST_OUTAGE_WAIT_SECONDS = 0.1
_LONGEST_OUTAGE_WAIT_SECONDS = 5.0


@dataclass(frozen=True)
class Retry:
    retries: int = 0
    backoff: float = 0.1
    strategy: str | Callable[[int], float] = "fixed"
    max_backoff: float = 30.0
    on: ErrorTypes = (Exception,)

    def allows(self, error: BaseException, earlier_attempts: int) -> bool:
        is_covered = isinstance(error, self.on) and not isinstance(error, Reject)
        return is_covered and earlier_attempts < self.retries

    def delay(self, attempt: int, random: Random) -> float:
        """Seconds to wait after the failed attempt with this number, the first being 1."""
        if callable(self.strategy):
            return min(self.strategy(attempt), self.max_backoff)
        if self.strategy == "exponential":
            return _jittered_doubling(self.backoff, attempt, self.max_backoff, random)
        return min(self.backoff * (attempt if self.strategy == "linear" else 1), self.max_backoff)


def outage_delay(outages: int, random: Random) -> float:
    return _jittered_doubling(
        _FIRST_OUTAGE_WAIT_SECONDS, outages, _LONGEST_OUTAGE_WAIT_SECONDS, random
    )


def _jittered_doubling(first: float, attempt: int, longest: float, random: Random) -> float:
    return min(first * 2.0 ** min(attempt - 1, 64), longest) * random.uniform(0.5, 1)


@dataclass(frozen=True)
class Policy:
    retry: Retry = Retry()
    unavailable: ErrorTypes = ()
    timeout: float | None = None
    timeout_covers_answer: bool = False  # manual completion; the Kafka sink never times out
    dead_letters: bool = False
    error_handler: Observer | None = None
    skip_failed: bool = False
    sinks: int = 1
    best_effort: bool = False
    hands_over: bool = False  # some sink answers later, so lanes advance before records settle
    distribution: Callable[[Any], Any] | None = None  # chooses a record's lane
    on_failed: tuple[Observer, ...] = ()
    on_filtered: tuple[Observer, ...] = ()
    on_result: tuple[Observer, ...] = ()

    @property
    def may_let_go(self) -> bool:
        """Whether a record that fails for good can settle."""
        return self.dead_letters or self.skip_failed or self.error_handler is not None

    def is_outage(self, error: BaseException) -> bool:
        return isinstance(error, (Unavailable, Fenced, self.unavailable))
