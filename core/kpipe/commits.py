"""A consumer group's commits, and the offset store that a plan uses with them."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from kpipe.errors import Fenced, Reject, Unavailable, describe
from kpipe.functions import trait
from kpipe.offsets import Claim, Commit, GroupCommits, OffsetStore, Partition, Position
from kpipe.plugins import resolve

log = logging.getLogger("kpipe")

_READ_TIMEOUT_SECONDS = 5


def client_partition(
    partition: Partition, offset: int, leader_epoch: int | None, metadata: str = ""
) -> TopicPartition:
    # The client raises on None, whatever its type stubs say.
    epoch = -1 if leader_epoch is None else leader_epoch
    return TopicPartition(*partition, offset, metadata, epoch)


class ConsumerCommits:
    """`GroupCommits` for the thread that owns `consumer`. Each call blocks that thread."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        asked = [TopicPartition(*partition) for partition in partitions]
        try:
            found = self._consumer.committed(asked, timeout=_READ_TIMEOUT_SECONDS)
        except KafkaException as error:
            raise Unavailable(f"cannot read the group's commits: {error.args[0].str()}") from None
        except UnicodeDecodeError:
            raise Unavailable("a commit's metadata is not UTF-8") from None
        if errors := [item.error for item in found if item.error]:
            raise Unavailable(f"cannot read the group's commits: {errors[0].str()}")
        return {
            Partition(item.topic, item.partition): Commit(
                item.offset, item.metadata or "", item.leader_epoch
            )
            for item in found
            if item.offset >= 0
        }

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        try:
            done = self._consumer.commit(offsets=client_offsets(commits), asynchronous=False)
        except KafkaException as error:
            check_commit(error.args[0], [])
        else:
            check_commit(None, done)


def client_offsets(commits: Mapping[Partition, Commit]) -> list[TopicPartition]:
    return [
        client_partition(partition, commit.offset, commit.leader_epoch, commit.metadata)
        for partition, commit in commits.items()
    ]


def check_commit(error: KafkaError | None, partitions: Collection[TopicPartition]) -> None:
    """Raises unless all went well. The client reports no error when only some partitions fail."""
    errors = [found for found in (error, *(item.error for item in partitions)) if found is not None]
    if any(found.code() == KafkaError.OFFSET_METADATA_TOO_LARGE for found in errors):
        raise Reject("the commit's metadata is too large for the broker")
    if errors:
        raise Unavailable(f"the commit failed: {errors[0].str()}")


class MirroredStore:
    """Keeps positions in `store`, starts from Kafka's where it has none, and copies its saves to
    Kafka for lag monitors."""

    def __init__(self, store: OffsetStore, kafka: OffsetStore) -> None:
        self._store, self._kafka = store, kafka
        self._kafka_tokens: dict[Partition, int] = {}
        self._uncopied: dict[Partition, Claim] = {}

    def load(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Position]:
        stored = self._store.load(group, partitions)
        return {**self._kafka.load(group, [p for p in partitions if p not in stored]), **stored}

    def claim(self, group: str, partitions: Collection[Partition]) -> dict[Partition, Claim]:
        mirrored = self._kafka.claim(group, partitions)
        self._kafka_tokens |= {partition: claim.token for partition, claim in mirrored.items()}
        claims = dict(self._store.claim(group, partitions))
        inherited = {
            partition: replace(claim, position=mirrored[partition].position)
            for partition, claim in claims.items()
            if claim.position is None and mirrored[partition].position is not None
        }
        if inherited:  # from now on the store alone counts
            self._store.save(group, inherited)
        return claims | inherited

    def save(self, group: str, claims: Mapping[Partition, Claim]) -> None:
        self._store.save(group, claims)
        self._uncopied |= {p: replace(c, token=self._kafka_tokens[p]) for p, c in claims.items()}
        self.copy_to_kafka(group)

    @property
    def is_ahead_of_kafka(self) -> bool:
        return bool(self._uncopied)

    def copy_to_kafka(self, group: str) -> None:
        """What fails is kept for the next call."""
        try:
            if self._uncopied:
                self._kafka.save(group, self._uncopied)
            self._uncopied = {}
        except Fenced as fenced:
            self._uncopied = {p: c for p, c in self._uncopied.items() if p not in fenced.partitions}
        except Unavailable as error:
            log.debug("The positions are saved, but not copied to Kafka. %s", describe(error))


def store_over(chosen: OffsetStore | None, commits: GroupCommits) -> OffsetStore:
    """The store to call. The caller enters `chosen`, if that is a context manager."""
    store = resolve("offset_stores", "kafka") if chosen is None else chosen
    if attach := trait(store, "attach"):  # it keeps its positions in Kafka already
        attach(commits)
        return store
    return MirroredStore(store, store_over(None, commits))
