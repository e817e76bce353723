"""A scheduler that a test works by hand."""

from random import Random

from kpipe import Partition, Position
from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.partition import RouteState
from kpipe.decisions.policy import Policy
from kpipe.decisions.scheduler import Scheduler
from kpipe.decisions.tasks import Failure
from kpipe.message import PlainMessage


class Rig:
    """Records are named by their place: partition number and offset."""

    def __init__(self, mode="key_ordered", policy=None, **gates):
        self.route = RouteState(policy or Policy())
        self.scheduler = Scheduler(Dispatcher([self.route], **gates), mode, Random(0))
        self.partitions = {}
        self.running = {}
        self.now = 0.0

    def assign(self, number, start=None, stop_at=None):
        ledger = Ledger(start or Position(0), stop_at)
        self.partitions[number] = self.scheduler.assign(Partition("t", number), self.route, ledger)
        return ledger

    def admit(self, number, offsets_and_keys, value=b"v"):
        messages = [PlainMessage("t", number, at, key, value) for at, key in offsets_and_keys]
        self.scheduler.admit(self.partitions[number], messages, self.now)

    def take(self):
        if (job := self.scheduler.take(self.now)) is None:
            return None
        place = job.message.partition(), job.message.offset()
        assert place not in self.running
        self.running[place] = job
        return place

    def take_all(self):
        return list(iter(self.take, None))

    def finish(self, place, error=None):
        job = self.running.pop(place)
        if error is not None:
            job.open_outputs().failures += (Failure(error, "step"),)
        job.passed = error is None
        self.end(job)

    def end(self, job):
        self.scheduler.dispatcher.ended.append(job)
        self.scheduler.catch_up(self.now)

    def wait(self, seconds):
        self.now += seconds
        return self.scheduler.tick(self.now)
