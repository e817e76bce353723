"""Simulated time, and the processes that live in it."""

import heapq
import types
from itertools import count


@types.coroutine
def sleep(seconds):
    yield seconds


class Clock:
    def __init__(self):
        self.now = 0.0
        self.stopped = False
        self._events = []
        self._tiebreak = count()

    def schedule(self, at, process, action, arguments):
        heapq.heappush(self._events, (at, next(self._tiebreak), process, action, arguments))

    def run(self, until):
        events = self._events
        while events and events[0][0] <= until and not self.stopped:
            self.now, _, process, action, arguments = heapq.heappop(events)
            if process.frozen_until > self.now:
                self.schedule(process.frozen_until, process, action, arguments)
            elif process.alive:
                action(*arguments)


class Process:
    """Its actions are put off while it is frozen, and dropped once it is dead."""

    def __init__(self, clock, name):
        self.clock = clock
        self.name = name
        self.alive = True
        self.frozen_until = 0.0

    def after(self, seconds, action, *arguments):
        self.clock.schedule(self.clock.now + seconds, self, action, arguments)


class Thread:
    """Runs a coroutine that awaits only `sleep`. It starts at once."""

    def __init__(self, process, coroutine):
        self._process = process
        self._coroutine = coroutine
        self._turn = 0
        self._resume(0)

    def interrupt(self, error):
        self._resume(self._turn, error)

    def _resume(self, turn, error=None):
        if turn != self._turn:  # the sleep was interrupted
            return
        self._turn += 1
        try:
            seconds = self._coroutine.throw(error) if error else self._coroutine.send(None)
        except StopIteration:
            return
        self._process.after(seconds, self._resume, self._turn)
