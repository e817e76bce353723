"""Three brokers, among which the partitions' leaders and the groups' coordinator move."""

import itertools
import operator
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import pytest
from confluent_kafka import ElectionType, KafkaException, Producer
from confluent_kafka.admin import NewTopic

import kpipe
from kpipe.cli.connection import Connection
from kpipe_admin.asks import Refused
from tests.admin.conftest import Site
from tests.bed.cluster import Cluster
from tests.bed.jars import KafkaUnavailable
from tests.bed.kafka import KafkaBroker, three_brokers
from tests.bed.waiting import wait_until
from tests.engine.probes import PROTOCOLS, Source, catch_up, owned

KEYS = 20
OFFSETS_TOPIC = "__consumer_offsets"


@pytest.fixture(scope="module")
def reused_brokers():
    with ExitStack() as stack:
        try:
            started = stack.enter_context(three_brokers())
        except KafkaUnavailable as error:
            pytest.skip(str(error))
        yield started


@pytest.fixture
def brokers(reused_brokers):
    make_whole(reused_brokers)
    return reused_brokers


def make_whole(brokers):
    with ThreadPoolExecutor() as pool:
        list(pool.map(KafkaBroker.start, brokers.values()))
    wait_for_every_partition(cluster_of(brokers), lambda partition: len(partition.isrs) == 3)


def cluster_of(brokers, without=None):
    return Cluster(",".join(b.bootstrap_servers for b in brokers.values() if b is not without))


def is_bad(n):
    return n % 37 == 0


def reject_a_few(n):
    if is_bad(n):
        raise kpipe.Reject("one of the few")
    return n


class Copier:
    """A pipeline with a group, an output and dead letters of its own."""

    def __init__(self, source, protocol):
        self.group = protocol
        self.output, self.dead_letters = source.kafka.topic(3), source.kafka.topic(3)
        stream = source.stream({"group.id": self.group, "group.protocol": protocol})
        stream = stream.pipe(reject_a_few).with_dead_letter_topic(self.dead_letters)
        self.pipeline = stream.to_kafka(self.output)


def first_appearances(kafka, topic):
    return by_key(dict.fromkeys(int(message.value()) for message in kafka.read(topic)))


def by_key(numbers):
    return {key: [n for n in numbers if n % KEYS == key] for key in range(KEYS)}


@contextmanager
def steady_input(source):
    """Gives the growing list of the numbers that have been sent."""
    sent, enough = [], threading.Event()
    servers = source.kafka.bootstrap_servers
    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "log_level": 0})

    def feed():
        for n in itertools.count():
            producer.produce(source.name, str(n), str(n % KEYS), partition=n % KEYS % 3)
            sent.append(n)
            if enough.wait(0.005):
                return

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield sent
    finally:
        enough.set()
        feeder.join()
    assert producer.flush(30) == 0


def partitions(kafka, topic=None):
    """Of one topic or of all, and none if the broker that was asked does not answer."""
    try:
        topics = kafka.admin.list_topics(topic, 3).topics
    except KafkaException:
        return []
    return [partition for each in topics.values() for partition in each.partitions.values()]


def coordinator(kafka):
    """That of every group, as the offsets topic has one partition."""
    return wait_until(lambda: partitions(kafka, OFFSETS_TOPIC))[0].leader


def wait_for_every_partition(kafka, condition):
    wait_until(lambda: {condition(partition) for partition in partitions(kafka)} == {True})


def wait_for_commits(handles, count):
    def committed(handle):
        assert handle.error is None
        return sum(partition.committed or 0 for partition in handle.health().partitions)

    wait_until(lambda: all(committed(handle) >= count for handle in handles), 60)


def test_nothing_is_lost_or_reordered_when_leaders_and_the_coordinator_move(brokers, start):
    kafka = cluster_of(brokers)
    source = Source(kafka, 3)  # so each broker leads a partition of it, and of each output
    copiers = [Copier(source, protocol) for protocol in ("classic", "consumer")]
    handles = [start(copier.pipeline) for copier in copiers]

    with steady_input(source) as sent:
        wait_for_commits(handles, 100)

        brokers[coordinator(kafka)].kill()
        wait_for_commits(handles, len(sent) + 100)

        make_whole(brokers)
        kafka.admin.elect_leaders(ElectionType.PREFERRED).result(30)
        wait_for_every_partition(kafka, lambda partition: partition.leader == partition.replicas[0])
        wait_for_commits(handles, len(sent) + 100)

    wait_for_commits(handles, len(sent))
    good, bad = [n for n in sent if not is_bad(n)], [n for n in sent if is_bad(n)]
    for copier, handle in zip(copiers, handles, strict=True):
        assert kafka.committed(copier.group, source.name) == kafka.end_offsets(source.name)
        assert first_appearances(kafka, copier.output) == by_key(good)
        assert first_appearances(kafka, copier.dead_letters) == by_key(bad)
        assert handle.metrics().offset_gaps == 0
    wait_until(lambda: {handle.health().state for handle in handles} == {"idle"})


def test_partitions_are_taken_over_while_a_broker_is_down(brokers, plain_probe, start):
    """Each member asks a broker chosen at random about its topics. Of twelve, some ask this one."""
    source, sink = Source(cluster_of(brokers), 12), plain_probe()
    stream = source.stream(PROTOCOLS["eager"])  # in which every member claims its partitions anew
    members = [start(stream.to_custom(sink)) for _ in range(12)]
    wait_until(lambda: all(len(owned(member)) == 1 for member in members))

    stopped = brokers[coordinator(source.kafka)]
    stopped.stop()
    members.pop().stop()

    # Records come first, as a coordinator that has just moved can stall while nobody commits.
    source.kafka = cluster_of(brokers, without=stopped)
    source.fill(range(120))
    wait_until(lambda: sum(len(owned(member)) for member in members) == 12)
    source.wait_for_commit()
    assert set(sink.values()) == set(range(120))
    wait_until(lambda: {member.health().state for member in members} == {"idle"})


def test_commands_wait_for_the_leaders_and_the_coordinator_that_replace_a_killed_broker(brokers):
    source = Source(cluster_of(brokers), 6).fill(range(12), partition=lambda n: n % 6)
    wanted = [kpipe.Partition(source.name, n) for n in range(6)]
    catch_up(source.stream())

    def ends(connection):
        return [(log.first, log.end) for log in connection.logs(wanted).values()] == [(0, 2)] * 6

    def starts(connection):
        found = connection.offsets_at(logs, datetime(2000, 1, 1, tzinfo=UTC))
        return found == dict.fromkeys(wanted, 0)

    def commits(connection):
        stored = connection.store(None).load(source.group, wanted)
        return [position.offset for position in stored.values()] == [2] * 6

    def group_offsets(connection):  # as scaling by lag asks
        def ask():
            with suppress(kpipe.Unavailable):
                return connection.cluster.committed(source.group)

        return wait_until(ask, 60) == dict.fromkeys(wanted, 2)

    questions = [ends, starts, commits, group_offsets] * 3
    with ExitStack() as stack, ThreadPoolExecutor(len(questions)) as pool:
        connections = [stack.enter_context(Connection(source.config)) for _ in questions]
        for connection in connections[:8]:  # the others first connect after the kill
            logs = connection.logs(wanted)
            assert group_offsets(connection)
        brokers[coordinator(source.kafka)].kill()
        assert list(pool.map(operator.call, questions, connections)) == [True] * len(questions)


def test_partition_with_no_leader_is_awaited_in_plain_sight(brokers, plain_probe, start):
    kafka = cluster_of(brokers)
    node = min(brokers.keys() - {coordinator(kafka)})
    lone = NewTopic(f"lone-{uuid.uuid4().hex}", 1, replica_assignment=[[node]])
    kafka.admin.create_topics([lone])[lone.topic].result(30)
    try:
        kafka.produce(lone.topic, [1])
        brokers[node].stop()
        sink = plain_probe()
        handle = start(kpipe.json(lone.topic, kafka.config()).to_custom(sink))
        wait_until(lambda: "to have a leader" in str(handle.health().problems))
        assert handle.health().state == "waiting"

        brokers[node].start()
        wait_until(lambda: sink.values() == [1] and handle.health().state == "idle")
    finally:  # the other tests wait for three replicas of everything
        kafka.admin.delete_topics([lone.topic])[lone.topic].result(30)


def test_admin_commands_are_heard_after_the_admin_topics_leader_goes_silent(brokers):
    with ExitStack() as stack:
        site = Site(cluster_of(brokers), stack)
        [handle] = site.start()
        silent = brokers[partitions(site.kafka, site.admin_topic)[0].leader]
        silent.freeze()
        stack.callback(silent.thaw)

        def is_obeyed():
            with suppress(Refused):  # while no report comes through
                site.fleet.set_workers(site.target, 7)
            return handle.metrics().concurrency == 7

        wait_until(is_obeyed, 50)  # the client alone would wait a minute
