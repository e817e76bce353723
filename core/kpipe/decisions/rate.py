"""Spaces attempts out to a rate."""

# Timers fire late. Making up this much keeps a high rate exact, and adds no burst to a low one.
_CATCH_UP_SECONDS = 0.005


class RateLimit:
    def __init__(self, interval: float, burst: int) -> None:
        self.next_at = float("-inf")
        self._interval = interval
        self._saved_up = (burst - 1) * interval

    def spend(self, now: float) -> None:
        """Counts an attempt that starts at `now`, which is not before `next_at`."""
        earliest = now - self._saved_up
        if earliest - self.next_at > _CATCH_UP_SECONDS:
            self.next_at = earliest
        self.next_at += self._interval
