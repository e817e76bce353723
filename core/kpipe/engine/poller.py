"""The one thread that owns the Consumer. It runs none of the user's code."""

import logging
from collections.abc import Callable
from time import monotonic

from confluent_kafka import KafkaException, TopicPartition

from kpipe.commits import client_partition
from kpipe.config import uses_kip_848
from kpipe.decisions.flow import PATIENCE_SECONDS, Flow
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.partition import RouteState
from kpipe.decisions.turns import Turns
from kpipe.engine.assignment import Assignment
from kpipe.engine.desk import Desk
from kpipe.engine.intake import Intake
from kpipe.engine.membership import Membership
from kpipe.engine.spare import SpareWatch
from kpipe.engine.worker import Driver
from kpipe.lifeline import Lifeline

log = logging.getLogger("kpipe")

# The client cannot be woken, so while something else is awaited it waits only this long.
_SHORT_WAIT_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 0.25
_REVIEW_SECONDS = 0.01
_TURN_REVIEW_SECONDS = 0.1
_DRY_SECONDS = 0.5
_KEYLESS_BACKLOG = 100
_KEYLESS_SECONDS = 0.5


class Poller:
    def __init__(
        self,
        desk: Desk,
        membership: Membership,
        intake: Intake,
        driver: Driver,
        route_of: Callable[[str], RouteState],
    ) -> None:
        settings = self._settings = desk.plan.settings
        self.flow = Flow(
            settings.backpressure_high, settings.backpressure_low, settings.backpressure_bytes
        )
        self.beat = monotonic()
        self.was_graceful = False
        self._desk, self._scheduler = desk, desk.scheduler
        self._membership, self._intake, self._driver = membership, intake, driver
        self._route_of = route_of
        self._applied: object = None  # the reasons to pause that the client knows of
        self._expecting = False  # a partition waits for something other than records
        self._next_review_at = self._rests_until = 0.0
        self._pauses_to_rest = False
        self._turns = Turns()
        self._next_turn_review_at = self._fed_at = 0.0
        self._most_records = 1  # until one has shown how large they are
        self._warned_of_keyless = settings.mode != "key_ordered" or settings.concurrency == 1

    def run(self) -> None:
        membership = self._membership
        try:
            self._watch_consumer()
            while self._desk.deadlines is None:
                self._turn()
        except BaseException as error:
            # The client may have dropped records. The ledgers know only what it delivered.
            self._desk.fail_in("The Kafka client", error)
        try:
            self.was_graceful = membership.leave()
        finally:
            membership.close()

    def _watch_consumer(self) -> None:
        consumer, config = self._membership.consumer, self._desk.plan.config
        self._lifeline = Lifeline(consumer, config)
        self._spare = SpareWatch(consumer) if uses_kip_848(config) else None

    def _turn(self) -> None:
        desk, membership = self._desk, self._membership
        if membership.needs_new_consumer:
            membership.replace_consumer()
            self._watch_consumer()
        served = membership.channel.serve()
        now = self.beat = monotonic()
        counts, dispatcher = self._scheduler.counts, self._scheduler.dispatcher
        with desk.lock:
            allowance = self.flow.allowance(
                dispatcher.partitions.values(),
                counts.unsettled,
                counts.unsettled_bytes,
                dispatcher.has_jobs(),
                now,
            )
        if now >= self._next_review_at:
            self._next_review_at = now + _REVIEW_SECONDS
            self._review()
        if now >= self._next_turn_review_at:
            self._next_turn_review_at = now + _TURN_REVIEW_SECONDS
            self._review_fetching(now)
        reasons = self.paused_by(), desk.paused, frozenset(self.flow.paused), self._turns.resting
        if membership.changed or self._expecting or reasons != self._applied:
            membership.changed, self._applied = False, reasons
            self._steer()
        if not allowance or (now < self._rests_until and not self._pauses_to_rest):
            self._fed_at = now
            desk.poller_bell.wait(_SHORT_WAIT_SECONDS)
            return
        # consume() would wait for its whole count, and poll() is slow for many.
        messages = membership.consumer.consume(min(allowance, self._most_records), 0)
        if not messages and not membership.changed:
            hurried = served or self._expecting or self.flow.heavy or membership.until_caught_up
            longest = _SHORT_WAIT_SECONDS if hurried else _LONGEST_WAIT_SECONDS
            message = membership.consumer.poll(min(self._settings.poll_timeout, longest))
            messages = [] if message is None else [message]
        if messages:
            if messages[0].error() is None:
                self._most_records = self._settings.max_poll_records
            received, self._fed_at = counts.received, now
            self._intake.take(messages)
            if desk.batch_delay and counts.received > received:
                self._rests_until = monotonic() + desk.batch_delay
                # Only polling serves rebalances, so a long rest has to pause instead of stalling.
                self._pauses_to_rest = desk.batch_delay > PATIENCE_SECONDS
            if dispatcher.rotation:
                self._driver.kick()

    def paused_by(self, assignment: Assignment | None = None) -> tuple[str, ...]:
        """Why no record is taken, at all or for one partition. The reasons are independent."""
        now = self._desk.clock()
        reasons = {
            "user": self._desk.is_paused(None if assignment is None else assignment.id.topic),
            "circuit breaker": self._scheduler.dispatcher.holds_intake(now),
            "batch delay": self._pauses_to_rest and now < self._rests_until,
        }
        if assignment is not None:
            reasons["backpressure"] = assignment.id in self.flow.paused
            reasons["taking turns"] = assignment.id in self._turns.resting
            reasons["finding its position"] = assignment.state is None or bool(assignment.misplaced)
            reasons["end of range"] = assignment.stop_at is not None and assignment.is_fetched()
        return tuple(reason for reason, holds in reasons.items() if holds)

    def _steer(self) -> None:
        """Starts the partitions that are claimed, and pauses or resumes each as it should be."""
        consumer = self._membership.consumer
        self._expecting = False
        self._membership.revive()
        for assignment in self._membership.assignments.values():
            if assignment.state is None:
                self._start(assignment)
            reasons = self.paused_by(assignment)
            if reasons or assignment.state is None:
                self._expecting |= assignment.state is None
                if assignment.fetching:
                    consumer.pause([TopicPartition(*assignment.id)])
                    log.info(
                        "%s: %s paused (%s).",
                        self._desk.plan.name,
                        assignment.id,
                        ", ".join(reasons),
                    )
                assignment.fetching = assignment.in_step = False
            elif not assignment.in_step:
                ledger = assignment.state.ledger
                place = client_partition(assignment.id, ledger.next_offset, ledger.leader_epoch)
                consumer.resume([place])
                assignment.fetching = True
                try:
                    consumer.seek(place)  # it also wakes the fetcher, which resume does not
                    assignment.in_step = True
                except KafkaException:  # the client has not started the partition yet
                    self._expecting = True

    def _start(self, assignment: Assignment) -> None:
        if assignment.start is not None and assignment.announced.done():
            ledger = Ledger(assignment.start, assignment.stop_at)
            with self._desk.lock:
                route = self._route_of(assignment.id.topic)
                assignment.state = self._scheduler.assign(assignment.id, route, ledger)

    def _review(self) -> None:
        desk, membership, scheduler = self._desk, self._membership, self._scheduler
        assignments = membership.assignments.values()
        fetched = [a for a in assignments if a.is_fetched()] if membership.until_caught_up else []
        membership.changed |= any(a.stop_at is not None and a.fetching for a in fetched)
        with desk.lock:
            if scheduler.dispatcher.has_jobs():
                return
            # Records in a batch that cannot fill up would keep intake waiting for its age.
            at_end = [a.id for a in fetched] if len(fetched) == len(assignments) else []
            if not any(partition.running for partition in scheduler.partitions.values()):
                scheduler.flush_for([*self.flow.heavy, *at_end])
            caught_up = bool(at_end) and all(a.has_caught_up() for a in fetched)
        if caught_up:
            membership.stop_as_caught_up()
        if not self._warned_of_keyless:
            self._warn_of_keyless()

    def _review_fetching(self, now: float) -> None:
        behind = {
            id: offset
            for id, assignment in self._membership.assignments.items()
            if assignment.state is not None
            and (offset := assignment.state.ledger.next_offset) < assignment.end
            and (assignment.fetching or id in self._turns.resting)
        }
        is_dry = now - self._fed_at > _DRY_SECONDS
        self._turns.review(behind, self._scheduler.counts.received_bytes, is_dry, now)
        awaits_kafka = behind or self._expecting or not self._membership.assignments
        self._lifeline.note(is_stalled=is_dry and bool(awaits_kafka))
        if self._spare and not self._membership.assignments and self._spare.is_spare(now):
            self._membership.note_joined()

    def _warn_of_keyless(self) -> None:
        with self._desk.lock:
            began_by = self._desk.clock() - _KEYLESS_SECONDS  # quick records queue for moments too
            queuing = [
                partition.id
                for partition in self._scheduler.partitions.values()
                if (keyless := partition.lanes.held.get(None))
                and len(keyless) >= _KEYLESS_BACKLOG
                and keyless[0].since < began_by
            ]
        if queuing:
            self._warned_of_keyless = True
            log.warning(
                "%s: the records of %s have no key, so they run one at a time and are queuing. "
                'If their order does not matter, use with_processing_mode("parallel").',
                *(self._desk.plan.name, queuing[0]),
            )
