"""The circuit breaker. It reads no clock: callers pass the time."""

import threading
from collections import deque
from itertools import repeat
from typing import Literal

from kpipe.arguments import Duration, positive_count, seconds
from kpipe.errors import ConfigError

State = Literal["closed", "open", "half_open"]


class CircuitBreaker:
    """Stops calls to a failing dependency. Pipelines that share one stop and start together.

    It opens once its window of the last `window` outcomes is full and the share of failures is at
    least `threshold` (above 0, at most 1). Then one probe runs each `open_for`, until one succeeds.
    """

    def __init__(self, threshold: float, window: int, open_for: Duration) -> None:
        if not isinstance(threshold, int | float) or not 0 < threshold <= 1:
            raise ConfigError(
                f"The circuit breaker's threshold is a share above 0 and at most 1, such as 0.5, "
                f"not {threshold!r}."
            )
        self.threshold = threshold
        self.window = positive_count("The circuit breaker's window", window)
        self.open_for = seconds("The circuit breaker's open_for", open_for)
        self.state: State = "closed"
        self.trips = self.state_changes = 0
        self._opened_at = self._seconds_open = 0.0
        self.next_probe_at = 0.0
        self._outcomes: deque[bool] = deque(maxlen=window)  # True is a failure
        self._failures = 0
        self._lock = threading.Lock()

    def record(self, now: float, *, successes: int = 0, failures: int = 0) -> None:
        """Adds the successes, then the failures. Only a closed breaker counts them."""
        with self._lock:
            if self.state != "closed":
                return
            outcomes = self._outcomes
            for failed in (*repeat(False, min(successes, self.window)), *repeat(True, failures)):
                self._failures += failed - (len(outcomes) == self.window and outcomes[0])
                outcomes.append(failed)
            if len(outcomes) == self.window and self._failures / self.window >= self.threshold:
                self.trips += 1
                self._opened_at = now
                self._become("open", now)

    def begin_probe(self, now: float) -> bool:
        """Takes this period's probe, if it is still to be had."""
        with self._lock:
            if self.state == "closed" or now < self.next_probe_at:
                return False
            # A probe that hangs costs one period, like one that fails.
            self._become("half_open", now)
            return True

    def end_probe(self, succeeded: bool | None, now: float) -> None:
        """`None`: the probe never reached the dependency, so another may run at once."""
        with self._lock:
            if self.state == "closed":
                return
            if succeeded:
                self._become("closed", now)
                self._seconds_open += now - self._opened_at
                self._failures = 0
                self._outcomes.clear()
            elif succeeded is None:
                self.next_probe_at = now
            else:
                self._become("open", now)

    def time_open(self, now: float) -> float:
        """The seconds so far for which it has not been closed."""
        with self._lock:
            return self._seconds_open + (0 if self.state == "closed" else now - self._opened_at)

    def _become(self, state: State, now: float) -> None:
        self.state_changes += state != self.state
        self.state, self.next_probe_at = state, now + self.open_for
