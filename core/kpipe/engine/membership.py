"""Which partitions this consumer owns, and how they come and go."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic, sleep
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from kpipe.cluster import Topic
from kpipe.config import uses_kip_848
from kpipe.decisions.starting import Start
from kpipe.engine.assignment import Assignment
from kpipe.engine.channel import Channel
from kpipe.engine.committer import Committer
from kpipe.engine.desk import Desk
from kpipe.engine.keeper import Keeper
from kpipe.offsets import Partition, Position

log = logging.getLogger("kpipe")

Notify = Callable[[Sequence[Callable[[Any], Any]], Any], Future[None]]

_LAST_SAVE_SECONDS = 5.0
# A consumer that was fenced because it is out of the group hears so well within this time.
_CLAIM_AGAIN_SECONDS = 3.0
_REJOIN_SECONDS = 0.5
_DEFAULT_MAX_POLL_INTERVAL_MS = 300_000
_GROUP = "the group's coordinator"


class Membership:
    """Only the poller changes it. The methods for other threads go through the channel."""

    keeper: Keeper
    make_consumer: Callable[[], Any]

    def __init__(self, desk: Desk, notify: Notify, until_caught_up: bool) -> None:
        self.consumer: Any = None
        self.channel = Channel(desk)
        self.committer = Committer(self)
        self.assignments: dict[Partition, Assignment] = {}
        self.until_caught_up = until_caught_up
        self.has_joined = self.has_connected = self.has_caught_up = self.stands_down = False
        self.needs_new_consumer = False
        self.last_client_error: str | None = None
        self.halted: set[Partition] = set()  # the client has given up on them: see `revive`
        self.changed = False  # the poller should look at what is paused
        self._desk, self._settings = desk, desk.plan.settings
        self._notify = notify
        self._subscribed: Collection[str] = frozenset()
        self._held_at_the_end: list[Assignment] = []
        config = desk.plan.config
        strategy = str(config.get("partition.assignment.strategy", "cooperative"))
        self._incremental = "cooperative" in strategy
        # The group gives a member this long to let go, and the commit must fit in too.
        allowed = int(config.get("max.poll.interval.ms", _DEFAULT_MAX_POLL_INTERVAL_MS)) / 1000
        self._revoke_seconds = min(self._settings.revoke_timeout, allowed / 2)

    # For any thread.

    def current(self) -> list[Assignment]:
        return list(self.assignments.copy().values())

    def last_held(self) -> list[Assignment]:
        """The current assignments or, after a stop, the last."""
        return self._held_at_the_end or self.current()

    def waits_for_others(self) -> bool:
        return self.until_caught_up and self.has_joined and not self.assignments

    def stop_as_caught_up(self) -> None:
        self.has_caught_up = True
        self._desk.stop()

    def subscribe(self, topics: Collection[str]) -> None:
        if topics and topics != self._subscribed and not self.channel.closed:
            self._subscribed = topics
            self.channel.post(partial(self._subscribe, sorted(topics)))

    def stand_down(self, down: bool) -> None:
        """Leaves the group, or joins it again."""

        def change() -> None:
            was_down, self.stands_down = self.stands_down, down
            if down and not was_down:
                self._revoked(list(self.assignments))
                self.consumer.unsubscribe()
            elif was_down and not down:
                self._subscribe(sorted(self._subscribed))

        self.channel.call(change)

    def move(self, offsets: Mapping[Partition, int]) -> list[Assignment]:
        """Cuts off the work on those that are owned. Returns their new assignments."""

        def replace_owned() -> list[Assignment]:
            moving = [a for a in self._owned(offsets) if a.start is not None and not a.leaving]
            for old in moving:
                topic_id = old.start.topic_id if old.start else None
                self._replace(old, forced=Start(Position(offsets[old.id], topic_id=topic_id)))
            return self._owned([old.id for old in moving])

        return self.channel.call(replace_owned)

    def check_topics(self, topics: Mapping[str, Topic]) -> None:
        self.check_ids({name: topic.id for name, topic in topics.items()})

    def check_ids(self, ids: Mapping[str, str | None]) -> None:
        for assignment in self.current():
            topic, start = assignment.id.topic, assignment.start
            if topic in ids and start and ids[topic] != start.topic_id and not assignment.misplaced:
                assignment.misplaced = "its topic has another id"
                self.changed = True
                self.keeper.bell.ring()

    def skip_ahead(self, assignment: Assignment, offset: int) -> None:
        """Records that are already here still run."""

        def skip() -> None:
            if assignment.state is not None:
                with self._desk.lock:
                    assignment.state.ledger.skip_to(offset)
            assignment.misplaced, assignment.in_step, self.changed = None, False, True

        self.channel.call(skip)

    def start_over(self, assignment: Assignment, start: Start) -> None:
        self.channel.call(partial(self._replace, assignment, forced=start))

    def claim_again(self, partitions: Collection[Partition]) -> None:
        """Another consumer has claimed these, or all if none is named. Our work on them is void."""
        for assignment in self.current():
            # One with no token has come since the save that was refused, or is void already.
            if assignment.token is not None and (assignment.id in partitions or not partitions):
                log.warning("%s: another consumer claimed %s.", self._desk.plan.name, assignment.id)
                assignment.token = None
                not_before = monotonic() + _CLAIM_AGAIN_SECONDS
                self.channel.post(partial(self._replace, assignment, not_before=not_before))

    # For the poller.

    def _subscribe(self, topics: list[str]) -> None:
        if self.stands_down or not topics:
            return
        self.consumer.subscribe(
            topics,
            on_assign=partial(self._in_callback, self._assigned),
            on_revoke=partial(self._in_callback, self._revoked),
            on_lost=partial(self._in_callback, self._lost),
        )

    def _in_callback(
        self, handle: Callable[[list[Partition]], None], _: object, given: list[TopicPartition]
    ) -> None:
        # A rebalance makes the client refetch every partition, so none can be trusted to go on.
        for assignment in self.assignments.values():
            assignment.in_step = False
        self.changed = True
        try:
            handle([Partition(item.topic, item.partition) for item in given])
        except BaseException as error:
            self._desk.fail_in("A rebalance", error)

    def note_joined(self) -> None:
        self.has_joined = self.has_connected = True
        self._desk.plan.problems.report(_GROUP, None)

    def _assigned(self, partitions: list[Partition]) -> None:
        self._assign_paused(partitions)
        self.note_joined()
        if partitions and self._desk.deadlines is None:
            log.info("%s: assigned %s.", self._desk.plan.name, _listed(partitions))
            announced = self._notify(self._settings.on_assigned, partitions)
            self.assignments |= {id: Assignment(id, announced) for id in partitions}
            self.keeper.bell.ring()

    def _assign_paused(self, partitions: Collection[Partition]) -> None:
        # Any real start would do here, as a seek follows.
        paused = [TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions]
        (self.consumer.incremental_assign if self._incremental else self.consumer.assign)(paused)
        if paused:
            self.consumer.pause(paused)
        self.halted.difference_update(partitions)

    def revive(self) -> None:
        """After an offset out of range, the client ignores resume and refuses seek, until the
        partition is assigned anew. The group hears nothing of that."""
        owned = self.halted & self.assignments.keys()
        self.halted.clear()
        if owned:
            if self._incremental:
                self.consumer.incremental_unassign([TopicPartition(*id) for id in owned])
            again = owned if self._incremental else self.assignments
            self._assign_paused(again)
            for assignment in self._owned(again):
                assignment.fetching = assignment.in_step = False

    def _revoked(self, partitions: list[Partition]) -> None:
        self._release(partitions, monotonic() + self._revoke_seconds)

    def _lost(self, partitions: list[Partition]) -> None:
        if leaving := self._owned(partitions):
            log.warning(
                "%s: lost %s to the group. What was not yet saved runs again.",
                *(self._desk.plan.name, _listed(partitions)),
            )
            self._forget(leaving)
            self._notify(self._settings.on_revoked, [assignment.id for assignment in leaving])

    def give_up_consumer(self, fault: str) -> None:
        """For a client that has given up for good over a passing fault."""
        self._desk.plan.problems.report(_GROUP, f"{fault}. Joining again with a new client.")
        self.needs_new_consumer = True

    def replace_consumer(self) -> None:
        self._lost(list(self.assignments))
        self.consumer.close()
        self.committer.forget_in_flight()
        sleep(_REJOIN_SECONDS)  # as the fault may last
        self.consumer, self.needs_new_consumer = self.make_consumer(), False
        self.channel.post(lambda: self._subscribe(sorted(self._subscribed)))

    def leave(self) -> bool:
        """Releases every partition, for a stop."""
        held = self._held_at_the_end = self.current()
        in_time = self._release(list(self.assignments), inf)
        if self.until_caught_up and held:  # the drain may have settled the last records
            self.has_caught_up |= all(assignment.has_caught_up() for assignment in held)
        return in_time

    def close(self) -> None:
        self.channel.closed = True
        config = self._desk.plan.config
        # A cooperative member with no partition would close without leaving, and the group's next
        # rebalance would wait out its session. A static member is meant to stay.
        if self._incremental and not (uses_kip_848(config) or config.get("group.instance.id")):
            with suppress(KafkaException):
                if not self.consumer.assignment():
                    self.consumer.unsubscribe()
        self.consumer.close()

    def _release(self, partitions: Collection[Partition], drain_until: float) -> bool:
        """Drains, then saves once. Returns whether both came to their end in time."""
        desk, scheduler, serve_until = self._desk, self._desk.scheduler, self.channel.serve_until
        leaving = self._owned(partitions)
        if not leaving:
            return True
        for assignment in leaving:
            assignment.leaving = True
        self.committer.set_blocking(True)
        states = [assignment.state for assignment in leaving if assignment.state is not None]

        def is_quiet() -> bool:
            if drain_until == inf:
                self.consumer.consume(0, 0)  # counts as a poll, and starts no rebalance
            with desk.lock:
                quiet = scheduler.drain(states, monotonic()) and not desk.answers
            desk.pacer_bell.ring()
            return quiet

        def before(own: float, stage: str) -> Callable[[], float]:
            return lambda: min(own, getattr(desk.deadlines, stage, inf))

        if not (drained := serve_until(is_quiet, before(drain_until, "drain"))):
            log.warning(
                "%s: the drain ran out of time. Unfinished records run again.", desk.plan.name
            )
        self._cut_off(leaving)
        save_until = before(monotonic() + _LAST_SAVE_SECONDS, "commit")
        saving = self.keeper.save_for_the_last_time(leaving)
        if not (saved := serve_until(saving.done, save_until) and saving.result()):
            log.warning("%s: the last save failed. Some records will run again.", desk.plan.name)
        self._forget(leaving)
        ids = [assignment.id for assignment in leaving]
        log.info("%s: released %s.", desk.plan.name, _listed(ids))
        told = self._notify(self._settings.on_revoked, ids)
        serve_until(told.done, before(monotonic() + self._revoke_seconds, "commit"))
        self.committer.set_blocking(False)
        return drained and saved

    def _owned(self, partitions: Collection[Partition]) -> list[Assignment]:
        return [self.assignments[id] for id in partitions if id in self.assignments]

    def _cut_off(self, assignments: Collection[Assignment]) -> None:
        scheduler = self._desk.scheduler
        with self._desk.lock:
            for assignment in assignments:
                if assignment.state is not None and assignment.id in scheduler.partitions:
                    scheduler.remove(assignment.state, monotonic())
        self._desk.pacer_bell.ring()

    def _forget(self, assignments: Collection[Assignment]) -> None:
        self._cut_off(assignments)
        for assignment in assignments:
            assignment.gone = True
            del self.assignments[assignment.id]

    def _replace(self, old: Assignment, **how: Any) -> None:
        if not old.gone and not old.leaving:
            self._forget([old])
            self.assignments[old.id] = Assignment(
                old.id, old.announced, fetching=old.fetching, **how
            )
            self.changed = True
            self.keeper.bell.ring()


def _listed(partitions: Collection[Partition]) -> str:
    shown = ", ".join(map(str, sorted(partitions)[:8]))
    return shown if len(partitions) <= 8 else f"{shown} and {len(partitions) - 8} more"
