"""The embedded broker, with what a test needs to fill it and look into it."""

from collections.abc import Iterable
from contextlib import closing, suppress
from time import monotonic, sleep
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from kpipe.arguments import Duration, seconds, topic_name
from kpipe.cluster import QUICK_START
from kpipe.embedded import EmbeddedBroker
from kpipe.layers import Layers
from kpipe.message import read_headers
from kpipe.record import TOMBSTONE, Record, record_of
from kpipe.testing.inputs import as_message, as_records

_TIMEOUT_SECONDS = 10
_QUICK = QUICK_START | {"log_level": 0}


class Broker(EmbeddedBroker):
    """In its methods, `format` is a plugin's name or a format."""

    def __init__(self) -> None:
        super().__init__()
        self._client = {"bootstrap.servers": self.bootstrap_servers, **_QUICK}

    def config(self, group: str = "test") -> dict[str, Any]:
        return super().config(group)

    def produce(self, topic: str, records: Iterable[object], *, format: object = "json") -> None:
        """Writes values or `Record`s in order, and returns once the broker has them all.

        Bytes go as they are. A record with a key goes where Java's partitioner would put it, and
        one without to its `partition`. A topic that does not exist is made, with one partition.
        """
        values, keys = Layers.of(format), Layers.of("bytes")
        messages = [as_message(record, topic, 0, values, keys) for record in as_records(records)]
        topic_name(topic)
        with suppress(ValueError):  # it exists
            self.create_topic(topic)
        settings = {"partitioner": "murmur2_random", "max.in.flight": 1, "linger.ms": 0}
        errors = []
        with Producer(self._client | settings) as producer:
            for message in messages:
                producer.produce(
                    topic,
                    message.value(),
                    message.key(),
                    partition=message.partition() if message.key() is None else -1,
                    timestamp=message.timestamp()[1],
                    headers=list(read_headers(message)),
                    on_delivery=lambda error, _: errors.append(error),
                )
            if unsent := producer.flush(_TIMEOUT_SECONDS):
                producer.purge()
                raise TimeoutError(f"{unsent} records did not reach {topic}. Is the broker down?")
        if refusal := next(filter(None, errors), None):
            raise KafkaException(refusal)

    def read(
        self,
        topic: str,
        at_least: int = 0,
        *,
        format: object = "json",
        timeout: Duration = _TIMEOUT_SECONDS,
    ) -> list[Record[Any]]:
        """Waits until the topic has `at_least` records, and returns all of them, by partition."""
        decode, limit = Layers.of(format).decode, seconds("The timeout", timeout)
        deadline = monotonic() + limit
        with closing(self._consumer("kpipe-reader")) as consumer:
            while True:
                logs = {
                    number: consumer.get_watermark_offsets(TopicPartition(topic, number), limit)
                    for number in self._partitions(consumer, topic)
                }
                if (held := sum(end - first for first, end in logs.values())) >= at_least:
                    break
                if monotonic() > deadline:
                    raise TimeoutError(
                        f"{topic} has {held} records, not {at_least}, after {limit:g} s."
                    )
                sleep(0.01)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in logs])
            messages: list[Any] = consumer.consume(held, _TIMEOUT_SECONDS) if held else []
        for message in messages:
            if message.error() is not None:
                raise KafkaException(message.error())
        if len(messages) < held:
            raise TimeoutError(f"Only {len(messages)} of the {held} records in {topic} were read.")
        messages.sort(key=lambda message: message.partition())
        return [
            record_of(m, TOMBSTONE if m.value() is None else decode(m.value())) for m in messages
        ]

    def committed(self, topic: str, group: str = "test") -> dict[int, int]:
        """The group's next offset in each partition where it has committed."""
        with closing(self._consumer(group)) as consumer:
            asked = [TopicPartition(topic, number) for number in self._partitions(consumer, topic)]
            commits = consumer.committed(asked, _TIMEOUT_SECONDS) if asked else []
        return {commit.partition: commit.offset for commit in commits if commit.offset >= 0}

    def _consumer(self, group: str) -> Consumer:
        return Consumer(self.config(group) | _QUICK | {"enable.auto.commit": False})

    def _partitions(self, consumer: Consumer, topic: str) -> list[int]:
        return sorted(consumer.list_topics(topic, _TIMEOUT_SECONDS).topics[topic].partitions)
