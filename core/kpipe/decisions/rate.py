"""Spaces attempts out to a rate."""

# Timers fire late. Making up this much keeps a high rate exact, and adds no burst to a low one.
_CATCH_UP_SECONDS = 0.005


class RateLimit:
    def __init__(self, interval: float, burst: int) -> None:
        self.next_at = float("-inf")
        self._interval = interval
        self._saved_up = (burst - 1) * interval

    def available(self, most: int, now: float) -> int:
        """How many more attempts, up to `most`, may start just after one that was spent `now`."""
        if (spare := now - self.next_at) < 0:
            return 0
        return most if spare >= most * self._interval else int(spare / self._interval) + 1

    def spend(self, now: float, attempts: int = 1) -> None:
        """Counts attempts that start at `now`, which is not before `next_at`."""
        earliest = now - self._saved_up
        if earliest - self.next_at > _CATCH_UP_SECONDS:
            self.next_at = earliest
        self.next_at += attempts * self._interval
