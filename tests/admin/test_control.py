import threading
from datetime import UTC, datetime

import pytest

import kpipe
from kpipe_admin import Refused, Target
from tests.bed.waiting import wait_until


def test_a_group_is_listed_paused_stopped_and_started(site, caplog):
    handles = site.start(instances=2)
    site.produce(range(10))
    wait_until(lambda: site.committed() == {0: 5, 1: 5})

    outcome = site.connect().switch("pause", site.target, by="the test")
    assert [ack.ok for ack in outcome.acks] == [True, True]
    assert [handle.health().state for handle in handles] == ["paused"] * 2
    assert caplog.text.count("the test asked for pause: done") == 2
    site.produce(range(10, 16))
    wait_until(lambda: site.fleet.consumers()[0].lag == 6)
    [consumer] = site.fleet.consumers()
    assert (consumer.group, consumer.topics) == (site.group, [site.topic])
    assert len({partition.instance for partition in consumer.partitions}) == 2
    assert "Paused by an operator" in site.findings()
    assert len(site.seen) == 10

    assert site.fleet.switch("stop", site.target).ok
    described = site.kafka.admin.describe_consumer_groups
    wait_until(lambda: not described([site.group])[site.group].result().members)
    assert [instance.state for instance in site.instances()] == ["stopped"] * 2
    assert all(handle.is_healthy() for handle in handles)
    with pytest.raises(Refused, match="holds a partition"):
        site.fleet.plan_move(site.target, "earliest")

    assert site.fleet.switch("resume", site.target).ok
    assert site.fleet.switch("start", site.target).ok
    wait_until(lambda: site.committed() == {0: 8, 1: 8})
    assert site.fleet.switch("restart", site.target).ok
    site.produce(range(16, 20))
    wait_until(lambda: site.committed() == {0: 10, 1: 10})
    assert sorted(site.seen) == list(range(20))

    handles[0].close()
    wait_until(lambda: len(site.instances()) == 1, timeout=5)


def test_a_command_touches_only_its_topic_or_consumer(site):
    other = site.kafka.topic()
    [both] = site.start(site.stream([site.topic, other]).with_name("both"))
    [single] = site.start(site.stream(config=site.kafka.config()).with_name("single"))

    assert len(site.fleet.switch("pause", Target(topic=other)).acks) == 1
    assert {p.partition.topic for p in both.health().partitions if p.paused_by} == {other}
    assert site.fleet.set_workers(Target(consumer="single"), 3).ok
    assert (both.metrics().concurrency, single.metrics().concurrency) == (256, 3)
    with pytest.raises(Refused, match="Several groups"):
        site.fleet.plan_move(Target(topic=site.topic), "latest")
    with pytest.raises(Refused, match=r"No running instance matches group 'typo'.*single"):
        site.fleet.switch("pause", Target(group="typo"))
    with pytest.raises(Refused, match="Name a group"):
        site.fleet.switch("pause", Target())


def test_a_rewind_to_a_date_is_previewed_and_then_reaches_each_owner(site):
    now = int(datetime.now(UTC).timestamp())
    site.produce(range(10), timestamp=lambda n: (now - 100 + n) * 1000)
    site.start(instances=2)
    wait_until(lambda: site.committed() == {0: 5, 1: 5})

    plan = site.fleet.plan_move(site.target, datetime.fromtimestamp(now - 94, UTC))
    assert [(move.partition, move.offset) for move in plan.moves] == [(0, 3), (1, 3)]
    assert len(site.seen) == 10
    outcome = site.fleet.move(plan)
    assert outcome.ok
    assert [len(ack.moved) for ack in outcome.acks] == [1, 1]
    wait_until(lambda: len(site.seen) == 14)
    assert sorted(site.seen[10:]) == [6, 7, 8, 9]

    with pytest.raises(Refused, match="has no offset 6"):
        site.fleet.plan_move(site.target, 6, [0])
    plan.moves[0].offset = 99
    with pytest.raises(Refused, match="has no offset 99"):
        site.fleet.move(plan)


@pytest.mark.parametrize(("to", "offset"), [("earliest", 0), ("latest", 10)])
def test_work_in_flight_does_not_overwrite_a_new_position(site, to, offset):
    release = threading.Event()

    def sink(n):
        if n == 8:
            release.wait(30)
        site.seen.append(n)

    site.produce(range(20))
    [handle] = site.start(sink=sink)
    wait_until(lambda: len(site.seen) == 19 and site.committed() == {0: 4, 1: 10})
    site.fleet.switch("pause", site.target)
    assert site.fleet.move(site.fleet.plan_move(site.target, to)).ok
    assert site.committed() == {0: offset, 1: offset}
    release.set()
    wait_until(lambda: 8 in site.seen)
    handle.close()
    assert site.committed() == {0: offset, 1: offset}

    site.started = 0
    site.start()
    site.produce([20, 21])
    wait_until(lambda: site.committed() == {0: 11, 1: 11})
    assert sorted(site.seen[20:]) == list(range(2 * offset, 22))


def test_dead_letters_are_listed_and_replayed_once(site):
    broken = {1: "no stock", 2: "no stock", 3: "no address"}

    def sink(n):
        if n in broken:
            raise kpipe.Reject(broken.pop(n))
        site.seen.append(n)

    site.start(site.stream().with_dead_letter_topic(site.kafka.topic()), sink, instances=2)
    site.produce(range(6))
    wait_until(lambda: site.committed() == {0: 3, 1: 3})
    [ack] = site.fleet.dead_letters(site.target).acks
    assert {letter.key: letter.error for letter in ack.letters.latest} == {
        "1": "kpipe.Reject: no stock",
        "2": "kpipe.Reject: no stock",
        "3": "kpipe.Reject: no address",
    }

    [ack] = site.fleet.replay(site.target, "stock").acks
    assert ack.detail == "republished 2 letters to the source"
    wait_until(lambda: sorted(site.seen) == [0, 1, 2, 4, 5])
    [ack] = site.fleet.replay(site.target, "stock").acks
    assert ack.detail == "republished 0 letters to the source"
    assert site.fleet.dead_letters(site.target).acks[0].letters.waiting == 1


def test_an_instance_that_ends_on_an_error_says_why(site):
    [handle] = site.start(sink=lambda n: 1 / n)
    site.produce([0])
    wait_until(lambda: "ZeroDivisionError" in site.findings() and site.instances()[0].ended)
    with pytest.raises(Refused, match="No running instance"):
        site.fleet.switch("pause", site.target)
    with pytest.raises(kpipe.PipelineError):
        site.stack.close()
    assert not handle.is_healthy()
