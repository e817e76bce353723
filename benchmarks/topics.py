"""The benchmark's topics: backlogs, a live feed and an output."""

import itertools
import random
import sys
import threading
import time
from contextlib import contextmanager, suppress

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


def backlog_topic(size, framed=None):
    return f"kpipe-bench-{framed or 'orders'}-{size}"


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
            self._create(topic, retention_ms=60_000)

    def written(self, topic):
        """How many records the broker has taken into the topic."""
        ends = {TopicPartition(topic, each): OffsetSpec.latest() for each in range(PARTITIONS)}
        return sum(end.result().offset for end in self._admin.list_offsets(ends).values())

    def fill_backlog(self, size, framed=None):
        """Writes whatever an earlier run has not."""
        topic = backlog_topic(size, framed)
        self._create(topic, retention_ms=-1)
        present = self.written(topic)
        if present >= size:
            return
        print(f"Writing {size - present:,} records to {topic}", file=sys.stderr)
        producer = self._producer(linger_ms=100)
        records = orders(present)
        if framed:
            keys = (f"customer-{number % KEYS:06}" for number in itertools.count(present))
            records = zip(keys, framed.values(), strict=False)
        for key, value in itertools.islice(records, size - present):
            producer.produce(topic, value, key)
            if len(producer) > min(90_000, 100_000_000 // len(value)):
                producer.flush()
        producer.flush()
        if (present := self.written(topic)) != size:
            sys.exit(f"{topic} has {present:,} records instead of {size:,}. Delete the topic.")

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

    def _producer(self, linger_ms):
        settings = {"linger.ms": linger_ms, "enable.idempotence": True, "log_level": 3}
        return Producer({"bootstrap.servers": self.servers} | settings)

    def _create(self, topic, retention_ms):
        if topic not in self._admin.list_topics(timeout=30).topics:
            new = NewTopic(topic, PARTITIONS, config={"retention.ms": str(retention_ms)})
            self._admin.create_topics([new])[topic].result()
        for _ in range(300):  # A new partition refuses requests until its leader is ready.
            with suppress(KafkaException):
                self.written(topic)
                return
            time.sleep(0.1)
        sys.exit(f"{topic} does not have {PARTITIONS} working partitions. Delete the topic.")
