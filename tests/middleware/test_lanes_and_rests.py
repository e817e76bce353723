import random
import threading
import time
from collections import defaultdict

import pytest

import kpipe
from tests.bed.waiting import wait_until


def test_the_distribution_orders_records_across_keys_and_frees_those_of_one_key(numbers):
    lanes, both_running = defaultdict(list), threading.Barrier(2)

    def sink(n):
        if n in (0, 10):  # one key, two lanes
            both_running.wait(20)
        time.sleep(random.Random(n).random() / 1000)
        lanes[n % 3].append(n)

    stream = numbers(300).with_distribution(lambda record: int(record.value) % 3)
    stream.to_custom(sink).run(until_caught_up=True)
    assert lanes == {lane: list(range(lane, 300, 3)) for lane in range(3)}


@pytest.mark.parametrize("bad_lane", [lambda: 1 / 0, list, lambda: float("nan")])
@pytest.mark.parametrize("bad", [1, 900])  # quick records have no jobs of their own by then
def test_a_record_with_no_lane_is_rejected_alone(numbers, bad_lane, bad):
    out, failed = [], []
    stream = numbers(1000).with_distribution(lambda r: bad_lane() if r.offset == bad else 0)
    stream = stream.with_error_handler(lambda failure: failed.append(failure) or kpipe.DROP)
    stream.to_custom(out.append).run(until_caught_up=True)
    assert out == [n for n in range(1000) if n != bad]
    assert [(f.record.offset, f.step) for f in failed] == [(bad, "with_distribution")]


def test_a_distribution_may_choose_lanes_at_random(numbers):
    out, chance = [], random.Random(1)

    def sink(n):
        if n % 300 == 0:
            time.sleep(0.01)
        out.append(n)

    stream = numbers(5000).with_distribution(lambda record: chance.randrange(50))
    stream.to_custom(sink).run(until_caught_up=True)
    assert sorted(out) == list(range(5000))


def test_a_distribution_goes_with_no_other_mode():
    with pytest.raises(kpipe.ConfigError, match="with_distribution"):
        kpipe.json("a").with_distribution(id).with_processing_mode("parallel").to_console()


def test_a_short_batch_delay_rests_after_each_polled_batch(numbers):
    times = []
    stream = numbers(6).with_max_poll_records(2).with_batch_delay(0.1)
    started = time.monotonic()
    stream.to_custom(lambda n: times.append(time.monotonic())).run(until_caught_up=True)
    assert len(times) == 6
    assert times[-1] - started >= 0.2


def test_a_long_batch_delay_pauses_and_still_commits(kafka, numbers):
    stream = numbers(6).with_max_poll_records(1).with_batch_delay(3600).with_commit_interval(0.05)
    with stream.to_custom(lambda n: None).start() as handle:
        plan = handle.plan
        wait_until(lambda: kafka.committed(plan.group, plan.topics.names[0]) == {0: 1})
        assert handle.health().paused_by == ("batch delay",)
        assert handle.metrics().messages_received == 1
