from hypothesis import given
from hypothesis import strategies as st

from kpipe.decisions.flow import Flow
from tests.decisions.rig import Rig

VALUE = b"0123456789"


class Intake(Rig):
    """A poller whose partitions never run dry."""

    def __init__(self, count, high, max_bytes=1 << 30):
        super().__init__("parallel")
        self.flow = Flow(high, high * 7 // 10, max_bytes)
        self.ledgers = [self.assign(number) for number in range(count)]

    def allowance(self, seconds_later=0.3):
        self.now += seconds_later
        counts, partitions = self.scheduler.counts, self.partitions.values()
        return self.flow.allowance(
            partitions, counts.unsettled, counts.unsettled_bytes, True, self.now
        )

    def paused(self):
        return {id.partition for id in self.flow.paused}

    def fetch(self, number, count):
        first = self.ledgers[number].next_offset
        if count and number not in self.paused():
            self.admit(number, [(at, None) for at in range(first, first + count)], VALUE)

    def settle(self, number, count):
        self.take_all()
        for place in [place for place in self.running if place[0] == number][:count]:
            self.finish(place)


turns = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 20)), max_size=80)


@given(st.integers(1, 6), st.integers(6, 50), turns)
def test_only_partitions_over_their_share_pause_and_the_total_is_bounded(count, high, turns):
    intake = Intake(count, high)
    for fetched, settled, settled_count in turns:
        allowance, paused = intake.allowance(), intake.paused()
        held = [len(ledger) for ledger in intake.ledgers]
        low = high * 7 // 10
        if sum(held) <= low:
            assert not paused
            assert allowance == high - sum(held)
        assert all(held[number] * count >= low for number in paused)
        if sum(held) >= high and allowance:
            assert paused >= {number for number in range(count) if held[number] * count >= high}
        intake.fetch(fetched % count, allowance)
        assert intake.scheduler.counts.unsettled <= 3 * high
        intake.settle(settled % count, settled_count)


@given(st.integers(1, 6), st.integers(6, 50), turns)
def test_bytes_are_bounded_once_the_size_of_records_is_known(count, records, turns):
    intake = Intake(count, 10_000, records * len(VALUE))
    for fetched, settled, settled_count in turns:
        allowance = intake.allowance()
        intake.fetch(fetched % count, allowance if intake.scheduler.counts.unsettled else 1)
        assert intake.scheduler.counts.unsettled_bytes <= 3 * intake.flow.max_bytes
        intake.settle(settled % count, settled_count)


@given(st.integers(2, 6), st.integers(12, 50), st.data())
def test_stuck_partitions_starve_no_other(count, high, data):
    intake = Intake(count, high)
    for _ in range(100):
        intake.fetch(data.draw(st.integers(1, count - 1)), intake.allowance())
    for _ in range(10):
        intake.fetch(0, intake.allowance())
        intake.settle(0, high)
    assert intake.scheduler.counts.processed >= 5


@given(st.integers(10, 100))
def test_a_short_stall_does_not_pause_and_intake_resumes_at_the_low_mark(high):
    intake = Intake(1, high)
    intake.fetch(0, intake.allowance())
    assert (intake.allowance(), intake.allowance(0.5), intake.paused()) == (0, 0, set())
    for held in range(high, high * 7 // 10, -1):
        intake.allowance(1)
        assert (len(intake.ledgers[0]), intake.paused()) == (held, {0})
        intake.settle(0, 1)
    assert intake.allowance() > 0
    assert not intake.paused()
