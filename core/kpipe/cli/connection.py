"""A command's way to a cluster: it joins no group, and gives up where a pipeline would wait."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from time import monotonic
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kpipe.cli.root import Failure
from kpipe.cluster import Cluster
from kpipe.commits import ConsumerCommits, store_over
from kpipe.config import consumer_config, guarded, refused
from kpipe.decisions.starting import Log
from kpipe.errors import Unavailable
from kpipe.message import Message
from kpipe.offsets import OffsetStore, Partition, Range
from kpipe.topics import Topics

_SILENCE_SECONDS = 15


class Connection:
    """A context manager. `config` is a consumer's; its group is the one whose commits it sees."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {"group.id": "kpipe", **config}
        self._config.pop("group.instance.id", None)  # it is a running consumer's identity
        self._stack = ExitStack()
        self._last_error: str | None = None
        self.servers = str(config["bootstrap.servers"])

    def __enter__(self) -> Self:
        self.cluster = Cluster(self._config, self._note_error)
        self._stack.callback(self.cluster.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    @cached_property
    def _consumer(self) -> Any:
        try:
            consumer = Consumer(guarded(consumer_config(self._config), self._note_error))
        except (KafkaException, TypeError, ValueError) as error:
            raise refused(error) from None
        self._stack.callback(consumer.close)
        return consumer

    def store(self, chosen: OffsetStore | None) -> OffsetStore:
        """`chosen`, or Kafka's own, as a pipeline would use it. It is left with the connection."""
        if hasattr(type(chosen), "__enter__"):
            self._stack.enter_context(chosen)  # type: ignore[arg-type]
        return store_over(chosen, ConsumerCommits(self._consumer))

    def partitions(self, topics: Topics) -> list[Partition]:
        """Those of the topics that exist."""
        try:
            listed = self.cluster.topic_names() if topics.patterns else topics.names
            return self.cluster.partitions([name for name in listed if name in topics])
        except Unavailable as outage:
            self.cluster.serve_callbacks()
            raise Failure(
                f"Cannot reach Kafka at {self.servers}. Check bootstrap.servers and the "
                f"credentials, and that the brokers are up. The cause: {self._last_error or outage}"
            ) from None

    def logs(self, partitions: Collection[Partition]) -> dict[Partition, Log]:
        """The log of every one of them, in order, or a failure that says why not."""
        existing = set(self.partitions(Topics(tuple({p.topic for p in partitions}))))
        for partition in sorted(set(partitions) - existing):
            if count := sum(other.topic == partition.topic for other in existing):
                raise Failure(
                    f"There is no {partition}: the topic's partitions are 0 to {count - 1}."
                )
            raise Failure(f"There is no topic {partition.topic} at {self.servers}.")
        logs = self.cluster.logs(partitions)
        if leaderless := sorted(set(partitions) - logs.keys()):
            raise Failure(f"{leaderless[0]} has no leader just now. Try again in a moment.")
        return dict(sorted(logs.items()))

    def read(self, spans: Mapping[Partition, Range]) -> Iterator[Message]:
        """The records in each span, in order within a partition."""
        ends = {partition: end for partition, (start, end) in spans.items() if start < end}
        if not ends:
            return
        consumer = self._consumer
        for topic in {partition.topic for partition in ends}:
            with suppress(KafkaException):  # without the leaders, fetching starts 0.5 s late
                consumer.list_topics(topic, timeout=3)
        consumer.incremental_assign([TopicPartition(*p, spans[p][0]) for p in ends])
        heard_at = monotonic()
        while ends:
            if (message := consumer.poll(0.2)) is None:
                if monotonic() - heard_at > _SILENCE_SECONDS:
                    cause = self._last_error or "they do not answer"
                    raise Failure(f"Cannot read {min(ends)} from {self.servers}: {cause}")
                continue
            partition, error = Partition(message.topic(), message.partition()), message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise Failure(f"Cannot read {partition}: {error.str()}")
            if partition in ends:
                if error is None and message.offset() < ends[partition]:
                    yield message
                if error is not None or message.offset() + 1 >= ends[partition]:
                    del ends[partition]
                    consumer.incremental_unassign([TopicPartition(*partition)])
            heard_at = monotonic()

    def record_at(self, partition: Partition, offset: int) -> Message:
        log = self.logs([partition])[partition]
        missing = f"There is no record {partition}@{offset}"
        if not log.first <= offset < log.end:
            held = f"offsets {log.first} to {log.end - 1}" if log.first < log.end else "nothing"
            raise Failure(f"{missing}: the partition holds {held}.")
        for message in list(self.read({partition: (offset, offset + 1)})):
            return message
        raise Failure(
            f"{missing}: it was compacted away or aborted, or the offset is a transaction's marker."
        )
