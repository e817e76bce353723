"""Fills and inspects a broker with the plain client, so that no check relies on kpipe itself."""

import json
import time
import uuid
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.bed.waiting import wait_until

TIMEOUT_SECONDS = 30


class Cluster:
    """Safe to call from several threads."""

    def __init__(self, bootstrap_servers):
        self.bootstrap_servers = bootstrap_servers
        self._client = {
            "bootstrap.servers": bootstrap_servers,
            "reconnect.backoff.ms": 10,  # also paces a new client's first connections
            "reconnect.backoff.max.ms": 200,
            "log_level": 0,
        }
        self.admin = AdminClient(self._client)

    def topic(self, partitions=1, name=None, **topic_config):
        """Create a topic and return its name. Settings are spelt with dots or underscores."""
        name = name or _unique("topic")
        config = {key.replace("_", "."): str(value) for key, value in topic_config.items()}
        created = self.admin.create_topics([NewTopic(name, partitions, config=config)])
        created[name].result(TIMEOUT_SECONDS)
        wait_until(lambda: self._leaders_answer(name, partitions))
        return name

    def config(self, **overrides):
        """Client settings for a group that nobody else uses."""
        return {
            "bootstrap.servers": self.bootstrap_servers,
            "group.id": _unique("group"),
            **overrides,
        }

    def produce(self, topic, values, *, key=None, partition=None, headers=None, timestamp=None):
        """Write `values` in order, and return once the broker has them all.

        Bytes and None go as they are, anything else as JSON. Each option is a constant or a
        function of the value.
        """
        producer = Producer(
            {
                **self._client,
                "partitioner": "murmur2_random",
                "max.in.flight": 1,  # keeps order; idempotence would cost half a second to start
                "message.max.bytes": 100_000_000,
                "queue.buffering.max.messages": 0,
            }
        )
        options = {"key": key, "partition": partition, "headers": headers, "timestamp": timestamp}
        errors = []

        def note_error(error, _message):
            if error:
                errors.append(error)

        for value in values:
            chosen = {name: o(value) if callable(o) else o for name, o in options.items()}
            given = {name: option for name, option in chosen.items() if option is not None}
            raw = value if value is None or isinstance(value, bytes) else json.dumps(value)
            producer.produce(topic, raw, on_delivery=note_error, **given)
        if unsent := producer.flush(TIMEOUT_SECONDS):
            raise TimeoutError(f"{unsent} records did not reach {topic}")
        if errors:
            raise KafkaException(errors[0])

    def read(self, topic, at_least=0):
        """Wait for `at_least` committed records, then return all there are, by partition."""
        settings = {
            "group.id": "never-joined",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 5,
            "fetch.queue.backoff.ms": 5,
        }
        messages = []
        with closing(Consumer(self._client | settings)) as consumer:
            partitions = self._partitions(topic)
            # Assigning before the leaders are known costs a retry half a second later.
            consumer.list_topics(topic, TIMEOUT_SECONDS)
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
            reached = dict.fromkeys(partitions, -1)
            deadline = time.monotonic() + TIMEOUT_SECONDS

            def read_until(done):
                while not done():
                    if time.monotonic() > deadline:
                        raise AssertionError(
                            f"read {len(messages)} records from {topic} in {TIMEOUT_SECONDS} s; "
                            f"wanted at least {at_least}, and the end of every partition"
                        )
                    if (message := consumer.poll(0.1)) is None:
                        continue
                    if message.error() is None:
                        messages.append(message)
                        reached[message.partition()] = message.offset() + 1
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        reached[message.partition()] = message.offset()
                    else:
                        raise KafkaException(message.error())

            read_until(lambda: len(messages) >= at_least)
            ends = self._ends(topic, partitions, IsolationLevel.READ_COMMITTED)
            read_until(lambda: all(reached[p] >= end or end == 0 for p, end in ends.items()))
        return sorted(messages, key=lambda message: message.partition())

    def committed(self, group, topic):
        return {commit.partition: commit.offset for commit in self._commits(group, topic)}

    def commit_metadata(self, group, topic):
        return {commit.partition: commit.metadata or "" for commit in self._commits(group, topic)}

    def end_offsets(self, topic):
        return self._ends(topic, self._partitions(topic))

    def _commits(self, group, topic):
        answers = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        commits = answers[group].result(TIMEOUT_SECONDS).topic_partitions
        return [commit for commit in commits if commit.topic == topic and commit.offset >= 0]

    def _partitions(self, topic):
        # This also refreshes the leaders that `_ends` asks, which a restart leaves stale.
        found = self.admin.list_topics(topic, TIMEOUT_SECONDS).topics[topic]
        if found.error:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    def _ends(self, topic, partitions, isolation=IsolationLevel.READ_UNCOMMITTED):
        wanted = {TopicPartition(topic, p): OffsetSpec.latest() for p in partitions}
        answers = self.admin.list_offsets(wanted, isolation_level=isolation)
        return {at.partition: end.result(TIMEOUT_SECONDS).offset for at, end in answers.items()}

    def _leaders_answer(self, topic, partitions):
        try:
            return len(self.end_offsets(topic)) == partitions
        except KafkaException:
            return False


def _unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"
