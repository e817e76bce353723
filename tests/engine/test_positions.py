"""Where reading starts and ends: `with_range` and `with_offset_store`."""

from datetime import UTC, datetime, timedelta
from queue import Queue

import pytest
from confluent_kafka.admin import NewPartitions

import kpipe
from kpipe_memory_offsets.store import MappingStore
from tests.bed.waiting import wait_until
from tests.engine.probes import catch_up, logged


def hour(n):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=n)


@pytest.fixture
def hourly(source):
    """The third partition is empty."""
    return source(3).fill(
        range(10), partition=lambda n: n % 2, timestamp=lambda n: int(hour(n).timestamp() * 1000)
    )


def read_range(stream, **bounds):
    values = []
    stream.with_range(**bounds).to_custom(values.append).run()
    return sorted(values)


def test_range_takes_its_start_leaves_its_end_and_stops_by_itself(hourly):
    assert read_range(hourly.stream(), start=hour(3), end=hour(7)) == [3, 4, 5, 6]
    assert hourly.committed() == {0: 4, 1: 3, 2: 0}
    assert sorted(catch_up(hourly.stream())) == [7, 8, 9]


@pytest.mark.parametrize(
    ("start", "end", "values"),
    [
        ("earliest", "latest", list(range(10))),
        ("latest", "latest", []),
        (hour(9), hour(50), [9]),
        (hour(20), "latest", []),
        ("earliest", hour(-1), []),
    ],
)
def test_range_outranks_the_reset_policy_and_may_be_empty(hourly, start, end, values):
    stream = hourly.stream({"auto.offset.reset": "error"})
    assert read_range(stream, start=start, end=end) == values


def test_stored_offsets_win_over_the_start_of_a_range(hourly):
    assert read_range(hourly.stream(), end=hour(6)) == list(range(6))
    assert read_range(hourly.stream(), start="earliest", end=hour(3)) == []
    assert read_range(hourly.stream(), start=hour(9), end="latest") == [6, 7, 8, 9]


@pytest.mark.parametrize("kind", ["dict", "memory", "disk"])
def test_empty_store_falls_back_to_kafka_and_mirrors_its_saves_there(source, tmp_path, kind):
    topic = source().fill(range(3))
    catch_up(topic.stream())
    topic.fill([3, 4])
    store = {} if kind == "dict" else kind
    options = {"path": tmp_path / "offsets"} if kind == "disk" else {}

    assert sorted(catch_up(topic.stream().with_offset_store(store, **options))) == [3, 4]
    assert topic.committed() == {0: 5}


def test_position_in_the_store_wins_over_kafkas(source):
    topic, store = source().fill(range(3)), {}
    catch_up(topic.stream().with_offset_store(store))
    assert sorted(catch_up(topic.fill([3, 4]).stream())) == [3, 4]
    assert sorted(catch_up(topic.stream().with_offset_store(store))) == [3, 4]


class FailingStore(MappingStore):
    def __init__(self, **faults):
        super().__init__({})
        self.faults = faults

    def claim(self, group, partitions):
        if fault := self.faults.get("claim"):
            raise fault
        return super().claim(group, partitions)

    def save(self, group, claims):
        if fault := self.faults.get("save"):
            raise fault
        super().save(group, claims)


def test_partition_waits_for_its_claim_while_the_store_is_down(source, start):
    topic, values = source().fill(range(3), key="one"), []
    store = FailingStore(claim=kpipe.Unavailable("no answer"))
    handle = start(topic.stream().with_offset_store(store).to_custom(values.append))
    wait_until(lambda: "no answer" in str(handle.health().problems))
    assert (values, topic.committed(), handle.is_healthy()) == ([], {}, True)

    store.faults.clear()
    topic.wait_for_commit()
    assert values == [0, 1, 2]


def test_kafka_is_never_ahead_of_a_store_that_cannot_save(source, start):
    topic, store = source().fill([0]), FailingStore()
    handle = start(topic.stream().with_offset_store(store).to_custom(repr))
    topic.wait_for_commit()
    store.faults["save"] = kpipe.Unavailable("no answer")

    topic.fill([1])
    wait_until(lambda: "no answer" in str(handle.health().problems))
    assert topic.committed() == {0: 1}
    store.faults.clear()
    topic.wait_for_commit()


def test_refused_save_voids_only_the_partitions_that_were_claimed(kafka, source, start, caplog):
    topic, store = source().fill([0]), FailingStore()
    stream = topic.stream({"topic.metadata.refresh.interval.ms": 200})
    handle = start(stream.with_offset_store(store).to_custom(repr))
    topic.wait_for_commit()
    store.faults["claim"] = kpipe.Unavailable("no answer")
    kafka.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result(30)
    wait_until(lambda: len(handle.health().partitions) == 2)

    store.faults["save"] = kpipe.Fenced("it names no partition")
    topic.fill([1], partition=0)
    wait_until(lambda: logged(caplog, "another consumer claimed"))
    store.faults.clear()

    topic.wait_for_commit({0: 2, 1: 0})
    [warning] = logged(caplog, "another consumer claimed")
    assert str(kpipe.Partition(topic.name, 0)) in warning


def test_a_stop_that_waits_for_the_store_says_so(source, start, caplog):
    topic, store = source().fill([0]), FailingStore()
    handle = start(topic.stream().with_offset_store(store).to_custom(repr))
    topic.wait_for_commit()
    store.faults["save"] = kpipe.Unavailable("no answer")
    topic.fill([1])
    wait_until(lambda: handle.metrics().messages_processed == 2)

    handle.stop()
    wait_until(lambda: logged(caplog, "It waits for Kafka, the offset store"))
    store.faults.clear()


def test_metrics_tell_a_job_that_reached_its_end_from_one_that_was_stopped(source):
    stream = source().fill([0]).stream()
    stuck = stream.treat_as_unavailable(ZeroDivisionError).to_custom(lambda n: 1 / n)
    assert not stuck.run(until_caught_up=True, on_start=kpipe.Handle.stop).caught_up
    assert stream.to_custom(repr).run(until_caught_up=True).caught_up


def test_a_job_whose_last_record_settles_in_the_drain_has_caught_up(source):
    handles = Queue()
    pipeline = source().fill([0]).stream().to_custom(lambda _: handles.get().stop())
    assert pipeline.run(until_caught_up=True, on_start=handles.put).caught_up


def test_broken_store_stops_the_pipeline(source):
    store = FailingStore(save=PermissionError("read-only"))
    with pytest.raises(kpipe.PipelineError, match=r"offset store.*read-only"):
        catch_up(source().fill([0]).stream().with_offset_store(store))
