from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from kpipe import Position
from kpipe.decisions.policy import Policy
from tests.decisions.rig import Rig

ranges = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=6)
short_ranges = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 5)), max_size=6).map(
    lambda spans: [(start, start + length) for start, length in spans]
)
logs = st.lists(st.sampled_from([1, 1, 1, 2, 5]), min_size=1, max_size=30).map(
    lambda steps: [offset - 1 for offset in accumulate(steps)]
)


def covered(position):
    return {offset for offset in range(200) if position.covers(offset)}


def is_normal(position):
    edges = [position.offset, *(edge for span in position.settled for edge in span)]
    return all(low < high for low, high in pairwise(edges))


@given(st.integers(0, 30), ranges, ranges)
def test_including_is_the_union_in_its_shortest_form(offset, first, second):
    position = Position(offset, leader_epoch=7, topic_id="id").including(first).including(second)
    added = {number for span in first + second for number in range(*span)}
    assert covered(position) == set(range(offset)) | added
    assert is_normal(position)
    assert position.topic_id == "id"
    assert position.leader_epoch == (7 if position.offset == offset else None)


@given(logs, st.integers(0, 5), short_ranges, st.none() | st.integers(5, 60), st.data())
def test_position_covers_exactly_what_is_settled_or_no_record(log, first, restored, stop_at, data):
    start = Position(first).including(restored)
    rig = Rig("parallel")
    ledger = rig.assign(0, start, stop_at)
    to_run = {at for at in log if not start.covers(at) and (stop_at is None or at < stop_at)}
    read, queued, unsettled = 0, [], set()
    while read < len(log) or unsettled:
        options = ["read"] * (read < len(log)) + ["take"] * bool(queued)
        action = data.draw(st.sampled_from(options + ["finish"] * bool(rig.running)))
        if action == "read":
            again, more = data.draw(st.integers(0, min(read, 2))), data.draw(st.integers(1, 6))
            rig.admit(0, [(at, None) for at in log[read - again : read + more]])
            new = [at for at in log[read : read + more] if at in to_run]
            read, queued, unsettled = min(read + more, len(log)), queued + new, unsettled | {*new}
        elif action == "take":
            assert rig.take() == (0, queued.pop(0))
        else:
            place = data.draw(st.sampled_from(sorted(rig.running)))
            rig.finish(place)
            unsettled.remove(place[1])
        position = ledger.position()
        settled = {at for at in log[:read] if at in to_run} - unsettled
        assert covered(position) & {*log} == (covered(start) & {*log}) | settled
        assert position.offset == min(unsettled, default=position.offset)
        assert is_normal(position)
        assert len(ledger) == rig.scheduler.counts.unsettled == len(unsettled)
    assert rig.take() is None
    assert rig.scheduler.counts.unsettled_bytes == 0
    assert ledger.position().offset > max(to_run, default=-1)


@given(logs, st.integers(0, 200))
def test_skipping_to_the_end_passes_no_unsettled_record_and_never_goes_back(log, end):
    rig = Rig("parallel")
    ledger = rig.assign(0)
    rig.admit(0, [(at, None) for at in log])
    ledger.skip_to(end)
    assert not covered(ledger.position()) & {*log}
    for place in rig.take_all():
        rig.finish(place)
    assert ledger.position() == Position(max(end, log[-1] + 1))
    assert ledger.next_offset == max(end, log[-1] + 1)


def test_idle_keys_are_forgotten_but_not_one_that_overtook_an_unsettled_record():
    rig = Rig(policy=Policy(hands_over=True))
    ledger = rig.assign(0)
    rig.admit(0, [(0, b"slow")])
    rig.take()
    ledger.note_settled(rig.running[0, 0].lane, 1)
    for offset in range(2, 1000):
        rig.admit(0, [(offset, b"%d" % offset)])
        rig.finish(rig.take())
    assert len(ledger._newest_settled) < 50
    assert ledger.position() == Position(0)
