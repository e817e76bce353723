"""`Fleet`: the operator's side of the admin topic. The API and the commands both use it."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any, Self

from kpipe import Unavailable
from kpipe.arguments import positive_count
from kpipe.cluster import ELECTION_SECONDS, QUICK_START, Cluster
from kpipe.config import require, with_environment
from kpipe.errors import printable
from kpipe_admin.asks import Move, MovePlan, Outcome, Refused, Target
from kpipe_admin.channel import Channel, admin_topic, shared_secret
from kpipe_admin.messages import Ack, Command, Order, Report, RollCall, Switch
from kpipe_admin.overview import Consumer, Instance
from kpipe_admin.roster import Point, Roster

log = logging.getLogger("kpipe.admin")

_BACKLOG_MESSAGES = 1_000
_CONNECT_SECONDS = 10
_ROLL_CALL_SECONDS = 2
_STRAGGLER_SECONDS = 0.2
_QUICK_SECONDS = 5
_SLOW_SECONDS = 60  # for a drain, a save or a replay


class Fleet:
    """Safe on any thread. It connects at first use, and every method blocks.

    A command returns when each instance has acknowledged it, or has had its time to. `by` names
    who asked, for the logs.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        topic: str | None = None,
        secret: str | None = None,
    ) -> None:
        self._config = QUICK_START | with_environment(config)
        require(self._config, "bootstrap.servers")
        roster = self._roster = Roster()
        self._channel = Channel(
            self._config,
            admin_topic(topic),
            shared_secret(secret),
            (Report, Ack),
            roster.receive,
            roster.sample_if_due,
            _BACKLOG_MESSAGES,
        )
        self._lock = threading.Lock()
        self._is_started = self._has_called_roll = False

    def __enter__(self) -> Self:
        with self._lock:
            if not self._is_started:
                self._is_started = True
                self._channel.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def _connect(self) -> None:
        self.__enter__()
        if not self._channel.ready.wait(_CONNECT_SECONDS) and self._channel.has_found_topic:
            self._channel.ready.wait(ELECTION_SECONDS)
        if not self._channel.ready.is_set():
            servers, causes = self._config["bootstrap.servers"], self._channel.problems.current()
            raise Unavailable(
                f"Cannot read the admin topic {self._channel.topic} at {servers}. "
                + " ".join(causes.values())
            )
        if not self._has_called_roll:
            self._call_roll()
            # The backlog named those to wait for. This is for any whose clock hid it there.
            time.sleep(_STRAGGLER_SECONDS)
            self._has_called_roll = True

    def _call_roll(self) -> None:
        since, roster = time.monotonic(), self._roster
        self._channel.send(RollCall())
        roster.wait(
            lambda: roster.have_reported(since) and bool(roster.consumers()), _ROLL_CALL_SECONDS
        )

    def consumers(self) -> list[Consumer]:
        """As their instances last reported."""
        self._connect()
        if not (consumers := self._roster.consumers()):
            with closing(Cluster(self._config)) as cluster:
                cluster.describe([self._channel.topic])  # raises if the silence is an outage
        return consumers

    def history(self, group: str, consumer: str) -> list[Point]:
        """Time, rate and lag, for up to 15 minutes since this fleet connected."""
        return self._roster.history(group, consumer)

    def hears_another_secret(self) -> bool:
        """Whether the admin topic has messages that this fleet's secret did not sign."""
        return self._channel.unsigned > 0

    def explain_silence(self) -> str:
        """Why there may be no consumer."""
        text = f"No instance reports on {self._channel.topic}."
        if self._channel.unsigned:
            return f"{text} It has messages that are signed with another secret."
        return f"{text} A pipeline does once it runs with with_admin() on that topic."

    def switch(self, action: Switch, target: Target, *, by: str | None = None) -> Outcome:
        """Pauses or resumes, only the target's topic if it has one; stops, starts or restarts."""
        instances = _running(self._choose(target), target)
        return self._send(Order(action=action, topic=target.topic), instances, by)

    def set_workers(self, target: Target, workers: int, *, by: str | None = None) -> Outcome:
        """Sets the concurrency of each instance."""
        order = Order(action="workers", workers=positive_count("The worker count", workers))
        return self._send(order, _running(self._choose(target), target), by)

    def dead_letters(self, target: Target, error: str | None = None) -> Outcome:
        """Those that wait for a replay, and whose error contains `error`."""
        return self._send(Order(action="list letters", error=error), self._postmen(target), None)

    def replay(self, target: Target, error: str | None = None, *, by: str | None = None) -> Outcome:
        """Republishes those letters to their source topics, where every group reads them again."""
        return self._send(Order(action="replay letters", error=error), self._postmen(target), by)

    def plan_move(
        self, target: Target, to: str | datetime | int, partitions: Collection[int] = ()
    ) -> MovePlan:
        """Changes nothing. `to` is `earliest`, `latest`, a time, or one partition's offset."""
        if isinstance(to, str) and to not in ("earliest", "latest"):
            raise Refused(f"{to!r} is not earliest, latest, a time or an offset.")
        if isinstance(to, datetime) and to.utcoffset() is None:
            raise Refused(f"The time {to} has no time zone.")
        self._connect()
        self._call_roll()
        consumers = self._choose_one_group(target)
        committed = {
            held.id: held.committed
            for consumer in consumers
            for held in consumer.partitions
            if target.instance in (None, held.instance)
        }
        if not committed:
            raise Refused(
                f"No instance of {target} holds a partition. Start it, paused if it should not "
                "run yet; or leave it stopped and use kpipe rewind."
            )
        topics = [target.topic] if target.topic else {t for c in consumers for t in c.topics}
        with closing(Cluster(self._config)) as cluster:
            chosen = [
                p
                for p in cluster.partitions(topics)
                if (not partitions or p.partition in partitions)
                and (target.instance is None or p in committed)
            ]
            if missing := set(partitions) - {p.partition for p in chosen}:
                raise Refused(f"There is no partition {min(missing)} for {target}.")
            if isinstance(to, int) and len(chosen) != 1:
                raise Refused("An offset belongs to one partition. Name its topic and partition.")
            logs = cluster.logs(chosen)
            offsets = {chosen[0]: to} if isinstance(to, int) else cluster.offsets_at(logs, to)
        if len(offsets) < len(chosen):
            raise Unavailable("Not every partition's leader answered. Try again in a moment.")
        moves = [Move(**p._asdict(), offset=offsets[p], committed=committed.get(p)) for p in chosen]
        self._check_offsets(moves)
        return MovePlan(target=target, moves=moves)

    def move(self, plan: MovePlan, *, by: str | None = None) -> Outcome:
        """Each partition's owner cuts off its running work, and goes on from the new offset."""
        instances = _running(self._choose_one_group(plan.target), plan.target)
        self._check_offsets(plan.moves)
        outcome = self._send(Order(action="move", offsets=list(plan.moves)), instances, by)
        moved = {placed.id for ack in outcome.acks for placed in ack.moved}
        unmoved = [str(move.id) for move in plan.moves if move.id not in moved]
        return Outcome(ok=outcome.ok and not unmoved, acks=outcome.acks, unmoved=unmoved)

    def _check_offsets(self, moves: Sequence[Move]) -> None:
        with closing(Cluster(self._config)) as cluster:
            logs = cluster.logs([move.id for move in moves if move.partition >= 0])
        for move in moves:
            if (at := logs.get(move.id)) is None:
                raise Refused(f"{move.id} does not exist, or has no leader.")
            if not at.first <= move.offset <= at.end:
                raise Refused(
                    f"{move.id} has no offset {move.offset}. Choose {at.first} to {at.end}."
                )

    def _choose(self, target: Target) -> list[Consumer]:
        if not str(target):
            raise Refused("Name a group, a consumer, an instance or a topic.")
        known = self.consumers()
        chosen = [
            consumer
            for consumer in known
            if target.group in (None, consumer.group)
            and target.consumer in (None, consumer.name)
            and target.topic in (None, *consumer.topics)
            and _running([consumer], target)
        ]
        if not chosen:
            names = ", ".join(f"{consumer.name} in group {consumer.group}" for consumer in known)
            advice = f"There are: {names}." if known else self.explain_silence()
            raise Refused(f"No running instance matches {target}. {advice}")
        return chosen

    def _choose_one_group(self, target: Target) -> list[Consumer]:
        chosen = self._choose(target)
        if len(groups := sorted({consumer.group for consumer in chosen})) > 1:
            raise Refused(f"Several groups match {target}. Name one: {', '.join(groups)}.")
        return chosen

    def _postmen(self, target: Target) -> list[Instance]:
        """One instance of each consumer, which deals with the dead letters of them all."""
        if target.topic is not None:
            raise Refused("Dead letters are chosen by group or consumer, not by topic.")
        postmen = [
            min(able, key=lambda instance: instance.silent_seconds)
            for consumer in self._choose_one_group(target)
            if (able := [i for i in _running([consumer], target) if i.has_dead_letter_topic])
        ]
        if not postmen:
            raise Refused(f"There is no with_dead_letter_topic in {target}.")
        return postmen

    def _send(self, order: Order, instances: Sequence[Instance], by: str | None) -> Outcome:
        to = {instance.instance: instance.uptime_seconds for instance in instances}
        by = by or f"{os.environ.get('USER', 'someone')} on {socket.gethostname()}"
        command = Command(id=uuid.uuid4().hex, by=by, order=order, to=to)
        if order.action != "list letters":
            log.warning("%s", printable(f"{by} asks for {order} from {', '.join(to)}."))
        is_quick = order.action in ("pause", "resume", "workers")
        timeout = _QUICK_SECONDS if is_quick else _SLOW_SECONDS
        answers = self._roster.acks[command.id] = {}
        self._channel.send(command)
        self._roster.wait(lambda: answers.keys() >= to.keys(), timeout)
        del self._roster.acks[command.id]
        silence = f"no answer in {timeout} s. It may still obey: check its state"
        acks = [
            answers.get(id) or Ack(command=command.id, instance=id, ok=False, detail=silence)
            for id in to
        ]
        return Outcome(ok=all(ack.ok for ack in acks), acks=acks)


def _running(consumers: Sequence[Consumer], target: Target) -> list[Instance]:
    return [
        instance
        for consumer in consumers
        for instance in consumer.instances
        if not instance.ended and target.instance in (None, instance.instance)
    ]
