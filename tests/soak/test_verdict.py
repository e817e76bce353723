"""The verdict can fail, and does not fail on warming up or on bursts."""

import pytest

from tests.soak.verdict import ALLOWED_GROWTH, by_thirds, objections


def judge(name, gauge, records=lambda second: second + 1):
    samples = [
        {"gauges": {name: gauge(second)}, "counters": {"records": records(second)}}
        for second in range(90)
    ]
    return objections(by_thirds(samples))


@pytest.mark.parametrize("name", ALLOWED_GROWTH)
def test_steady_growth_is_a_leak(name):
    assert judge(name, lambda second: 100 + second) == [f"{name} grew from 137 to 167"]


@pytest.mark.parametrize("name", ALLOWED_GROWTH)
def test_warming_up_and_bursts_are_level(name):
    assert judge(name, lambda second: 100 + min(second, 30)) == []
    assert judge(name, lambda second: 500 if second > 70 else 100) == []


@pytest.mark.parametrize(
    ("name", "limit"), [("RSS, MiB", 21), ("threads", 24), ("file descriptors", 22)]
)
def test_the_allowance_ends_where_the_rule_says(name, limit):
    assert not judge(name, lambda second: 20 if second < 60 else limit)
    assert judge(name, lambda second: 20 if second < 60 else limit + 1)


def test_a_process_that_stopped_working_does_not_pass():
    stalled = judge("threads", lambda _: 10, records=lambda second: min(second, 50))
    assert stalled == ["a third of the run had no records"]
