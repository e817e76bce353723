"""Tests wait on conditions, never on sleeps."""

import inspect
import time


def wait_until(condition, timeout=30):
    """Call `condition` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {value!r} after {timeout} s: {_describe(condition)}")
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value


def _describe(condition):
    try:
        return inspect.getsource(condition).strip()
    except OSError, TypeError:
        return repr(condition)


def stands_still(growing):
    """Whether nothing is added to it for a second."""
    before = len(growing)
    time.sleep(1)
    return len(growing) == before
