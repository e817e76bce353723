"""A command's way to a cluster: it joins no group, and gives up where a pipeline would wait."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from time import monotonic, sleep
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from kpipe.cli.root import Failure
from kpipe.client_callbacks import guarded
from kpipe.cluster import ELECTION_SECONDS, QUICK_START, Cluster
from kpipe.commits import ConsumerCommits, store_over
from kpipe.config import consumer_config, refused
from kpipe.decisions.starting import Log
from kpipe.errors import Unavailable
from kpipe.message import Message
from kpipe.offsets import Commit, OffsetStore, Partition, Range
from kpipe.topics import Topics

_ASK_AGAIN_SECONDS = 0.2
_BATCH = 500
_BATCH_BYTES = 1 << 20
_DEFAULTS = {
    **QUICK_START,
    "group.id": "kpipe",
    "fetch.wait.max.ms": 10,  # what is read is there already, and other requests queue behind it
}


class NoSuchTopic(Failure):
    pass


def _patiently[T](ask: Callable[[], T], may_pass: Callable[[], bool] = lambda: True) -> T:
    """Asks again for as long as an election takes."""
    deadline = monotonic() + ELECTION_SECONDS
    while True:
        try:
            return ask()
        except Unavailable:
            if monotonic() > deadline or not may_pass():
                raise
        sleep(_ASK_AGAIN_SECONDS)


def _from_every_leader[T](
    partitions: Collection[Partition], ask: Callable[[], dict[Partition, T]]
) -> dict[Partition, T]:
    def ask_all() -> dict[Partition, T]:
        if leaderless := set(partitions) - (answers := ask()).keys():
            raise Unavailable(f"{min(leaderless)} has no leader")
        return answers

    try:
        return _patiently(ask_all)
    except Unavailable as outage:
        raise Failure(f"Not every broker answered: {outage}. Check that they are up.") from None


class _PatientCommits(ConsumerCommits):
    def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        return _patiently(partial(super().committed, partitions))


class Connection:
    """A context manager. `config` is a consumer's; its group is the one whose commits it sees."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {**_DEFAULTS, **config}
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
        return store_over(chosen, _PatientCommits(self._consumer))

    def partitions(self, topics: Topics) -> list[Partition]:
        """Those of the topics that exist."""

        def ask() -> list[Partition]:
            listed = self.cluster.topic_names() if topics.patterns else topics.names
            return self.cluster.partitions([name for name in listed if name in topics])

        try:
            return _patiently(ask, may_pass=lambda: self.cluster.has_answered)
        except Unavailable as outage:
            self.cluster.serve_callbacks()
            raise Failure(
                f"Cannot reach Kafka at {self.servers}. Check bootstrap.servers and the "
                f"credentials, and that the brokers are up. The cause: {self._last_error or outage}"
            ) from None

    def require(self, partitions: Collection[Partition]) -> None:
        """Explains a wrong address, topic or partition."""
        existing = set(self.partitions(Topics(tuple({p.topic for p in partitions}))))
        for partition in sorted(set(partitions) - existing):
            if count := sum(other.topic == partition.topic for other in existing):
                raise Failure(
                    f"There is no {partition}: the topic's partitions are 0 to {count - 1}."
                )
            raise NoSuchTopic(f"There is no topic {partition.topic} at {self.servers}.")

    def logs(self, partitions: Collection[Partition]) -> dict[Partition, Log]:
        """The log of every one of them, in order, or a failure that says why not."""

        def ask() -> dict[Partition, Log]:
            self.require(partitions)  # each time, as a topic that is deleted has no leaders
            return self.cluster.logs(partitions)

        return dict(sorted(_from_every_leader(partitions, ask).items()))

    def offsets_at(
        self, logs: Mapping[Partition, Log], moment: str | datetime
    ) -> dict[Partition, int]:
        return _from_every_leader(logs, partial(self.cluster.offsets_at, logs, moment))

    def read(self, spans: Mapping[Partition, Range]) -> Iterator[Message]:
        """The records in each span, in order within a partition."""
        return chain.from_iterable(self.batches(spans))

    def batches(self, spans: Mapping[Partition, Range]) -> Iterator[list[Message]]:
        """The same, a few at a time. It waits only between batches."""
        wanted = [p for p, (start, end) in spans.items() if start < end]
        ends: dict[tuple[str, int], int] = {p: spans[p][1] for p in wanted}
        if not ends:
            return
        consumer = self._consumer
        for topic in {partition.topic for partition in wanted}:
            with suppress(KafkaException):  # without the leaders, fetching starts 0.5 s late
                consumer.list_topics(topic, timeout=3)
        consumer.incremental_assign([TopicPartition(*p, spans[p][0]) for p in wanted])
        count = 1
        while ends:
            batch, finished = [], []
            for message in (fetched := self._fetch(count, ends)):
                place, error = (message.topic(), message.partition()), message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise Failure(f"Cannot read {Partition(*place)}: {error.str()}")
                if (end := ends.get(place)) is None:
                    continue
                if error is None and (offset := message.offset()) < end:
                    batch.append(message)
                if error is not None or offset + 1 >= end:
                    del ends[place]
                    finished.append(Partition(*place))
            if finished:
                consumer.incremental_unassign([TopicPartition(*p) for p in finished])
            count = min(_BATCH_BYTES * len(fetched) // (sum(map(len, fetched)) + 1) + 1, _BATCH)
            yield batch

    def _fetch(self, count: int, awaited: Collection[tuple[str, int]]) -> list[Any]:
        deadline = monotonic() + ELECTION_SECONDS
        while not (messages := self._consumer.consume(count, 0)):
            if (message := self._consumer.poll(0.2)) is not None:
                return [message]
            if monotonic() > deadline:
                cause = self._last_error or "they do not answer"
                raise Failure(
                    f"Cannot read {Partition(*min(awaited))} from {self.servers}: {cause}"
                )
        return messages  # type: ignore[no-any-return]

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
