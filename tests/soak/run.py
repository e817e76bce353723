"""One run: a broker, a steady feed, and a crew for each driver, under the same faults."""

import itertools
import logging
import time
from collections import Counter
from contextlib import ExitStack, closing
from random import Random
from typing import NamedTuple

from tests.bed.cluster import Cluster
from tests.bed.kafka import KafkaBroker
from tests.chaos.feed import Feed
from tests.chaos.group import FREEZE_SECONDS, SESSION_SECONDS
from tests.chaos.numbers import PARTITIONS
from tests.soak.crew import DRIVERS, Crew

log = logging.getLogger(__name__)

RECORDS_A_SECOND = 1000  # each of the four groups reads them all

_RECORDS_A_KEY = 4
_PAUSE_SECONDS = (2, 6)
_BROKER_FAULT_EVERY_SECONDS = 40
# Only closed segments are compacted, and by default a run never fills one. After a crash, Kafka
# 4.4's coordinator can fail for good while it loads a log that long.
_OFFSETS_SEGMENT_BYTES = 2 << 20


class Report(NamedTuple):
    driver: str
    faults: Counter
    samples: list
    lost: dict


def ever_new_key(number):
    """A key keeps to one partition, has a few records, and never comes back."""
    return number // (PARTITIONS * _RECORDS_A_KEY) * PARTITIONS + number % PARTITIONS


def strike(broker, fault):
    """Returns the faults that came of it."""
    if fault == "broker freeze":
        broker.freeze()
        time.sleep(FREEZE_SECONDS)
        broker.thaw()
    else:
        broker.kill() if fault == "broker crash" else broker.stop()
        try:
            broker.start()
        except RuntimeError:
            log.exception("Kafka did not recover by itself, and is started once more.")
            broker.kill()
            broker.start()
            return [fault, "failed start of the broker"]
    return [fault]


def run(seconds, seed, folder):
    """Returns how many records were produced, and a report for each driver."""
    random, total = Random(seed), round(seconds * RECORDS_A_SECOND)
    broker_faults = itertools.cycle(["broker restart", "broker freeze", "broker crash"])
    with ExitStack() as stack:
        broker = KafkaBroker(
            group_consumer_session_timeout_ms=SESSION_SECONDS * 1000,
            offsets_topic_segment_bytes=_OFFSETS_SEGMENT_BYTES,
        )
        kafka = Cluster(stack.enter_context(broker).bootstrap_servers)
        topic = kafka.topic(PARTITIONS)
        crews = [stack.enter_context(closing(Crew(d, kafka, topic, folder, seed))) for d in DRIVERS]
        feed = Feed(broker.bootstrap_servers, topic, total, seconds, ever_new_key)
        stack.callback(feed.close)
        struck = time.monotonic()
        end = struck + seconds
        while (now := time.monotonic()) < end:
            feed.seconds_left = max(1, (total - feed.sent) / RECORDS_A_SECOND)
            if now - struck > _BROKER_FAULT_EVERY_SECONDS:
                struck, fault = now, next(broker_faults)
                log.info("%s, with %.0f s to go", fault, end - now)
                faults = strike(broker, fault)
                for crew in crews:
                    crew.faults.update(faults)
            for crew in crews:
                crew.change_visitor(random)
            time.sleep(random.uniform(*_PAUSE_SECONDS))
        samples = [crew.samples() for crew in crews]
        feed.finish()
        for crew in crews:
            crew.finish()
        return total, [
            Report(crew.driver, crew.faults, taken, crew.lost(total))
            for crew, taken in zip(crews, samples, strict=True)
        ]
