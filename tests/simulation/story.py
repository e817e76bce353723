"""What a seed chooses before the run: the pipeline, the log and the faults."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from kpipe import Partition

TOPIC = "events"
FAULTS_END = 2.0
TIMEOUT = 0.5  # longer than any attempt in which no call hangs

_FAULTS = ("move", "move", "lose", "crash", "stop", "freeze", "outage", "store outage")


class Logged(NamedTuple):
    offset: int
    key: bytes | None
    lane: object
    written_at: float
    tombstone: bool
    outputs: int  # 0 is filtered
    poison: str | None  # "reject" or "error": the last sink never takes it


@dataclass(init=False)
class Story:
    mode: str
    sinks: tuple[str, ...]
    best_effort: bool
    flat_map: bool
    batch: tuple[int, float]
    tombstones: str
    retry: tuple[int, float, str]
    timeout: bool
    cancellable: bool
    dead_letters: bool
    handler: bool
    skip_failed: bool
    observers: bool
    breaker: tuple[float, int, float] | None
    rate_limit: tuple[int, int] | None
    max_keys: int | None
    distribution: bool
    concurrency: int
    high: int
    max_bytes: int
    max_poll_records: int
    commit_interval: float
    drain_timeout: float
    metadata_limit: int | None
    latency: float
    instant_share: float
    failure_rate: float
    hang_rate: float
    faults: list[tuple[float, str]]

    def __init__(self, seed):
        self.random = Random(seed)
        self._choose_terminal()
        self._choose_policy()
        self._choose_limits()
        self._choose_faults()
        if self._chance(0.25):
            self._make_plain()
        keys = [b"k%d" % number for number in range(self._pick(1, 2, 4, 12))]
        keys += [None] * self._chance(0.2)
        partitions = self._pick(1, 2, 2, 3)
        length = self._pick(6, 16, 30, 48) // partitions
        self.logs = {Partition(TOPIC, n): self._log(length, keys) for n in range(partitions)}
        # A transaction's marker may follow the last record.
        self.ends = {id: log[-1].offset + self._pick(1, 2) for id, log in self.logs.items()}

    @property
    def hands_over(self):
        return any(kind != "function" for kind in self.sinks)

    def _pick(self, *options):
        return self.random.choice(options)

    def _chance(self, share):
        return self.random.random() < share

    def _choose_terminal(self):
        self.mode = self._pick("key_ordered", "key_ordered", "sequential", "parallel")
        kinds = ("function", "function", "deferred", "manual", "batch", "batch")
        self.sinks = tuple(self._pick(*kinds) for _ in range(self._pick(1, 1, 1, 2, 3)))
        self.best_effort = len(self.sinks) > 1 and self._chance(0.25)
        self.flat_map = self._chance(0.25)
        self.batch = self._pick(1, 3, 8, 50), self._pick(0, 0.05, 0.3)

    def _choose_policy(self):
        pick, chance = self._pick, self._chance
        self.retry = pick(0, 0, 1, 3), pick(0, 0.02, 0.3), pick("fixed", "linear", "exponential")
        self.timeout, self.cancellable = chance(0.3), chance(0.5)
        self.dead_letters, self.handler, self.skip_failed = chance(0.5), chance(0.3), chance(0.25)
        self.may_let_go = self.dead_letters or self.handler or self.skip_failed
        self.observers = chance(0.25)
        self.tombstones = pick("forward", "skip", "function", *["reject"] * self.may_let_go)
        self.breaker = (pick(0.3, 0.5, 1), pick(1, 3, 6), pick(0.05, 0.4)) if chance(0.3) else None

    def _choose_limits(self):
        pick, chance = self._pick, self._chance
        self.rate_limit = (pick(40, 400, 10**6), pick(1, 5)) if chance(0.15) else None
        self.max_keys = pick(1, 2, 4) if self.mode == "key_ordered" and chance(0.25) else None
        self.distribution = self.mode == "key_ordered" and chance(0.2)
        self.concurrency = pick(1, 2, 4, 32)
        self.high, self.max_bytes = pick(2, 5, 12, 1000), pick(60, 1 << 20, 1 << 20)
        self.max_poll_records = pick(1, 4, 100, 100)
        self.commit_interval, self.drain_timeout = pick(0.1, 0.3), pick(0, 0.2, 2, 2)
        self.metadata_limit = pick(None, 4096, 19)  # 19 characters hold one range

    def _choose_faults(self):
        pick = self._pick
        self.latency, self.instant_share = pick(0.001, 0.03, 0.03), pick(0, 0, 0.8, 1)
        self.failure_rate, self.hang_rate = pick(0, 0.03, 0.1, 0.3), pick(0, 0, 0.02, 0.08)
        times = sorted(self.random.uniform(0, FAULTS_END) for _ in range(pick(0, 1, 2, 4, 7)))
        self.faults = [(round(time, 3), pick(*_FAULTS)) for time in times]

    def _make_plain(self):
        """With one sink and few gates, quick records run in streaks."""
        self.sinks, self.best_effort, self.flat_map = self.sinks[:1], False, False
        self.timeout = self.observers = False
        self.max_keys = None
        self.high, self.max_bytes, self.max_poll_records = self._pick(12, 1000), 1 << 20, 100

    def _log(self, length, keys):
        pick, chance = self._pick, self._chance
        gaps, tombstones, pauses = pick(0, 0.3), pick(0, 0.15), pick(0, 0.1, 0.4)
        poison_rate = pick(0, 0.1) if self.may_let_go else 0
        # With nothing else to try, a record that always errs rightly keeps a breaker open.
        poisons = ("reject",) if self.breaker else ("reject", "error")
        log, offset, time = [], pick(0, 0, 1000), 0.0
        for _ in range(length):
            if chance(pauses):
                time = min(time + self.random.uniform(0, 0.5), FAULTS_END)
            key, tombstone = pick(*keys), chance(tombstones)
            lane = {"key_ordered": key, "sequential": None, "parallel": offset}[self.mode]
            if tombstone:
                outputs = int(self.tombstones == "forward")
            else:
                outputs = pick(0, 1, 2, 3) if self.flat_map else int(chance(0.9))
            poison = pick(*poisons) if chance(poison_rate) else None
            log.append(Logged(offset, key, lane, time, tombstone, outputs, poison))
            offset += pick(2, 3, 200) if chance(gaps) else 1
        return log
