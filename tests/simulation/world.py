"""One run: a group of two consumers, the faults that strike it, and the demand for progress."""

from kpipe.decisions.starting import Log
from tests.simulation.application import Application
from tests.simulation.checker import Checker, Violation
from tests.simulation.clock import Clock, Process, Thread, sleep
from tests.simulation.consumer import Consumer
from tests.simulation.engine import quiet_pacer
from tests.simulation.store import Store
from tests.simulation.story import FAULTS_END, Story

_PATIENCE_SECONDS = 120.0
_SESSION_SECONDS = 0.2


def simulate(seed, tracing=False):
    """Raises `Violation` if the seed's story breaks a promise."""
    World(Story(seed), tracing).run()


class World:
    def __init__(self, story, tracing):
        self.story, self.random, self.clock = story, story.random, Clock()
        self.trace = self._print if tracing else lambda *_: None
        self.checker = Checker(story, self.clock, self.trace)
        self.application = Application(story, self.clock, self.checker)
        self.plan = self.application.plan()
        self.store = Store(self)
        self._kafka = Process(self.clock, "kafka")
        self._consumers = []  # alive
        self._members = []  # alive, and in the group
        self._owners = dict.fromkeys(story.logs)
        self._leaving = set()
        self._born = 0

    def _print(self, process, *words):
        print(f"{self.clock.now:8.4f} {process.name:>5}", *words)

    def run(self):
        with quiet_pacer():
            for _ in range(2):
                self._start_consumer()
            for time, fault in self.story.faults:
                self._kafka.after(time, self._strike, fault)
            Thread(self._kafka, self._await_the_end())
            self.clock.run(FAULTS_END + _PATIENCE_SECONDS)
        for consumer in self._consumers:
            consumer.engine.close()
        if not self.clock.stopped:
            stored = {str(id): p.offset for id, p in self.store.load(self._owners).items()}
            counts = [consumer.engine.scheduler.counts for consumer in self._consumers]
            self.checker.fail("no progress", f"stuck at {stored}, with {counts}")
        if self.checker.violation is not None:
            raise Violation(self.checker.violation)

    async def _await_the_end(self):
        await sleep(max(log[-1].written_at for log in self.story.logs.values()))
        while not self._is_finished():
            await sleep(0.2)
        await sleep(self.story.batch[1])  # a failed record's other outputs go when their batch does
        for consumer in self._consumers:
            self.checker.at_rest(consumer.engine.scheduler)
        self.clock.stopped = True

    def _is_finished(self):
        ends = self.story.ends
        for consumer in self._consumers:
            if consumer.engine.busy:
                return False
            if any(consumer.position_of(h).offset < ends[h.id] for h in consumer.started()):
                return False
        stored = self.store.load(ends)
        return all(id in stored and stored[id].offset == end for id, end in ends.items())

    def log_of(self, id):
        log = self.story.logs[id]
        unwritten = (logged.offset for logged in log if logged.written_at > self.clock.now)
        end = next(unwritten, self.story.ends[id])
        return Log(log[0].offset, end, end, "t")

    # The group's coordinator.

    def _start_consumer(self):
        self._born += 1
        self._consumers.append(Consumer(self, f"c{self._born}"))
        self._members.append(self._consumers[-1])
        self._kafka.after(0.001, self._assign)

    def _assign(self):
        for id, owner in self._owners.items():
            if owner is None and self._members:
                owner = self._owners[id] = self.random.choice(self._members)
                owner.news.append(("assigned", [id]))

    def _owned_by(self, consumer):
        return [id for id, owner in self._owners.items() if owner is consumer]

    def released(self, consumer, ids):
        for id in ids:
            if self._owners[id] is consumer:
                self._owners[id] = None
                self._leaving.discard(id)
        self._assign()

    def rejoin(self, consumer):
        self._members.append(consumer)
        self._assign()

    def _expel(self, consumer, unaware_for):
        """It goes on working until it hears that its partitions are lost."""
        if consumer in self._members:
            self._members.remove(consumer)
            self.released(consumer, self._owned_by(consumer))
            consumer.after(unaware_for, consumer.news.append, ("lost", list(self._owners)))

    def bury(self, consumer):
        self.trace(consumer, "is gone")
        consumer.alive = False
        consumer.engine.close()
        self._consumers.remove(consumer)
        self._expel(consumer, 0)
        self._kafka.after(self.random.uniform(0, 0.3), self._start_consumer)

    # The faults.

    def _strike(self, fault):
        seconds = self.random.uniform(0.05, 1)
        victim = self.random.choice([*filter(None, self._owners.values())] or [self._kafka])
        self.trace(self._kafka, "FAULT:", fault, f"({victim.name}, {seconds:.3f} s)")
        if fault == "outage":
            self.application.down_until = self.clock.now + seconds
        elif fault == "store outage":
            self.store.down_until = self.clock.now + seconds
        elif victim is self._kafka:
            return
        elif fault == "move":
            owned = [id for id in self._owned_by(victim) if id not in self._leaving]
            leaving = self.random.sample(owned, min(self.random.randint(1, 3), len(owned)))
            self._leaving.update(leaving)
            victim.news.append(("revoked", leaving))
        elif fault == "lose":
            self._expel(victim, seconds / 4)
        elif fault == "crash":
            self.bury(victim)
        elif fault == "stop":
            victim.engine.stopping = True
        else:
            self._freeze(victim, seconds)

    def _freeze(self, consumer, seconds):
        consumer.frozen_until = max(consumer.frozen_until, self.clock.now + seconds)
        for holding in consumer.started():
            entries = holding.tenure.entries.values()
            self.application.delayed([e for e in entries if e.started and not e.inherited])
        if seconds > _SESSION_SECONDS:
            unaware_for = seconds + self.random.uniform(0, 0.3) - _SESSION_SECONDS
            self._kafka.after(_SESSION_SECONDS, self._expel, consumer, unaware_for)
