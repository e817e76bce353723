"""Runs a route's dead letters again, as a plan for the ordinary engine.

The plan reads the dead-letter topic under a group of its own, whose commits are the progress. Its
first step puts the original record in each letter's place.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any

from kpipe import sources
from kpipe.config import connection_config, producer_config
from kpipe.dead_letters import DeadLetter
from kpipe.errors import ConfigError
from kpipe.functions import trait
from kpipe.message import Message, PlainMessage
from kpipe.offsets import Claim, GroupCommits, Partition, Position
from kpipe.plan import Plan, Route
from kpipe.plugins import resolve
from kpipe.record import Record, undecoded
from kpipe.steps import RESTORE, own_step
from kpipe.topics import Topics


class Verdict(Enum):
    """What a replay does with a letter. The last three stay for a later one."""

    REPLAY = auto()
    FOREIGN = auto()  # another group's, or that of another route with the same dead-letter topic
    NOT_SELECTED = auto()
    UNLABELLED = auto()  # it has no x-dlq headers, so nothing says whose it is
    NO_ROUTE = auto()  # this group's, from a topic that no longer leads to this dead-letter topic


@dataclass(frozen=True)
class Selection:
    error: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    assume_topic: str | None = None  # where unlabelled letters came from

    def matches(self, letter: DeadLetter) -> bool:
        if self.error is not None:
            error = f"{letter.exception_class or ''}: {letter.exception_message or ''}"
            if self.error.casefold() not in error.casefold():
                return False
        if self.since is None and self.until is None:
            return True
        written = undecoded(letter.message).timestamp
        return (
            written is not None
            and (self.since is None or self.since <= written)
            and (self.until is None or written < self.until)
        )


def is_exactly_once(route: Route) -> bool:
    return any(trait(sink, "offset_store") for sink in route.sinks())


def replays(plan: Plan, selection: Selection) -> list[Replay]:
    """One for each route that has a dead-letter topic."""
    found = [Replay(plan, r, selection) for r in plan.routes if r.settings.dead_letter_topic]
    if not found:
        raise ConfigError(f"{plan.name} has no dead letters: it has no with_dead_letter_topic.")
    if (topic := selection.assume_topic) and all(
        plan.route_of(topic) is not r.route for r in found
    ):
        raise ConfigError(f"{plan.name} reads no topic {topic} into a dead-letter topic.")
    return found


class Replay:
    """The dead letters of one route."""

    def __init__(self, plan: Plan, route: Route, selection: Selection) -> None:
        self._plan, self.route, self._selection = plan, route, selection
        self.topic = str(route.settings.dead_letter_topic)
        self.inbox = _inbox(plan, route)
        self._sharing = [other for other in plan.routes if _inbox(plan, other) == self.inbox]
        self.group = f"{plan.group}.replay"
        if len(self._sharing) > 1:
            # Each passes over the others' letters for good, so its progress is void as soon as
            # the topics are shared out differently.
            split = repr([str(other.topics) for other in (route, *self._sharing)])
            self.group += f".{hashlib.sha256(split.encode()).hexdigest()[:8]}"
        reach = connection_config(producer_config(plan.config, route.settings.dead_letter_config))
        own = {"group.id": self.group, "auto.offset.reset": "earliest"}
        self.config = {**plan.config, **reach, **own}
        self.config.pop("group.instance.id", None)
        self._progress = _Progress()
        self._by_labels = lru_cache(1024)(self._judge_labels)

    def read(self, message: Message) -> tuple[DeadLetter, Verdict]:
        letter, assumed = DeadLetter.read(message), self._selection.assume_topic
        if letter.group is None and letter.source_topic is None and assumed:
            letter = replace(letter, group=self._plan.group, source_topic=assumed)
        if letter.source_partition is None:
            # No real record has this place, so no idempotency key is mistaken for another's.
            letter = replace(letter, source_partition=-1 - message.partition())
        return letter, self._judge(letter)

    def _judge(self, letter: DeadLetter) -> Verdict:
        verdict = self._by_labels(letter.group, letter.source_topic)
        if verdict is Verdict.FOREIGN or self._selection.matches(letter):
            return verdict
        return Verdict.NOT_SELECTED

    def _judge_labels(self, group: str | None, topic: str | None) -> Verdict:
        if group not in (None, self._plan.group):
            return Verdict.FOREIGN
        route = self._plan.route_of(topic) if topic else None
        if route is not self.route and any(route is other for other in self._sharing):
            return Verdict.FOREIGN
        if group is None or topic is None:
            return Verdict.UNLABELLED
        return Verdict.REPLAY if route is self.route else Verdict.NO_ROUTE

    def plan(self, to_source: bool) -> Plan:
        """It stops by itself, at the letters that are there when it starts."""
        base, route = self._plan, self.route
        if to_source:
            stream = sources.bytes("kpipe-replay", base.config).forward_tombstones()
            base = stream.to_kafka(lambda record: record.topic, record=True).plan
            route = base.routes[0]
        elif is_exactly_once(route):
            raise ConfigError(
                "An exactly-once sink stores each record's offset with its row, and a dead "
                "letter's offset is settled already, so it cannot be replayed through that sink. "
                "Use --to-source, which gives it a new offset."
            )

        def restore(record: Record[Any]) -> Message | None:
            message = record._message
            if isinstance(message, PlainMessage):  # an earlier attempt has restored it
                return message
            letter, verdict = self.read(message)
            if verdict is Verdict.REPLAY:
                # Republished under its old time, it could fall to retention at once.
                return (
                    replace(letter, source_timestamp_ms=None) if to_source else letter
                ).original()
            if verdict is not Verdict.FOREIGN:
                self._progress.hold(Partition(record.topic, record.partition), record.offset)
            return None

        before = [own_step(RESTORE, "replay", restore, record=True), *route.before]
        settings = replace(
            base.settings,
            range_start=None,
            range_end="latest",
            on_assigned=(),
            on_revoked=(),
            breaker=None,  # letters that all fail again would hold it open for good
            instruments=(),  # the service may be running, with the same ports and name
        )
        policy = route.policy
        if policy.distribution is not None:
            policy = replace(policy, distribution=partial(self._lane, policy.distribution))
        derived = replace(
            base,
            name=f"{self._plan.name} (replay)",
            config=self.config,
            settings=settings,
            routes=[replace(route, topics=Topics((self.topic,)), before=before, policy=policy)],
            store=self._progress,
        )
        return _ReplayPlan(**vars(derived), owner=self._plan.group)

    def _lane(self, distribution: Callable[[Record[Any]], Any], record: Record[Any]) -> Any:
        """Lanes are chosen before any step runs, and the user's function expects the original."""
        letter, verdict = self.read(record._message)
        return distribution(undecoded(letter.original())) if verdict is Verdict.REPLAY else None

    def has_passed(self, partition: Partition, offset: int) -> bool:
        """Whether the plan's run has dealt with everything before `offset`."""
        return self._progress.reached.get(partition, -1) >= offset


def _inbox(plan: Plan, route: Route) -> tuple[str | None, str]:
    config = producer_config(plan.config, route.settings.dead_letter_config)
    return route.settings.dead_letter_topic, config["bootstrap.servers"]


@dataclass(frozen=True, repr=False)
class _ReplayPlan(Plan):
    owner: str

    @property
    def group(self) -> str:
        """What a letter that fails again is labelled with. The commits go by `group.id`."""
        return self.owner


class _Progress:
    """Kafka's offset store, except that held letters are never stored as settled."""

    def __init__(self) -> None:
        self.reached: dict[Partition, int] = {}
        self._store = resolve("offset_stores", "kafka")
        self._held: dict[Partition, list[int]] = {}

    def hold(self, partition: Partition, offset: int) -> None:
        """Any thread may call it, before the letter settles."""
        self._held.setdefault(partition, []).append(offset)

    def attach(self, commits: GroupCommits) -> None:
        self._store.attach(commits)

    def load(self, group: str, partitions: Collection[Partition]) -> Mapping[Partition, Position]:
        return dict(self._store.load(group, partitions))

    def claim(self, group: str, partitions: Collection[Partition]) -> Mapping[Partition, Claim]:
        return dict(self._store.claim(group, partitions))

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        positions = {p: claim.position for p, claim in claims.items() if claim.position}
        kept = {p: _without(at, sorted(self._held.get(p, ()))) for p, at in positions.items()}
        self._store.save(group, {p: Claim(at, claims[p].token) for p, at in kept.items()})
        self.reached |= {partition: at.offset for partition, at in positions.items()}


def _without(position: Position, offsets: Sequence[int]) -> Position:
    ranges = []
    for start, end in [(0, position.offset), *position.settled]:
        for hole in offsets[bisect_left(offsets, start) : bisect_left(offsets, end)]:
            ranges.append((start, hole))
            start = hole + 1
        ranges.append((start, end))
    return Position(0, topic_id=position.topic_id).including(ranges)
