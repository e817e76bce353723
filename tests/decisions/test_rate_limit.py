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


@given(intervals, st.integers(1, 5), st.lists(st.floats(0, 8), max_size=20))
def test_no_span_of_time_holds_more_starts_than_the_rate_and_burst(interval, burst, pauses):
    rig, starts = backlog(interval, burst), []
    for pause in (0, *pauses):
        rig.wait(pause * interval)
        starts += [rig.now for _ in rig.take_all()]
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


@given(st.sampled_from([0.125, 2]), st.integers(1, 20))
def test_a_lull_saves_up_exactly_one_burst(interval, burst):
    rig = backlog(interval, burst)
    for _ in range(3):
        assert len(rig.take_all()) == burst
        rig.wait(100 * interval)
