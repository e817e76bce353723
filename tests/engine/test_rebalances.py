import signal
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from kpipe.cluster import Cluster
from tests.bed.waiting import wait_until
from tests.engine.probes import PROTOCOLS, owned


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return PROTOCOLS[request.param]


def assign_without_delay(topic):
    """Under KIP-848 the broker reassigns a group once a second. An older one lacks the setting."""
    setting = ConfigEntry(
        "consumer.assignment.interval.ms", "0", incremental_operation=AlterConfigOpType.SET
    )
    group = ConfigResource(ResourceType.GROUP, topic.group, incremental_configs=[setting])
    with suppress(KafkaException):
        topic.kafka.admin.incremental_alter_configs([group])[group].result(30)


def join(start, pipeline, beside, partitions):
    """Starts a second member, and waits until the two have half the partitions each."""
    joined = start(pipeline)
    wait_until(lambda: len(owned(joined)) == len(owned(beside)) == partitions // 2)
    return joined


def leave(leaving, staying, partitions):
    leaving.close()
    wait_until(lambda: len(owned(staying)) == partitions)


def test_a_member_with_no_partition_is_idle_and_catches_up_with_its_group(
    source, protocol, start, monkeypatch
):
    monkeypatch.setattr("kpipe.engine.spare._PATIENCE_SECONDS", 0.5)
    topic = source().fill([1])
    stream = topic.stream(protocol)
    members = [start(stream.to_custom(repr)) for _ in range(2)]
    topic.wait_for_commit()

    wait_until(lambda: [member.health().state for member in members] == ["idle", "idle"])
    assert stream.to_custom(repr).run(until_caught_up=True).caught_up


def test_a_member_with_no_partition_leaves_its_group_when_it_stops(source, start):
    topic = source()
    stream = topic.stream({"session.timeout.ms": 300_000, "heartbeat.interval.ms": 100})
    members = [start(stream.to_custom(repr)) for _ in range(2)]
    wait_until(lambda: {member.health().state for member in members} == {"idle"})
    spare = wait_until(lambda: [member for member in members if not owned(member)])[0]
    spare.close()
    with closing(Cluster(topic.config)) as cluster:
        wait_until(lambda: len(cluster.members(topic.group)) == 1)


def test_twenty_rebalances_with_work_in_flight_lose_and_reorder_nothing(
    source, protocol, plain_probe, start
):
    topic = source(4).fill(range(4000), key=lambda n: str(n % 40))
    assign_without_delay(topic)
    sink = plain_probe(delay=lambda _: 0.05)
    stream = topic.stream(protocol).with_backpressure(40).with_concurrency(4)

    async def to_the_loop(value):
        return value

    # One member on each driver, and one sink to see both.
    staying = start(stream.to_custom(sink))
    for _ in range(10):
        leave(join(start, stream.pipe(to_the_loop).to_custom(sink), staying, 4), staying, 4)
    assert len(sink.done) < 4000
    sink.delay = lambda _: 0

    topic.wait_for_commit()
    assert set(sink.values()) == set(range(4000))
    assert sink.lanes_out_of_order() == []
    assert sink.overlaps == []
    assert (staying.metrics().in_flight, staying.metrics().lag, staying.error) == (0, 0, None)


def test_partition_paused_by_backpressure_flows_again_when_it_comes_back(
    source, protocol, async_probe, start
):
    topic = source(2).fill(range(400), key="hot", partition=lambda n: n % 2)
    sink = async_probe(hold=lambda _: True)
    stream = topic.stream(protocol).with_backpressure(20).with_drain_timeout(shutdown=0, revoke=0)
    staying = start(stream.to_custom(sink))
    wait_until(lambda: any("backpressure" in p.paused_by for p in staying.health().partitions))
    wait_until(lambda: "backpressure" in staying.health().paused_by)

    leave(join(start, stream.to_custom(sink), staying, 2), staying, 2)
    sink.release()

    topic.wait_for_commit()
    assert set(sink.values()) == set(range(400))


def test_pause_holds_across_rebalances_and_for_new_partitions(source, protocol, plain_probe, start):
    topic = source(2)
    paused_sink, other_sink = plain_probe(), plain_probe()
    other = start(topic.stream(protocol).to_custom(other_sink))
    paused = join(start, topic.stream(protocol).to_custom(paused_sink), other, 2)
    paused.pause()
    leave(other, paused, 2)

    topic.fill(range(10))
    wait_until(lambda: paused.metrics().lag == 10)
    assert paused.metrics().messages_received == 0
    assert [p.paused_by for p in paused.health().partitions] == [("user",), ("user",)]

    paused.resume()
    topic.wait_for_commit()
    assert sorted(paused_sink.values()) == list(range(10))


@pytest.mark.parametrize(
    ("protocol", "driver"),
    [("eager", "threads"), ("cooperative", "loop"), ("kip848", "threads"), ("kip848", "loop")],
)
def test_revoke_drains_running_calls_starts_no_more_and_commits_before_handing_over(
    source, protocol, probe, start
):
    topic = source(2).fill(range(2), key="slow", partition=lambda n: n)
    topic.fill(range(2, 2000), key="busy", partition=lambda n: n % 2)
    old = probe(hold=lambda record: record.key == b"slow", delay=lambda _: 0.01)
    new, revoked = probe(), []
    stream = topic.stream(PROTOCOLS[protocol]).with_commit_interval(60)
    stream = stream.with_drain_timeout(revoke=60)
    start(stream.on_revoked(revoked.extend).to_custom(old))
    wait_until(lambda: {record.partition for record in old.done} == {0, 1})
    start(stream.to_custom(new))

    if protocol == "eager":  # every partition leaves, so only a lull shows the drain
        wait_until(lambda: has_lull(old))
    else:  # the partition that stays goes on
        mark = len(old.done) + 40
        wait_until(lambda: len(old.done) > mark and len({r.partition for r in old.done[-40:]}) == 1)
    assert (revoked, new.started, len(old.done) < 1900) == ([], [], True)
    old.delay = lambda _: 0
    old.release()

    wait_until(lambda: len({*old.values(), *new.values()}) == 2000)
    assert sorted(old.values() + new.values()) == list(range(2000))
    assert (bool(revoked), bool(new.done), old.interrupted) == (True, True, [])


def has_lull(sink):
    before = len(sink.started)
    time.sleep(0.5)
    return len(sink.started) == before


def test_thread_that_outlasts_the_drain_moves_no_offset_and_overlaps_no_redelivery(
    source, on_driver, plain_probe, start
):
    topic = source(2).fill(range(4), key="hot", partition=lambda n: n % 2)
    step, sink = plain_probe(hold=lambda _: True), plain_probe(hold=lambda _: True)
    stream = topic.stream(PROTOCOLS["eager"]).with_drain_timeout(shutdown=0.1, revoke=0.1)
    staying = start(stream.pipe(on_driver(int)).peek(step, record=True).to_custom(sink))
    step.wait_for_running(2)
    visitor = stream.to_custom(plain_probe(hold=lambda _: True))
    leave(join(start, visitor, staying, 2), staying, 2)
    wait_until(lambda: staying.metrics().in_flight == 4)
    assert len(step.started) == 2

    step.release()
    sink.wait_for_running(2)
    wait_until(lambda: len(step.done) == 4)
    assert sorted(record.value for record in step.done) == [0, 0, 1, 1]
    assert (len(sink.started), step.overlaps) == (2, [])
    assert topic.committed() == {0: 0, 1: 0}

    sink.release()
    topic.wait_for_commit()
    assert sorted(sink.values()) == [0, 1, 2, 3]
    assert staying.metrics().processing_errors == 0


def test_async_call_that_outlasts_the_drain_is_cancelled_and_is_no_failure(
    source, async_probe, start
):
    topic = source(2).fill(range(2))
    sink, failures = async_probe(hold=lambda _: True), []
    stream = topic.stream(PROTOCOLS["cooperative"]).with_drain_timeout(revoke=0.1)
    first = start(stream.on_failed(failures.append).to_custom(sink))
    sink.wait_for_running(2)

    second = join(start, stream.to_custom(sink), first, 2)
    wait_until(lambda: len(sink.started) == 3)
    assert [record.partition for record in sink.interrupted] == owned(second)
    assert topic.committed() == {0: 0, 1: 0}

    sink.release()
    topic.wait_for_commit()
    assert (sorted(sink.values()), failures, first.error) == ([0, 1], [], None)


def test_stop_cuts_a_long_revoke_drain_short(source, async_probe, start):
    topic = source(2).fill(range(400), key=lambda n: str(n < 2), partition=lambda n: n % 2)
    sink = async_probe(hold=lambda record: record.offset == 0, delay=lambda _: 0.05)
    stream = topic.stream(PROTOCOLS["eager"]).with_drain_timeout(revoke=100)
    draining = start(stream.to_custom(sink))
    sink.wait_for(2)
    start(stream.to_custom(repr))
    wait_until(lambda: has_lull(sink))

    draining.stop(0.5)
    assert draining.await_shutdown(10)
    topic.wait_for_commit()


def test_call_longer_than_the_max_poll_interval_causes_no_rebalance(source, probe, start):
    topic = source().fill(range(200), key="hot")
    limits = {"max.poll.interval.ms": 1500, "session.timeout.ms": 1500}
    sink, changes = probe(delay=lambda record: 2.5 * (record.offset == 0)), []
    stream = topic.stream(PROTOCOLS["cooperative"] | limits).with_backpressure(10)
    start(stream.on_assigned(changes.append).on_revoked(changes.append).to_custom(sink))

    topic.wait_for_commit()
    assert changes == [[(topic.name, 0)]]
    assert sink.values() == list(range(200))


def test_member_that_lost_its_partition_does_not_rewind_the_new_owner(
    source, program, plain_probe, start
):
    topic = source().fill(range(10), key="hot")
    frozen = program(
        topic,
        """
        def sink(n):
            say("running", n)
            time.sleep(0.3)

        stream = stream.on_revoked(lambda _: say("lost")).with_commit_interval(0.01)
        stream.to_custom(sink).run()
        """,
        KPIPE_KAFKA_SESSION_TIMEOUT_MS="1500",
        KPIPE_KAFKA_HEARTBEAT_INTERVAL_MS="100",
    )
    frozen.wait_for("running 1")
    frozen.process.send_signal(signal.SIGSTOP)
    start(topic.stream(PROTOCOLS["cooperative"]).to_custom(plain_probe()))
    topic.wait_for_commit()

    frozen.process.send_signal(signal.SIGCONT)
    frozen.wait_for("lost")
    frozen.process.terminate()
    assert frozen.process.wait(30) == 0
    assert topic.committed() == {0: 10}
