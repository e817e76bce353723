"""One driver's processes: a resident that lives through the run, and a visitor at a time."""

import json
from collections import Counter
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from tests.chaos import journal
from tests.chaos.checker import lost
from tests.chaos.group import group_config
from tests.chaos.member import Member, expect_alive, wait_on

# Each process is in two groups, so each driver meets both protocols.
_PROTOCOL_OF_SINK = {
    "threads": {"kafka": "classic", "batch": "consumer"},
    "async": {"kafka": "consumer", "batch": "classic"},
}
DRIVERS = tuple(_PROTOCOL_OF_SINK)


class Crew:
    def __init__(self, driver, kafka, topic, folder, seed):
        self.driver, self.faults = driver, Counter()
        self._kafka, self._topic = kafka, topic
        self._folder = folder / driver
        self._folder.mkdir()
        self._journal, self._output_topic = self._folder / "journal", kafka.topic()
        protocols = _PROTOCOL_OF_SINK[driver]
        self._configs = {s: group_config(kafka, f"{driver}-{s}", p) for s, p in protocols.items()}
        self._dead_letter_topics = {sink: kafka.topic() for sink in protocols}
        self._settings = {
            "driver": driver,
            "topic": topic,
            "configs": self._configs,
            "output_topic": self._output_topic,
            "dead_letter_topics": self._dead_letter_topics,
            "journal": str(self._journal),
            "seed": seed,
        }
        self._started, self._leavers, self._members = [], [], []
        self._join()

    def close(self):
        for member in self._started:
            member.end()

    def _join(self):
        number = len(self._started)
        self._started.append(Member("tests.soak.consumer", number, self._folder, self._settings))
        self._members.append(self._started[-1])

    def _leave(self):
        self._leavers.append(self._members.pop())
        self._leavers[-1].process.terminate()

    def _kill(self):
        self._members.pop().end()

    def change_visitor(self, random):
        expect_alive(self._members)
        fault = "join" if len(self._members) == 1 else random.choice(["leave", "kill"])
        {"join": self._join, "leave": self._leave, "kill": self._kill}[fault]()
        self.faults[fault] += 1

    def samples(self):
        """The resident's, so far."""
        *lines, _unfinished = self._started[0].output.read_text().split("\n")
        return [json.loads(line) for line in lines]

    def finish(self):
        """Waits until everything is committed, and stops each member gracefully."""
        ends = self._kafka.end_offsets(self._topic)

        def is_committed():
            groups = [config["group.id"] for config in self._configs.values()]
            return all(self._kafka.committed(group, self._topic) == ends for group in groups)

        wait_on(self._members, is_committed, self.driver)
        while self._members:
            self._leave()
        for member in self._leavers:
            member.await_graceful_end()

    def lost(self, total):
        """For each sink, the records that reached neither it nor its dead letters."""
        written = {
            "kafka": set(self._numbers_in(self._output_topic)),
            "batch": {number for *_, number in journal.read(self._journal)},
        }
        return {
            sink: lost(written[sink], set(self._numbers_in(topic)), total)
            for sink, topic in self._dead_letter_topics.items()
        }

    def _numbers_in(self, topic):
        """`Cluster.read` would hold every message, and has a deadline meant for small topics."""
        settings = self._kafka.config(**{"enable.partition.eof": True, "enable.auto.commit": False})
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            while (message := consumer.poll(30)) is not None:
                if message.error() is None:
                    yield json.loads(message.value())["number"]
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    return
                else:
                    raise KafkaException(message.error())
            raise TimeoutError(f"{topic} could not be read to its end")
