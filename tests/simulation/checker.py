"""The promises. Each check has a name, which a failure begins with."""

import gc
from collections import deque
from functools import partial

from kpipe import Unavailable
from kpipe.message import PlainMessage
from tests.simulation.books import Entry, Tenure


class Violation(Exception):
    pass


class Checker:
    def __init__(self, story, clock, trace):
        self.violation = None
        self.entries = []
        self.calls = 0
        self.troubled = set()  # processes in which anything has failed or been late
        self._story, self._clock, self.trace = story, clock, trace
        self._running = {}  # by lane and place: the entry that is in a call there
        self._latest_token = {}

    def fail(self, check, detail):
        """It does not raise, as the engine would take that for the record's failure."""
        if self.violation is None:
            self.violation = f"{check}: {detail} (at {self._clock.now:.3f} s)"
        self._clock.stopped = True

    # What the consumers report.

    def claimed(self, id, token):
        self._latest_token[id] = token

    def begin(self, process, id, start):
        self.trace(process, "starts", id, "at", start.offset, start.settled)
        return Tenure(process, id, start)

    def fetched(self, tenure, logged):
        if logged.offset not in tenure.entries:
            entry = Entry(self._story, tenure, logged, len(self.entries))
            self.entries.append(entry)
            tenure.entries[logged.offset] = entry
            if not entry.inherited:
                tenure.lanes[logged.lane].append(entry)
            if entry.strikes:
                self.troubled.add(tenure.process)
        return tenure.entries[logged.offset]

    def position(self, tenure, position):
        passed_over = {}
        for logged in self._story.logs[tenure.id]:
            if not position.covers(logged.offset):
                passed_over.setdefault(logged.lane, logged.offset)
                continue
            entry = tenure.entries.get(logged.offset)
            if not (entry.may_settle() if entry else tenure.start.covers(logged.offset)):
                self.fail("lost record", f"{position} covers {tenure.id}@{logged.offset}")
            if (older := passed_over.get(logged.lane)) is not None:
                self.fail("restart order", f"{position} has {older} run after {logged.offset}")
        if position.offset < tenure.start.offset:
            self.fail("rewind", f"{position} is behind {tenure.start}")

    def saved(self, id, token, given, stored):
        if token != self._latest_token[id]:
            self.fail("fencing", f"{id} was saved under a void claim")
        if (stored.offset, stored.settled) != (given.offset, given.settled[: len(stored.settled)]):
            self.fail("metadata", f"{given} was stored as {stored}")

    def drained(self, tenure, position):
        """Nothing that is finished runs again, up to a record that a newer one has overtaken."""
        waiting = [e for e in tenure.entries.values() if not position.covers(e.logged.offset)]
        calm = tenure.process not in self.troubled
        for entry in waiting:
            finished = entry.is_done() and not entry.may_run_again and not entry.strikes
            if finished or entry.inherited or (calm and entry.started):
                self.fail("repeat after drain", f"{position} leaves out {entry}")
            lane = tenure.lanes[entry.logged.lane]
            later = [other for other in lane if other.logged.offset > entry.logged.offset]
            if self._story.hands_over and not calm and any(e.may_settle() for e in later):
                return

    def holding(self, scheduler, ledgers):
        held, limit = sum(map(len, ledgers)), 3 * self._story.high
        if held != scheduler.counts.unsettled:
            self.fail("counts", f"the ledgers hold {held}, against {scheduler.counts}")
        if held > limit:
            self.fail("memory", f"{held} records are held, and the bound is {limit}")

    def at_rest(self, scheduler):
        if scheduler.counts.unsettled or scheduler.counts.unsettled_bytes:
            self.fail("counts", f"all is committed, but {scheduler.counts}")
        entries = (self.entries[message.timestamp()[1]] for message in _messages_in(scheduler))
        if kept := [str(entry) for entry in entries if not entry.tenure.over]:
            self.fail("memory", f"all is committed, but the scheduler keeps {kept}")

    # What the user's functions report.

    def enter(self, entries, place):
        """A call begins. `place` is a batch sink's number; all other calls share `None`."""
        self.calls += 1
        for entry in entries:
            if entry.tenure.over:
                self.fail("call after release", f"{entry} ran after its partition had left")
            if entry.inherited:
                self.fail("repeat after restart", f"{entry} ran, and {entry.tenure.start} has it")
            other = self._running.get((entry.lane, place))
            if other is not None and self._story.mode != "parallel":
                self.fail("lane overlap", f"{entry} began while {other} was in a call")
        for entry in entries:
            entry.started = True
            self._running[entry.lane, place] = entry

    def leave(self, entries, place):
        for entry in entries:
            self._running.pop((entry.lane, place), None)

    def step(self, entry):
        for older in self._unsettled_before(entry):
            if not self._story.hands_over or not (older.started or older.logged.tombstone):
                self.fail("key order", f"{entry} began before {older} was through")

    def output(self, entry, output, ahead=()):
        """`ahead` holds the entries and outputs that come before this one in its batch."""
        if output in entry.confirmed and not entry.may_run_again:
            self.fail("needless repeat", f"output {output} of {entry} was confirmed already")
        self.follows_its_lane(entry, output[0], ahead)

    def follows_its_lane(self, entry, sink, ahead=()):
        for older in self._unsettled_before(entry):
            outputs = [(sink, index) for index in range(older.logged.outputs)]
            passed = all(older.has_passed(out) or (older, out) in ahead for out in outputs)
            if not self._story.hands_over or not (passed or older.is_spent()):
                self.fail("key order", f"{entry} reached sink {sink} before {older}")

    def given_up(self, entry, error):
        if isinstance(error, Unavailable | ConnectionError):
            self.fail("outage given up", f"{entry} failed for good with {error!r}")
        elif not entry.is_spent():
            self.fail("given up early", f"{entry}, with {error!r}, after {entry.strikes} failures")

    def _unsettled_before(self, entry):
        for older in entry.tenure.lanes[entry.logged.lane]:
            if older is entry:
                return
            if not older.may_settle():
                yield older


def _messages_in(scheduler):
    """Walks the scheduler's objects, whatever their shape."""
    containers = dict, list, tuple, set, deque, partial
    seen, found = set(), [scheduler]
    while found:
        item = found.pop()
        if type(item) is PlainMessage:
            yield item
        elif id(item) not in seen and (
            type(item) in containers or type(item).__module__.startswith("kpipe.decisions")
        ):
            seen.add(id(item))
            found += gc.get_referents(item)
