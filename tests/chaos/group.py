"""A consumer group of real processes, and the faults that strike one of them."""

import json
import signal
import threading
from collections import Counter
from random import Random

from tests.chaos import journal, numbers
from tests.chaos.checker import check
from tests.chaos.member import Member, wait_on

MEMBERS = 3
SESSION_SECONDS = 3
FREEZE_SECONDS = SESSION_SECONDS + 1.5

_PROGRAM = "tests.chaos.consumer"


def group_config(kafka, group, protocol):
    config = {"group.id": group, "group.protocol": protocol}
    config |= {"reconnect.backoff.max.ms": 500}
    if protocol == "classic":  # KIP-848 leaves these to the broker
        config |= {"session.timeout.ms": SESSION_SECONDS * 1000, "heartbeat.interval.ms": 200}
    return kafka.config(**config)


class Group:
    """With a `database` it writes to a table exactly once, and otherwise to a journal."""

    def __init__(self, protocol, database, kafka, topic, folder, seed):
        self.name = f"{'exactly' if database else 'at-least'}-once-{protocol}"
        self.exactly_once = database is not None
        self.faults = Counter()
        self._database, self._kafka, self._topic = database, kafka, topic
        self._folder = folder / self.name
        self._folder.mkdir()
        self._journal = self._folder / "journal"
        self._dead_letter_topic = kafka.topic()
        self._random = Random(f"{seed} {self.name}")
        self._members, self._leavers, self._started = [], [], []
        self._table = f"numbers_{protocol}"
        self._settings = {
            "topic": topic,
            "config": group_config(kafka, self.name, protocol),
            "dead_letter_topic": self._dead_letter_topic,
            "journal": str(self._journal),
            "dsn": database and database.dsn,
            "table": self._table,
            "seed": seed,
        }
        if database:
            database.run(
                f"CREATE TABLE {self._table} (place bigserial, "
                f"number integer CHECK (number % {numbers.REJECTED_BY_SINK_EVERY} <> 0))"
            )

    def close(self):
        for member in self._started:
            member.end()

    def fill(self):
        while len(self._members) < MEMBERS:
            self._started.append(Member(_PROGRAM, len(self._started), self._folder, self._settings))
            self._members.append(self._started[-1])

    def busy_member(self):
        """Waits for one that has records in flight."""
        return self._random.choice(self._await(lambda: [m for m in self._members if m.is_busy()]))

    def _await(self, condition):
        return wait_on(self._members, condition, self.name)

    def kill(self):
        victim = self.busy_member()
        victim.end()
        self._members.remove(victim)
        self.fill()

    def freeze(self):
        victim = self.busy_member()
        victim.process.send_signal(signal.SIGSTOP)
        victim.thaw = threading.Timer(FREEZE_SECONDS, self._thaw, [victim])
        victim.thaw.start()

    def _thaw(self, member):
        journal.append(self._journal, [(journal.THAWED, member.number, 0, 0)])
        member.process.send_signal(signal.SIGCONT)

    def leave(self):
        self._dismiss(self.busy_member())

    def _dismiss(self, member):
        member.process.terminate()
        self._members.remove(member)
        self._leavers.append(member)

    def join(self):
        self.busy_member()
        self.fill()

    def _positions(self):
        if not self.exactly_once:
            return self._kafka.committed(self.name, self._topic)
        query = "SELECT partition, next_offset FROM kpipe_offsets WHERE group_id = %s"
        return dict(self._database.run(query, [self.name]))

    def finish(self):
        """Waits until everything is committed, and stops each member gracefully."""
        for member in self._members:
            if member.thaw is not None:
                member.thaw.join()
        ends = self._kafka.end_offsets(self._topic)
        while (seen := self._positions()) != ends:
            self._await(lambda: self._positions() != seen)
        for member in self._members.copy():
            self._dismiss(member)
        for member in self._leavers:
            member.await_graceful_end()

    def findings(self, total):
        letters = self._kafka.read(self._dead_letter_topic)
        dead = [json.loads(letter.value())["number"] for letter in letters]
        if not self.exactly_once:
            return check(journal.read(self._journal), dead, total)
        # No key may ever go back, so the table is judged as the work of one unbroken owner.
        rows = self._database.column(f"SELECT number FROM {self._table} ORDER BY place")
        entries = [(journal.ASSIGNED, 0, 0, partition) for partition in range(numbers.PARTITIONS)]
        return check(entries + [(journal.WROTE, 0, 0, number) for number in rows], dead, total)
