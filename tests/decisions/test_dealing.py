"""Jobs that are taken ahead, and booked in bulk."""

import pytest

import kpipe
from kpipe.decisions.batches import Batcher
from kpipe.decisions.policy import Policy
from kpipe.decisions.tasks import Delivery, Failure
from tests.decisions.rig import Rig


class Table(Rig):
    """One worker, whose quick records have made the deals large."""

    def __init__(self, partitions=1, **options):
        super().__init__(**options)
        self.dispatcher = self.scheduler.dispatcher
        self.ledgers = [self.assign(number) for number in range(partitions)]
        for number in range(partitions):
            self.admit(number, [(offset, b"%d" % offset) for offset in range(2000)])
        for _ in range(6):
            self.end_all(self.begin(256))
            self.scheduler.catch_up(self.now)

    def begin(self, most):
        """Takes a job, and begins some of those that are dealt after it."""
        jobs, dealt = [self.scheduler.take(self.now)], self.dispatcher.dealt
        self.scheduler.lookahead.lay_out(jobs[0], self.now)
        return jobs + [dealt.popleft() for _ in range(min(most - 1, len(dealt)))]

    def end_all(self, jobs, failing=()):
        for index, job in enumerate(jobs):
            job.passed = index not in failing
            if not job.passed:
                job.open_outputs().failures += (Failure(OSError(), "step"),)
        self.dispatcher.ended.extend(jobs)


def test_jobs_that_nobody_began_run_next_and_are_not_committed():
    table = Table()
    table.end_all(jobs := table.begin(3))
    assert table.dispatcher.dealt
    table.scheduler.catch_up(table.now)
    following = jobs[-1].offset + 1
    assert table.ledgers[0].position() == kpipe.Position(following)
    assert [table.take() for _ in range(2)] == [(0, following), (0, following + 1)]


def test_a_drain_waits_only_for_the_jobs_that_began():
    table = Table()
    jobs, partitions = table.begin(3), list(table.partitions.values())
    table.scheduler.catch_up(table.now)
    assert not table.scheduler.drain(partitions, table.now)
    table.end_all(jobs)
    table.scheduler.catch_up(table.now)
    assert (table.scheduler.drain(partitions, table.now), table.take()) == (True, None)


def test_the_wait_for_a_worker_does_not_count_toward_a_dealt_jobs_timeout():
    table = Table(policy=Policy(timeout=1, skip_failed=True))
    first, _second = table.begin(2)
    table.end_all([first])
    assert table.scheduler.tick(table.now) == pytest.approx(0.01)
    table.scheduler.catch_up(0.01)
    table.wait(1.005)
    assert table.scheduler.counts.errors == 0
    table.wait(0.01)
    assert table.scheduler.counts.errors == 1


def test_the_breaker_hears_outcomes_in_the_order_that_they_ended():
    breaker = kpipe.CircuitBreaker(1.0, 3, 30)
    table = Table(policy=Policy(skip_failed=True), breaker=breaker)
    table.end_all(table.begin(6), failing={0, 1, 5})
    table.scheduler.catch_up(table.now)
    assert (table.scheduler.counts.skipped, breaker.state) == (3, "closed")


def test_a_partition_with_nothing_running_comes_first_after_many_deals():
    table = Table(partitions=4)
    table.begin(256)
    table.scheduler.catch_up(table.now)
    table.assign(4)
    table.admit(4, [(0, b"key")])
    assert table.take() == (4, 0)


@pytest.mark.parametrize("mode", ["key_ordered", "sequential"])
def test_quick_records_of_one_lane_come_to_run_in_streaks(mode):
    rig = Rig(mode)
    rig.route.allows_streaks = True
    rig.assign(0)
    rig.admit(0, [(offset, b"key") for offset in range(200)])
    for _ in range(100):
        if rig.scheduler.lookahead.lay_out(job := rig.scheduler.take(rig.now), rig.now):
            return
        rig.end(job)
    pytest.fail("every record had a job of its own")


def test_a_batch_that_has_returned_does_not_time_out_while_its_worker_waits_for_the_lock():
    rig = Rig(policy=Policy(timeout=1))
    batcher = Batcher(rig.route, 1, 0)
    rig.scheduler.dispatcher.batchers.append(batcher)
    ledger = rig.assign(0)
    rig.admit(0, [(0, b"key")])
    job = rig.running[rig.take()]
    job.open_outputs().pending.append(Delivery(job, "sink", None, batcher))
    rig.finish((0, 0))
    batch = rig.scheduler.take(rig.now)
    batch.has_returned = True
    rig.wait(2)
    rig.scheduler.finish_batch(batch, {}, rig.now)
    assert (rig.scheduler.counts.errors, ledger.position().offset) == (0, 1)
