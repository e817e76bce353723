"""Sinks that fail as a test tells them to, and remember their calls."""

import threading
import time
from itertools import pairwise


class Sink:
    """Raises whatever `fault(value, attempt)` returns. Attempts count from 1, for each value."""

    __name__ = "save"

    def __init__(self, fault=lambda value, attempt: None):
        self.fault = fault
        self.calls = []
        self.times = []
        self.written = []
        self._lock = threading.Lock()

    def __call__(self, value):
        with self._lock:
            self.calls.append(value)
            self.times.append(time.monotonic())
            if error := self.fault(value, self.calls.count(value)):
                raise error
            self.written.append(value)

    def gaps(self):
        return [later - earlier for earlier, later in pairwise(self.times)]


class BatchSink(Sink):
    """Writes all of a batch, or nothing if `fault` returns an error for any of its values."""

    def __call__(self, values):
        with self._lock:
            self.calls.append(list(values))
            self.times.append(time.monotonic())
            for value in values:
                if error := self.fault(value, sum(value in call for call in self.calls)):
                    raise error
            self.written += values


def always(error, *values):
    """A fault for these values, or for all."""
    return lambda value, attempt: error if not values or value in values else None


def at_first(times, error, *values):
    """A fault for the first attempts at these values, or at all."""
    return lambda value, attempt: (
        always(error, *values)(value, attempt) if attempt <= times else None
    )


def modulo(keys):
    """Gives number `n` the key `n % keys`."""
    return lambda number: str(number % keys)


def by_key(numbers, keys):
    """Equal for two lists if each key has the same numbers in the same order."""
    return sorted(numbers, key=lambda number: number % keys)
