from hypothesis import given
from hypothesis import strategies as st

from kpipe import Unavailable
from kpipe.decisions.policy import Policy, Retry
from tests.decisions.rig import Rig

modes = st.sampled_from(["key_ordered", "sequential", "parallel"])
keys = st.sampled_from([b"a", b"b", b"c", b"", None])
logs = st.lists(st.lists(keys, min_size=1, max_size=10), min_size=1, max_size=3)


def admit_all(rig, mode, logs):
    """Returns the model: each lane's places, oldest first."""
    lanes = {}
    for number, log in enumerate(logs):
        rig.assign(number)
        rig.admit(number, enumerate(log))
        for offset, key in enumerate(log):
            lane = {"key_ordered": key, "sequential": None, "parallel": offset}[mode]
            lanes.setdefault((number, lane), []).append((number, offset))
    return list(lanes.values())


def settle(rig, lanes, place):
    rig.finish(place)
    next(lane for lane in lanes if lane and lane[0] == place).pop(0)


@given(modes, logs, st.data())
def test_the_head_of_every_lane_runs_unless_it_waits_for_its_retry(mode, logs, data):
    rig = Rig(mode, Policy(retry=Retry(retries=1000, backoff=1)))
    lanes, waiting = admit_all(rig, mode, logs), set()
    while any(lanes):
        rig.take_all()
        assert set(rig.running) == {lane[0] for lane in lanes if lane} - waiting
        action = data.draw(st.sampled_from(["succeed", "succeed", "fail", "wait"]))
        if action == "wait" or not rig.running:
            rig.wait(10)
            waiting.clear()
            continue
        place = data.draw(st.sampled_from(sorted(rig.running)))
        if action == "succeed":
            settle(rig, lanes, place)
        else:
            rig.finish(place, data.draw(st.sampled_from([ValueError(), Unavailable()])))
            waiting.add(place)
    assert rig.scheduler.counts.processed == sum(map(len, logs))


@given(logs, st.integers(1, 4), st.data())
def test_max_keys_is_used_in_full_and_never_passed(logs, limit, data):
    rig = Rig(max_lanes=limit)
    lanes = admit_all(rig, "key_ordered", logs)
    while heads := {lane[0] for lane in lanes if lane}:
        rig.take_all()
        assert set(rig.running) <= heads
        assert len(rig.running) == min(limit, len(heads))
        settle(rig, lanes, data.draw(st.sampled_from(sorted(rig.running))))


@given(st.lists(keys, min_size=1, max_size=10), st.integers(1, 3), st.data())
def test_a_call_that_was_cut_off_holds_its_lane_across_reassignments(log, times, data):
    rig = Rig()
    lanes = admit_all(rig, "key_ordered", [log])
    rig.take_all()
    stragglers, rig.running = rig.running, {}
    for _ in range(times):
        rig.scheduler.remove(rig.partitions[0], rig.now)
        admit_all(rig, "key_ordered", [log])
        assert rig.take() is None
    for place in data.draw(st.permutations([lane[0] for lane in lanes])):
        rig.end(stragglers[place])
        assert rig.take_all() == [place]
    assert rig.partitions[0].ledger.position().offset == 0


@given(st.integers(2, 5), st.data())
def test_a_partition_with_nothing_running_gets_the_next_worker(count, data):
    rig = Rig("parallel")
    admit_all(rig, "parallel", [[None] * 40] * count)
    for _ in range(30):
        if rig.running and data.draw(st.booleans()):
            rig.finish(data.draw(st.sampled_from(sorted(rig.running))))
        else:
            idle = set(range(count)) - {number for number, _ in rig.running}
            number, _ = rig.take()
            assert number in idle or not idle
