from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpipe.decisions.rate import RateLimit
from tests.decisions.rig import Rig

intervals = st.sampled_from([0.0001, 0.003, 0.1, 2])
CATCH_UP_SECONDS = 0.005


def backlog(interval, burst):
    rig = Rig("parallel", rate=RateLimit(interval, burst))
    rig.assign(0)
    rig.admit(0, [(offset, None) for offset in range(120)])
    return rig


def one_by_one(rig):
    return len(rig.take_all())


def in_streaks(rig):
    rig.route.allows_streaks = True
    return in_deals(rig)


def in_deals(rig):
    lookahead, count = rig.scheduler.lookahead, 0
    while job := rig.scheduler.take(rig.now):
        lookahead.reach = lookahead.deal_size = 100
        streak, dealt = lookahead.lay_out(job, rig.now), rig.scheduler.dispatcher.dealt
        count += 1 + len(dealt) + len(list(streak.upcoming if streak else ()))
        dealt.clear()
        rig.end(job)
    return count


@pytest.mark.parametrize("start_all", [one_by_one, in_deals, in_streaks])
@given(intervals, st.integers(1, 5), st.lists(st.floats(0, 8), max_size=20))
def test_no_span_holds_more_starts_than_the_rate_and_burst(start_all, interval, burst, pauses):
    rig, starts = backlog(interval, burst), []
    for pause in (0, *pauses):
        rig.wait(pause * interval)
        starts += [rig.now] * start_all(rig)
    assert starts
    for (first, began), (last, ended) in combinations(enumerate(starts), 2):
        assert last - first + 1 <= burst + (ended - began + CATCH_UP_SECONDS) / interval + 1e-6


@given(intervals, st.lists(st.floats(1e-9, 0.004), min_size=1))
def test_timers_that_fire_a_little_late_do_not_lower_the_rate(interval, delays):
    rig = backlog(interval, 1)
    for delay in delays[:2] * 60:
        rig.take_all()
        if len(rig.running) < 120:
            rig.wait(rig.wait(0) - rig.now + delay)
    assert len(rig.running) >= 60
    assert rig.now == pytest.approx(len(rig.running) * interval, abs=interval + CATCH_UP_SECONDS)


@pytest.mark.parametrize("start_all", [one_by_one, in_deals, in_streaks])
@given(st.sampled_from([0.125, 2]), st.integers(1, 20))
def test_a_lull_saves_up_exactly_one_burst(start_all, interval, burst):
    rig = backlog(interval, burst)
    for _ in range(3):
        assert start_all(rig) == burst
        rig.wait(100 * interval)
