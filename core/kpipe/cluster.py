"""Asks the brokers about topics and their logs, on a connection that joins no group."""

import sys
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
lazy import ctypes

from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, OffsetSpec  # type: ignore[attr-defined]

from kpipe.admin_client import NO_TIMEOUT, AdminClient
from kpipe.client_callbacks import guarded
from kpipe.config import connection_config, refused
from kpipe.decisions.starting import Log
from kpipe.errors import ConfigError, Unavailable
from kpipe.lifeline import Lifeline
from kpipe.offsets import Partition

QUICK_START = {"reconnect.backoff.ms": 10}
"""For a command's clients: the backoff also paces a new client's first connections."""

IMPATIENT = {"socket.timeout.ms": 10_000}
"""The client would wait a minute for a broker that has gone silent. A slow login must still fit."""

ELECTION_SECONDS = 15
"""How long a command waits for a new leader. By default, Kafka takes 9 s to replace a dead one."""

_Spec: Any = OffsetSpec  # it has no annotations
_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._NOENT)


class Topic(NamedTuple):
    id: str | None
    partitions: int


class Cluster:
    """Each call blocks for a few seconds at most, and raises `Unavailable` if it gets no answer."""

    def __init__(
        self,
        config: Mapping[str, Any],
        on_error: Callable[[KafkaError], None] = lambda error: None,
        timeout: float = 3.0,
    ) -> None:
        own = IMPATIENT | connection_config(config) | {"allow.auto.create.topics": False}
        self._settings = guarded(own, on_error)
        self._timeout = timeout
        self._reads_uncommitted = config.get("isolation.level") == "read_uncommitted"
        self._connect()

    def _connect(self) -> None:
        try:
            self._admin: Any = AdminClient(self._settings)
        except (KafkaException, TypeError, ValueError) as error:
            raise refused(error) from None
        self.has_answered = False
        self._lifeline = Lifeline(self._admin, self._settings)

    def close(self) -> None:
        """No call may be under way."""
        self._admin.close()

    def serve_callbacks(self) -> None:
        self._admin.poll(0)

    def topic_names(self) -> list[str]:
        return list(self._list_topics(None))

    def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Leaves out topics that do not exist. One that may not be read is a `ConfigError`."""
        if not names:
            return {}
        try:
            return self._describe(names)
        except Unavailable:
            # The client asks the broker that its last metadata named as the controller. If that
            # one has gone, it waits for it until it is made to look again.
            self._list_topics(min(names))
            return self._describe(names)

    def _describe(self, names: Collection[str]) -> dict[str, Topic]:
        asked = TopicCollection(list(set(names)))
        found = {}
        for name, future in self._admin.describe_topics(
            asked, request_timeout=self._timeout
        ).items():
            try:
                about = self._result(future)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise ConfigError(f"These credentials may not read topic {name}.") from None
                if error.args[0].code() not in _MISSING:
                    raise _unavailable(error) from None
            else:
                topic_id = _take_topic_id(about)
                found[name] = Topic(
                    None if topic_id == _NO_TOPIC_ID else topic_id, len(about.partitions)
                )
        return found

    def partitions(self, names: Collection[str]) -> list[Partition]:
        topics = sorted(self.describe(names).items())
        return [Partition(name, n) for name, topic in topics for n in range(topic.partitions)]

    def logs(self, partitions: Collection[Partition]) -> dict[Partition, Log]:
        """Leaves out partitions that do not exist or have no leader."""
        topics = self.describe({partition.topic for partition in partitions})
        known = [
            p for p in partitions if p.topic in topics and p.partition < topics[p.topic].partitions
        ]
        firsts, ends = self._offsets(known, _Spec.earliest()), self.ends(known)
        highs = self._offsets(known, _Spec.latest(), uncommitted=True)
        return {
            p: Log(firsts[p], max(ends[p], firsts[p]), highs[p], topics[p.topic].id)
            for p in firsts.keys() & ends.keys() & highs.keys()
        }

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, _Spec.latest())

    def offsets_at(
        self, logs: Mapping[Partition, Log], moment: str | datetime
    ) -> dict[Partition, int]:
        """The first offset at or after `earliest`, `latest` or a time. Leaves out partitions that
        have no leader."""
        if not isinstance(moment, datetime):
            return {p: log.first if moment == "earliest" else log.end for p, log in logs.items()}
        millis = max(round(moment.timestamp() * 1000), 0)  # negative times have other meanings
        found = self._offsets(logs, _Spec.for_timestamp(millis))
        return {p: offset if offset >= 0 else logs[p].end for p, offset in found.items()}

    def members(self, group: str) -> list[str]:
        """The client ids of the group's members."""
        try:
            about = self._ask_coordinator(self._admin.describe_consumer_groups, group)
            return [member.client_id for member in about.members]
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            raise _unavailable(error) from None

    def committed(self, group: str) -> dict[Partition, int]:
        """The group's next offset in each partition where it has committed."""
        request, asked = (
            self._admin.list_consumer_group_offsets,
            ConsumerGroupTopicPartitions(group),
        )
        try:
            found = self._ask_coordinator(request, asked).topic_partitions
        except KafkaException as error:
            raise _unavailable(error) from None
        return {Partition(c.topic, c.partition): c.offset for c in found if c.offset >= 0}

    def topic_setting(self, topic: str, name: str) -> str | None:
        """`None` if the brokers do not tell."""
        asked = ConfigResource("topic", topic)
        answers = self._admin.describe_configs([asked], request_timeout=self._timeout)
        with suppress(KafkaException, KeyError):
            return str(self._result(answers[asked])[name].value)
        return None

    def _offsets(
        self, partitions: Collection[Partition], spec: Any, uncommitted: bool = False
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        uncommitted = uncommitted or self._reads_uncommitted
        futures = self._admin.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED
            if uncommitted
            else IsolationLevel.READ_COMMITTED,
            request_timeout=self._timeout,
        )
        offsets = {}
        for asked, future in futures.items():
            with suppress(KafkaException):
                # For a leader that has just died, this can come in place of an error.
                if (offset := self._result(future).offset) != OFFSET_INVALID:
                    offsets[Partition(asked.topic, asked.partition)] = offset
        for topic in {partition.topic for partition in partitions if partition not in offsets}:
            self._list_topics(topic)  # or the client keeps asking the old leader
        return offsets

    def _list_topics(self, only: str | None) -> Collection[str]:
        try:
            topics: Collection[str] = self._admin.list_topics(only, timeout=self._timeout).topics
        except KafkaException as error:
            self._lifeline.note(is_stalled=True)
            raise _unavailable(error) from None
        self._lifeline.note(is_stalled=False)
        self.has_answered = True
        return topics

    def _ask_coordinator(self, request: Callable[..., Any], group: object) -> Any:
        """No other call may be under way, as this may replace the client. Nothing else withdraws a
        question, or finds a coordinator that has moved."""
        if not self.has_answered:
            self.topic_names()  # a withdrawn question leaks, so none is asked in a long outage
        [future] = request([group], request_timeout=NO_TIMEOUT).values()
        try:
            return self._result(future)
        except (Unavailable, KafkaException) as error:
            if isinstance(error, Unavailable) or error.args[0].code() == KafkaError.NOT_COORDINATOR:
                stuck = self._admin
                self._connect()
                stuck.close()
            raise

    def _result(self, future: Future[Any]) -> Any:
        try:
            result = future.result(2 * self._timeout)
        except TimeoutError:
            raise Unavailable("the brokers do not answer") from None
        self.has_answered = True
        return result


def _take_topic_id(description: Any) -> str:
    """confluent-kafka 2.17 never releases a description's id. A pipeline asks twice a second, which
    would leak tens of MB a day for each topic."""
    topic_id, description.topic_id = description.topic_id, None
    unshared = object()
    if sys.getrefcount(topic_id) == sys.getrefcount(unshared) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)


def _unavailable(error: KafkaException) -> Unavailable:
    return Unavailable(f"the brokers do not answer: {error.args[0].str()}")
