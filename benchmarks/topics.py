"""The benchmark's topics: backlogs, a live feed and an output."""

import itertools
import random
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import orjson
from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

PARTITIONS = 32
KEYS = 100_000
LIVE = "kpipe-bench-live"
OUTPUT = "kpipe-bench-output"
ORDER_COLUMNS = (
    "id bigint, customer text, total float8, currency text, status text, items jsonb, "
    "bucket bigint, created float8"
)


@dataclass(frozen=True)
class Backlog:
    """Records that are written once, and that each contender reads from the start."""

    name: str
    size: int
    partitions: int = PARTITIONS
    topic_count: int = 1
    compression: str = "none"

    @property
    def topics(self):
        stem = f"kpipe-bench-{self.name}-{self.size}"
        return [stem] if self.topic_count == 1 else [f"{stem}-{n}" for n in range(self.topic_count)]

    def records(self, start):
        """Endless (key, value, headers), from the record of that number."""
        return ((key, value, None) for key, value in orders(start))


def orders(start=0):
    """Endless keys and values of about 180 bytes. Keys take turns; `bucket` picks a random 1%."""
    chance = random.Random(start)
    for number in itertools.count(start):
        customer = f"customer-{number % KEYS:06}"
        order = {
            "id": number,
            "customer": customer,
            "total": chance.randrange(100_000) / 100,
            "currency": "EUR",
            "status": "awaiting-shipment",
            "items": ["sku-10442", "sku-20871"],
            "bucket": chance.randrange(100),
            "created": time.time(),
        }
        yield customer, orjson.dumps(order)


class Topics:
    def __init__(self, servers):
        self.servers = servers
        self._admin = AdminClient({"bootstrap.servers": servers, "log_level": 0})
        for topic in (LIVE, OUTPUT):
            self._create([topic], PARTITIONS, retention_ms=60_000)

    def written(self, *topics, partitions=PARTITIONS):
        """How many records the broker has taken into the topics."""
        places = itertools.product(topics, range(partitions))
        ends = {TopicPartition(*place): OffsetSpec.latest() for place in places}
        return sum(end.result().offset for end in self._admin.list_offsets(ends).values())

    def fill(self, backlog):
        """Writes whatever an earlier run has not."""
        topics, size = backlog.topics, backlog.size
        self._create(topics, backlog.partitions, retention_ms=-1)
        present = self.written(*topics, partitions=backlog.partitions)
        if present >= size:
            return
        print(f"Writing {size - present:,} records to {topics[0]}", file=sys.stderr)
        producer = self._producer(linger_ms=100, compression=backlog.compression)
        records = itertools.islice(backlog.records(present), size - present)
        for topic, (key, value, headers) in zip(itertools.cycle(topics), records, strict=False):
            producer.produce(topic, value, key, headers=headers)
            if len(producer) > min(90_000, 100_000_000 // len(value)):
                producer.flush()
        producer.flush()
        if (present := self.written(*topics, partitions=backlog.partitions)) != size:
            sys.exit(f"{topics[0]} has {present:,} records instead of {size:,}. Delete the topic.")

    @contextmanager
    def live_feed(self, per_second):
        stop = threading.Event()

        def feed():
            producer = self._producer(linger_ms=0)
            due = time.monotonic()
            for key, value in orders():
                producer.produce(LIVE, value, key)
                producer.poll(0)
                due += 1 / per_second
                if stop.wait(due - time.monotonic()):
                    break
            producer.flush(10)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _producer(self, linger_ms, compression="none"):
        settings = {"linger.ms": linger_ms, "enable.idempotence": True, "log_level": 3}
        settings |= {"compression.type": compression}
        settings |= {"sticky.partitioning.linger.ms": 0}  # so that keyless records spread evenly
        return Producer({"bootstrap.servers": self.servers} | settings)

    def _create(self, topics, partitions, retention_ms):
        config = {"retention.ms": str(retention_ms)}
        for topic in set(topics) - set(self._admin.list_topics(timeout=30).topics):
            self._admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        for _ in range(600):  # A new partition refuses requests until its leader is ready.
            with suppress(KafkaException):
                self._admin.list_topics(timeout=30)  # The client may have cached "no leader".
                self.written(*topics, partitions=partitions)
                return
            time.sleep(0.1)
        sys.exit(f"{topics[0]} does not have {partitions} working partitions. Delete the topic.")
