from hypothesis import given
from hypothesis import strategies as st

from kpipe import CircuitBreaker
from tests.decisions.rig import Rig

thresholds = st.sampled_from([0.1, 0.3, 0.5, 0.7, 1])
reports = st.lists(st.tuples(st.integers(0, 15), st.integers(0, 3)), max_size=40)


@given(thresholds, st.integers(1, 10), reports)
def test_it_opens_when_its_window_is_full_and_bad_enough(threshold, window, reports):
    breaker, outcomes, now, trips = CircuitBreaker(threshold, window, 5), [], 0, 0
    for successes, failures in reports:
        breaker.record(now, successes=successes, failures=failures)
        outcomes = (outcomes + [False] * successes + [True] * failures)[-window:]
        opens = len(outcomes) == window and 10 * sum(outcomes) >= round(10 * threshold) * window
        trips += opens
        assert (breaker.state, breaker.trips) == ("open" if opens else "closed", trips)
        if opens:
            now, outcomes = now + 5, []
            assert breaker.begin_probe(now)
            breaker.end_probe(True, now)


@given(st.lists(st.tuples(st.integers(0, 7), st.sampled_from(["fails", "hangs", "is void"]))))
def test_one_probe_reaches_the_dependency_in_each_period(probes):
    breaker, now, due = CircuitBreaker(1, 1, 5), 0, 5
    breaker.record(now, failures=1)
    for seconds, outcome in probes:
        now += seconds
        breaker.record(now, successes=3)
        assert breaker.begin_probe(now) == (now >= due)
        if now >= due:
            due = now if outcome == "is void" else now + 5
            if outcome != "hangs":
                breaker.end_probe(False if outcome == "fails" else None, now)
        assert breaker.state != "closed"


@given(st.integers(2, 6), st.data())
def test_bad_records_cannot_hold_it_open_while_one_lane_is_good(count, data):
    breaker = CircuitBreaker(1, 1, 5)
    rig = Rig(breaker=breaker)
    rig.assign(0)
    rig.admit(0, [(offset, b"%d" % offset) for offset in range(count)])
    for place in data.draw(st.permutations(rig.take_all())):
        rig.finish(place, ValueError())
    good, probed = (0, data.draw(st.integers(0, count - 1))), []
    while good not in probed:
        rig.wait(4)
        assert rig.take() is None
        rig.wait(1)
        (probe,) = rig.take_all()
        assert probe not in probed
        probed.append(probe)
        rig.finish(probe, None if probe == good else ValueError())
    assert breaker.state == "closed"
