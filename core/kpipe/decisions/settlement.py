"""Takes a record from the end of an attempt to its settlement, its retry or the pipeline's stop."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.effects import Counts, Effect, SendDeadLetter, Stop, Warn
from kpipe.decisions.failure import Judge, is_fatal
from kpipe.decisions.parcels import Parcels
from kpipe.decisions.partition import PartitionState
from kpipe.decisions.policy import Policy
from kpipe.decisions.tasks import (
    CLOSING,
    HANDED_OVER,
    OVER,
    RUNNING,
    Chore,
    Delivery,
    Failure,
    History,
    Job,
    Notice,
    Outputs,
    Parcel,
)
from kpipe.errors import FlushFirst, Reject, describe
from kpipe.record import Record, undecoded
from kpipe.results import Failed, Filtered, Passed


class Settlement:
    def __init__(
        self, dispatcher: Dispatcher, judge: Judge, counts: Counts, effects: list[Effect]
    ) -> None:
        self.stragglers: set[Job] = set()  # given up, still running, and holding their lanes
        self.parcels = Parcels(dispatcher, counts)
        self._dispatcher = dispatcher
        self._judge = judge
        self._counts = counts
        self._effects = effects

    def finish(self, jobs: Iterable[Job], now: float) -> None:
        """These attempts' calls have returned. One that is reported again is ignored."""
        clean: list[Job] = []
        timed, probes = self._dispatcher.timed, self._dispatcher.probes
        for job in jobs:
            partition = job.partition
            if job.stage != RUNNING:
                if job in self.stragglers:
                    self.stragglers.remove(job)
                    self.release(partition, job.lane)
                continue
            job.stage = HANDED_OVER
            partition.running -= 1
            if not partition.running:
                self._dispatcher.note_idle(partition)
            if timed and not (
                partition.route.policy.timeout_covers_answer and job.awaits_receipt()
            ):
                partition.route.deadlines.pop(job, None)
            if job.outputs is None and job.history is None and job.shown is None and not probes:
                clean.append(job)
                continue
            if clean and self._dispatcher.breaker is not None:  # it must hear outcomes in order
                self._settle(clean)
                clean.clear()
            self._hand_over(job, job.outputs or job.open_outputs(), now)
        if clean:
            self._settle(clean)

    def _hand_over(self, job: Job, outputs: Outputs, now: float) -> None:
        if (
            outputs.failures
            and outputs.pending
            and any(failure.sink is None for failure in outputs.failures)
        ):
            # A step failed, so the next attempt makes all the outputs again.
            outputs.pending = [output for output in outputs.pending if output.batcher is None]
        for output in outputs.pending:
            if output.batcher is not None:
                output.batcher.add((output,), job.partition.id, (job.lane,), now)
                self._dispatcher.look_at(output.batcher, now)
                if self._dispatcher.probes and not outputs.failures:
                    self._judge.end_probe(job, None, now)
        waits = outputs.pending and not outputs.pending[-1].answered
        if (waits or not self._conclude_if_answered(job, outputs, now)) and not outputs.failures:
            outputs.lane_advanced = True
            self.release(job.partition, job.lane)

    def confirm(self, deliveries: Iterable[Delivery], now: float) -> None:
        """A sink's word on outputs that it was handed. Only the first word on each counts."""
        for delivery in deliveries:
            if delivery.answered:
                continue
            delivery.answered, job = True, delivery.job
            if type(job) is Parcel:
                job.unconfirmed -= 1
                if not job.unconfirmed:
                    self.parcels.settle(job)
            elif job.stage == HANDED_OVER and job.outputs is not None:
                self._conclude_if_answered(job, job.outputs, now)

    def refuse(self, delivery: Delivery, failure: Failure, now: float) -> None:
        if not delivery.answered:
            if type(delivery.job) is Parcel:
                self.parcels.unpack_all(delivery.job.partition)
            delivery.failure = failure
            self.confirm((delivery,), now)

    def _conclude_if_answered(self, job: Job, outputs: Outputs, now: float) -> bool:
        pending = outputs.pending
        while pending and pending[-1].answered:
            output = pending.pop()
            if output.failure is not None:
                outputs.failures = (output.failure, *outputs.failures)
            output.failure = None  # its traceback leads back to it
        route = job.partition.route
        if job in route.deadlines and not job.awaits_receipt():  # a batch has timeouts of its own
            del route.deadlines[job]
        if pending:
            return False
        policy = route.policy
        if job.history is not None:
            outputs.failures += job.history.given_up
        if outputs.failures and policy.best_effort:
            self._forgive_sinks(job, outputs)
        if outputs.failures:
            self.fail(job, outputs.failures, now)
            return True
        if self._dispatcher.probes:
            self._judge.end_probe(job, job.passed or None, now)
        if job.shown is None:
            self._settle((job,))
        else:
            job.stage = CLOSING
            told = observer_calls(policy, job.shown[0], bool(job.passed))
            self._dispatcher.add_chore(Chore(job.partition, told, partial(self._observed, job)))
        return True

    def _forgive_sinks(self, job: Job, outputs: Outputs) -> None:
        forgiven = [f for f in outputs.failures if f.sink is not None and not is_fatal(f.error)]
        outputs.failures = tuple(f for f in outputs.failures if f not in forgiven)
        for failure in forgiven:
            self._judge.notice(job, failure.error)
            failed = Failed(undecoded(job.message), failure.error, failure.step, 1)
            self._effects.append(Warn(None, f"{failed}. Going on, as best_effort says."))
            self._dispatcher.alert = True

    def _observed(self, job: Job, _dropped: bool) -> None:
        if job.stage == CLOSING:
            self._settle((job,))

    def _settle(self, jobs: Iterable[Job]) -> None:
        counts = self._counts
        for job in jobs:
            partition = job.partition
            if job.passed:
                counts.processed += 1
            elif job.passed is not None:  # one that was let go is counted already
                counts.filtered += 1
            counts.unsettled_bytes -= len(job.message)
            job.stage = OVER
            del partition.ledger.open[job.offset]
            if partition.can_overtake:
                partition.ledger.note_settled(job.lane, job.offset)
            if job.outputs is None or not job.outputs.lane_advanced:
                self.release(partition, job.lane)

    def release(self, partition: PartitionState, lane: Hashable) -> None:
        if (follower := partition.lanes.release(lane)) is not None:
            partition.ready.append(follower)
            self._dispatcher.offer(partition)

    def fail(self, job: Job, failures: tuple[Failure, ...], now: float) -> None:
        """Ends the attempt as failed. The record's lane is held until it runs again or settles."""
        partition, policy = job.partition, job.partition.route.policy
        failure = failures[0] if len(failures) == 1 else min(failures, key=partial(_urgency, job))
        if self._dispatcher.probes:
            blameless = isinstance(failure.error, Reject | FlushFirst)
            self._judge.end_probe(job, None if blameless else False, now)
        if job.outputs is not None and job.outputs.lane_advanced:
            partition.lanes.hold(job.lane)
        returned = job.delivered
        job = partition.replace(job)
        history = job.history = job.history or History()
        self._dispatcher.alert = True
        if isinstance(failure.error, FlushFirst):
            history.flushed = True
            self._run_after_batches(job)
            return
        if returned:
            history.delivered |= {*returned}
        if failure.sink is not None and all(other.sink is not None for other in failures):
            history.given_up = tuple(other for other in failures if other.is_final)
            again = {f.sink for f in failures} - {f.sink for f in history.given_up}
            history.delivered = frozenset(n for n in range(policy.sinks) if n not in again)
        verdict: float | BaseException
        if failure.spent_attempts:
            history.attempts += failure.spent_attempts
            verdict = failure.error
            history.last_error, history.step = describe(verdict), failure.step
        else:
            verdict = self._judge.judge(job, failure, history, now)
        if isinstance(verdict, BaseException):
            failed = Failed(undecoded(job.message), verdict, failure.step, history.attempts)
            self._fail_for_good(job, failed)
        else:
            partition.lanes.enqueue(job)
            self._judge.wait(verdict, partial(self.release, partition, job.lane), now)

    def _run_after_batches(self, job: Job) -> None:
        partition = job.partition
        release = partial(self.release, partition, job.lane)
        partition.lanes.enqueue(job)
        for batcher in partition.route.batchers:
            partition.lanes.hold(job.lane)
            batcher.when_written((partition.id, job.lane), release)
        release()
        self._dispatcher.careful = True

    def _fail_for_good(self, job: Job, failed: Failed) -> None:
        policy = job.partition.route.policy
        if is_fatal(failed.error):
            self._stop(job, failed)
        elif policy.dead_letters:
            job.stage = CLOSING
            self._effects.append(SendDeadLetter(job, failed))
        else:
            self._tell_handler(job, failed)

    def dead_letter_answered(self, job: Job, failed: Failed, error: BaseException | None) -> None:
        if job.stage != CLOSING:
            return
        if error is None:
            self._effects.append(Warn("dead letters", "Dead-lettered: ", failed))
            self._tell_handler(job, failed)
        else:
            self._stop(job, failed, f"Its dead letter could not be written: {describe(error)}")

    def _tell_handler(self, job: Job, failed: Failed) -> None:
        policy = job.partition.route.policy
        job.stage = CLOSING
        handlers = () if policy.error_handler is None else (policy.error_handler,)
        if calls := [(fn, failed) for fn in (*policy.on_result, *handlers)]:
            then = partial(self._let_go_or_stop, job, failed)
            self._dispatcher.add_chore(Chore(job.partition, calls, then))
        else:
            self._let_go_or_stop(job, failed, False)

    def _let_go_or_stop(self, job: Job, failed: Failed, dropped: bool) -> None:
        policy = job.partition.route.policy
        if job.stage != CLOSING:
            return
        if policy.dead_letters:
            self._counts.dead_lettered += 1
        elif dropped and policy.error_handler is not None:
            self._counts.skipped += 1
        elif policy.skip_failed:
            self._counts.skipped += 1
            self._effects.append(Warn(None, f"Record skipped: {failed}"))
        else:
            handled = "The error handler did not return kpipe.DROP." if policy.error_handler else ""
            self._stop(job, failed, handled)
            return
        job.passed = None
        self._settle((job,))
        job.partition.let_go(job.offset)

    def _stop(self, job: Job, failed: Failed, detail: str = "") -> None:
        """The record stays unsettled and keeps its lane, and nothing more starts."""
        job.stage = OVER
        for partition in self._dispatcher.partitions.values():
            partition.draining = True
        self._effects.append(Stop(failed, detail))
        self._dispatcher.alert = True


def observer_calls(policy: Policy, record: Record[Any], passed: bool) -> list[Notice]:
    """Who hears of a record that did not fail, and what."""
    result = Passed(record) if passed else Filtered(record)
    calls: list[Notice] = [(fn, result) for fn in policy.on_result]
    return calls if passed else [(fn, record) for fn in policy.on_filtered] + calls


def _urgency(job: Job, failure: Failure) -> int:
    """Ranks several sinks' failures, so that no sink that can still succeed is given up."""
    if is_fatal(failure.error):
        return 0
    if failure.is_final:
        return 3
    return 1 if job.partition.route.policy.is_outage(failure.error) else 2
