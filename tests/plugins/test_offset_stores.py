import base64
import random
import shelve
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from hypothesis import given
from hypothesis import strategies as st

import kpipe
from kpipe import Claim, Commit, Partition, Position
from kpipe.plugins import resolve
from kpipe.testing import OffsetStoreContract

ORDERS = Partition("orders", 0)
MANY_RANGES = tuple((start, start + 1) for start in range(2, 20_002, 2))


def store(name, **options):
    return resolve("offset_stores", name, **options)


def save(store, position, group="g"):
    store.save(group, {ORDERS: Claim(position, store.claim(group, [ORDERS])[ORDERS].token)})


class BrokerCommits:
    """One group's commits on Apache Kafka, through the plain client."""

    def __init__(self, consumer, topics):
        self.consumer, self.topics = consumer, topics

    def committed(self, partitions):
        asked = [TopicPartition(self.topics[topic], number) for topic, number in partitions]
        return {
            partition: Commit(found.offset, found.metadata or "", found.leader_epoch)
            for partition, found in zip(partitions, self.consumer.committed(asked, 30), strict=True)
            if found.offset >= 0
        }

    def commit(self, commits):
        offsets = [
            TopicPartition(self.topics[topic], number, offset, text, -1 if epoch is None else epoch)
            for (topic, number), (offset, text, epoch) in commits.items()
        ]
        try:
            answers = self.consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.OFFSET_METADATA_TOO_LARGE:
                raise kpipe.Reject("too large") from None
            raise
        assert not any(answer.error for answer in answers)


class HeldCommits(dict):
    """Commits that a test can read and damage, with a broker's limit on their metadata."""

    limit = 4096

    def committed(self, partitions):
        return {partition: self[partition] for partition in partitions if partition in self}

    def commit(self, commits):
        if any(len(commit.metadata) > self.limit for commit in commits.values()):
            raise kpipe.Reject("too large")
        self.update(commits)


def kafka_store(commits, **options):
    made = store("kafka", **options)
    made.attach(commits)
    return made


class TestKafka(OffsetStoreContract):
    # It serves one group, leaves other members to the broker, and has 4,096 characters.
    test_groups_are_kept_apart_whatever_their_names = None
    test_two_stores_never_both_hold_a_partition = None
    test_every_range_is_kept = None

    @pytest.fixture
    def new_store(self, kafka):
        topics = {"orders": kafka.topic(2), "payments": kafka.topic()}
        with closing(Consumer(kafka.config())) as consumer:
            yield lambda: kafka_store(BrokerCommits(consumer, topics))


class TestMemory(OffsetStoreContract):
    @pytest.fixture
    def new_store(self):
        only = store("memory")
        return lambda: only


class TestShelf(OffsetStoreContract):
    @pytest.fixture
    def new_store(self, tmp_path):
        with shelve.open(str(tmp_path / "shelf")) as shelf:
            yield lambda: store("mapping", mapping=shelf)


class TestDisk(OffsetStoreContract):
    @pytest.fixture
    def new_store(self, tmp_path):
        return lambda: store("disk", path=tmp_path / "new folder" / "offsets.db")


def test_the_contract_fails_a_store_that_does_not_fence():
    careless = store("memory")
    fenced_save = careless.save

    def save_anyway(group, claims):
        fresh = careless.claim(group, claims)
        fenced_save(group, {p: Claim(claims[p].position, fresh[p].token) for p in claims})

    careless.save = save_anyway
    with pytest.raises(AssertionError, match="but the store gave"):
        OffsetStoreContract().test_a_save_under_an_older_claim_is_refused(lambda: careless)


@given(st.lists(st.integers(0, 2**63 - 1), min_size=1, unique=True), st.none() | st.uuids())
def test_kafka_metadata_holds_any_position(edges, topic_id):
    offset, *edges = sorted(edges)
    ranges = tuple(zip(edges[::2], edges[1::2], strict=False))
    position = Position(offset, ranges, 4, topic_id and str(topic_id))
    save(kafka_store(commits := HeldCommits()), position)
    assert commits[ORDERS].metadata.isascii()
    assert kafka_store(commits).load("g", [ORDERS]) == {ORDERS: position}


@pytest.mark.parametrize(("limit", "at_least"), [(4096, 1500), (1000, 250), (60, 1), (0, 0)])
def test_kafka_metadata_shrinks_to_what_the_broker_takes(limit, at_least):
    commits = HeldCommits()
    commits.limit = limit
    save(kafka_store(commits), Position(1, MANY_RANGES, topic_id="id"))
    loaded = kafka_store(commits).load("g", [ORDERS])[ORDERS]
    assert (loaded.offset, loaded.topic_id) == (1, "id" if limit else None)
    assert loaded.settled == MANY_RANGES[: max(at_least, len(loaded.settled))]


def test_kafka_metadata_that_is_foreign_damaged_or_for_another_offset_is_ignored():
    made = kafka_store(commits := HeldCommits())
    save(made, Position(5, ((7, 9), (300, 400)), topic_id="id"))
    text = commits[ORDERS].metadata
    prefix, data = text[:7], base64.b64decode(text[7:])
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    damaged = [prefix + base64.b64encode(each).decode() for each in flipped]
    cut = [text[:length] for length in range(len(text))]
    foreign = ['{"a": 1}', "kpipe1:é", text.replace("kpipe1", "kpipe2")]
    for commit in [Commit(6, text), *(Commit(5, other) for other in damaged + cut + foreign)]:
        commits[ORDERS] = commit
        assert made.load("g", [ORDERS]) == {ORDERS: Position(commit.offset)}


def test_kafka_store_can_leave_ranges_out():
    made = kafka_store(HeldCommits(), settled_ranges=False)
    save(made, Position(5, ((7, 9),), topic_id="id"))
    assert made.load("g", [ORDERS]) == {ORDERS: Position(5, topic_id="id")}


@pytest.mark.parametrize("text", ['{"version": 2}', "17", "not json"])
def test_mapping_entry_that_is_newer_or_foreign_is_refused_and_kept(text):
    mapping = {"g/orders/0": text}
    with pytest.raises(kpipe.ConfigError, match="'g/orders/0' cannot be read"):
        store("mapping", mapping=mapping).claim("g", [ORDERS])
    assert mapping == {"g/orders/0": text}


def test_mapping_that_lost_its_connection_is_an_outage():
    class Remote(dict):
        def __getitem__(self, key):
            raise ConnectionResetError

    with pytest.raises(kpipe.Unavailable):
        store("mapping", mapping=Remote()).load("g", [ORDERS])


@pytest.mark.parametrize(
    ("change", "message"),
    [("user_version = 2", "has version 2"), ("application_id = 7", "another program's")],
)
def test_disk_file_that_is_newer_or_foreign_is_refused(tmp_path, change, message):
    with store("disk", path=tmp_path / "db") as disk:
        save(disk, Position(1))
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            db.execute(f"PRAGMA {change}")
        for call in (disk.load, disk.claim):
            with pytest.raises(kpipe.ConfigError, match=message):
                call("g", [ORDERS])


def test_disk_path_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes").write_text("some text " * 100)
    for path in (tmp_path, tmp_path / "notes", tmp_path / "notes" / "db"):
        with pytest.raises(kpipe.ConfigError, match=tmp_path.name):
            store("disk", path=path).claim("g", [ORDERS])


SAVING_FOR_EVER = """
import itertools, sys
from kpipe import Claim, Partition, Position
from kpipe.plugins import resolve

store = resolve("offset_stores", "disk", path=sys.argv[1])
claims = store.claim("g", [Partition("orders", 0), Partition("orders", 1)])
for n in itertools.count(1):
    position = Position(n, tuple((n + i, n + i + 1) for i in range(2, 2000, 2)))
    store.save("g", {p: Claim(position, claim.token) for p, claim in claims.items()})
    print(n, flush=True)
"""


def saver(path):
    return subprocess.Popen([sys.executable, "-c", SAVING_FOR_EVER, path], stdout=subprocess.PIPE)


def test_disk_refuses_a_second_process_for_the_same_group_only(tmp_path):
    with store("disk", path=tmp_path / "db") as disk:
        save(disk, Position(7))
        command = [sys.executable, "-c", SAVING_FOR_EVER, tmp_path / "db"]
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert "Another running pipeline keeps group 'g'" in second.stderr
        with store("disk", path=tmp_path / "db") as other:
            save(other, Position(1), group="other")
            assert other.load("g", [ORDERS]) == {ORDERS: Position(7)}


def test_sigkill_in_the_middle_of_a_disk_save_leaves_the_old_or_the_new_position(tmp_path):
    chance, journal = random.Random(1), tmp_path / "db-journal"
    interrupted = 0
    while interrupted < 4:
        with saver(tmp_path / "db") as process:
            confirmed = [process.stdout.readline() for _ in range(chance.randint(1, 5))]
            # The journal exists only while a save is being written.
            while not journal.exists() and process.poll() is None:
                pass
            for _ in range(chance.randrange(300)):
                journal.exists()
            process.kill()
            last = int([*confirmed, *process.stdout][-1])
        interrupted += journal.exists()
        with store("disk", path=tmp_path / "db") as disk:
            claims = disk.claim("g", [ORDERS, Partition("orders", 1)])
        [position] = {claim.position for claim in claims.values()}
        n = position.offset
        assert n in (last, last + 1)
        assert position.settled == tuple((n + i, n + i + 1) for i in range(2, 2000, 2))
