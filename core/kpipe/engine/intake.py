"""Hands what the client delivers to the scheduler, and acts on the events among it."""

import logging
from collections.abc import Iterable, Sequence
from itertools import groupby
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, Message

from kpipe.client_callbacks import is_about_credentials
from kpipe.engine.assignment import Assignment
from kpipe.engine.desk import Desk
from kpipe.engine.membership import Membership
from kpipe.errors import PipelineError, printable
from kpipe.offsets import Partition

log = logging.getLogger("kpipe")

_NOT_ALLOWED = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED)
# Trying again cannot mend these. After a broken batch the client would go on with the next.
_FINAL = (
    *(KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED),
    *(KafkaError._FATAL, KafkaError.INVALID_SESSION_TIMEOUT, KafkaError.INVALID_GROUP_ID),
    *(KafkaError.INCONSISTENT_GROUP_PROTOCOL, KafkaError.FENCED_INSTANCE_ID),
)
# Under KIP-848 the client never recovers from these. Only their wording tells them apart.
_HEARTBEAT_REFUSED = "ConsumerGroupHeartbeat fatal error: "
# A broker that has restarted can answer so, even to a newcomer whose settings are right.
_PASSING_REFUSALS = KafkaError.UNKNOWN, KafkaError.GROUP_ID_NOT_FOUND
# The watcher reports a missing topic.
_MISSING = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
)


class Intake:
    def __init__(self, desk: Desk, membership: Membership) -> None:
        self._desk = desk
        self._membership = membership
        topics = desk.plan.topics
        self._only_topic = (
            topics.names[0] if len(topics.names) == 1 and not topics.patterns else None
        )

    def take(self, messages: Sequence[Any]) -> None:
        # No Python code runs for each message: map and groupby are several times as fast.
        if not any(map(Message.error, messages)):
            self._admit_records(messages)
            return
        for is_record, run in groupby(messages, lambda message: message.error() is None):
            if is_record:
                self._admit_records(run)
            else:
                for event in run:
                    self._on_event(event)

    def _admit_records(self, messages: Iterable[Any]) -> None:
        desk, now = self._desk, monotonic()
        topics = (
            [(self._only_topic, messages)] if self._only_topic else groupby(messages, Message.topic)
        )
        for topic, of_topic in topics:
            for number, run in groupby(of_topic, Message.partition):
                records = list(run)
                with desk.lock:
                    assignment = self._flowing(topic, number)
                    if assignment is not None and assignment.state is not None:
                        desk.scheduler.admit(assignment.state, records, now)

    def _flowing(self, topic: Any, number: Any) -> Assignment | None:
        """The partition's assignment, unless what the client delivers for it is to be dropped."""
        assignment = self._membership.assignments.get(Partition(topic, number))
        if assignment is not None and (self._desk.is_paused(topic) or assignment.misplaced):
            # After one dropped record, nothing counts until the client has been sent back.
            assignment.in_step, self._membership.changed = False, True
        return assignment if assignment is not None and assignment.in_step else None

    def _on_event(self, event: Any) -> None:
        error, membership = event.error(), self._membership
        if error.code() == KafkaError._PARTITION_EOF:
            with self._desk.lock:
                assignment = self._flowing(event.topic(), event.partition())
                if assignment is not None and assignment.state is not None:
                    assignment.state.ledger.skip_to(event.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            assignment = membership.assignments.get(Partition(event.topic(), event.partition()))
            membership.halted.add(Partition(event.topic(), event.partition()))
            membership.changed = True
            if assignment is not None and assignment.state is not None:
                assignment.misplaced = error.str()
                membership.keeper.bell.ring()
        elif error.code() not in _MISSING:
            self.on_client_error(error, event)

    def on_client_error(self, error: KafkaError, event: Any = None) -> None:
        desk, membership = self._desk, self._membership
        place = (
            f"{event.topic()}[{event.partition()}]: " if event is not None and event.topic() else ""
        )
        text = printable(place + error.str())
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            membership.last_client_error = text
        never_worked = (is_about_credentials(error) and not membership.has_connected) or (
            error.code() in _NOT_ALLOWED and not desk.scheduler.counts.received
        )
        if self._may_join_again(text):
            membership.give_up_consumer(text)
        elif error.fatal() or never_worked or (event is not None and error.code() in _FINAL):
            for assignment in membership.current():
                assignment.in_step = False
            if desk.error is None:
                desk.fail(PipelineError(f"The Kafka client cannot go on: {text}"))
        elif event is not None:
            log.warning("%s: %s", desk.plan.name, text)

    def _may_join_again(self, fault: str) -> bool:
        """Settings that have worked are tried until they work again, unless another member has
        taken this one's group.instance.id."""
        refusal = fault.partition(_HEARTBEAT_REFUSED)[2]
        if not refusal or refusal == KafkaError(KafkaError.FENCED_INSTANCE_ID).str():
            return False
        is_passing = any(refusal == KafkaError(code).str() for code in _PASSING_REFUSALS)
        return is_passing or self._membership.has_joined
