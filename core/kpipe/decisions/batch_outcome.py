"""Decides what follows a call of a batch sink: confirm, halve, send again or give up."""

from collections.abc import Mapping
from functools import partial

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.failure import Judge, is_fatal
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.tasks import HANDED_OVER, OVER, Batch, BatchLanes, Delivery, Failure, History
from kpipe.errors import Reject

# After this many halvings with no success in any batch, the sink is taken to fail on everything,
# and each part that is left gets one call. Finding one bad record among a million takes 20.
_MOST_FRUITLESS_SPLITS = 24


class _Stalled:
    """The lanes of a batch that cannot go on at once."""

    batch: Batch  # their own, once the call has returned

    def __init__(self, now: float) -> None:
        self.lanes: BatchLanes = {}
        self.resend: list[Delivery] = []
        self.until = now
        self.undecided = 1  # the call's return, and each record that may yet stop the pipeline


class BatchOutcome:
    def __init__(self, dispatcher: Dispatcher, judge: Judge, settlement: Settlement) -> None:
        self._dispatcher = dispatcher
        self._judge = judge
        self._settlement = settlement

    def finish(
        self, batch: Batch, failed: Mapping[int, BaseException] | BaseException, now: float
    ) -> None:
        """The call returned, with the errors of some records by index, or raised."""
        batch.batcher.running.remove(batch)
        self._dispatcher.careful = True
        self._dispatcher.alert |= failed != {} or batch.after_return is not None
        if batch.after_return is not None:
            batch.after_return()
            batch.after_return = None
            return
        batch.batcher.route.deadlines.pop(batch, None)
        batch.resent = True
        if batch.successes_seen < batch.batcher.successes:
            batch.successes_seen, batch.fruitless_splits = batch.batcher.successes, 0
        if isinstance(failed, BaseException):
            self._judge.end_probe(batch, None if isinstance(failed, Reject) else False, now)
            if self._may_halve(batch, failed):
                self._halve(batch, failed, now)
                return
            failed = dict.fromkeys(range(len(batch.sending)), failed)
        elif len(failed) < len(batch.sending):
            batch.batcher.successes += 1
            self._judge.end_probe(batch, True, now)
        else:
            bad_data = all(isinstance(error, Reject) for error in failed.values())
            self._judge.end_probe(batch, None if bad_data else False, now)
        self._proceed(batch, self._answer(batch, failed, now))
        self._dispatcher.look_at(batch.batcher, now)

    def time_out(self, batch: Batch, error: BaseException, now: float) -> None:
        """Fails the attempt now. Nothing else of its lanes is sent until the call returns."""
        batch.stage = OVER
        self._judge.end_probe(batch, False, now)
        failed = dict.fromkeys(range(len(batch.sending)), error)
        batch.after_return = partial(self._proceed, batch, self._answer(batch, failed, now))

    def _may_halve(self, batch: Batch, error: BaseException) -> bool:
        if len(batch.sending) == 1 or is_fatal(error):
            return False
        if isinstance(error, Reject):
            return True
        outage = batch.batcher.route.policy.is_outage(error)
        return not outage and batch.fruitless_splits < _MOST_FRUITLESS_SPLITS

    def _halve(self, batch: Batch, error: BaseException, now: float) -> None:
        part = batch.parts.pop()
        batch.parts += part[len(part) // 2 :], part[: len(part) // 2]
        if self._dispatcher.tripped:
            # The other lanes have their turn at probing first.
            self._judge.wait(0, partial(batch.batcher.proceed, batch), now)
        else:
            batch.fruitless_splits += not isinstance(error, Reject)
            batch.batcher.proceed(batch)

    def _answer(self, batch: Batch, failed: Mapping[int, BaseException], now: float) -> _Stalled:
        policy, settlement = batch.batcher.route.policy, self._settlement
        stalled = _Stalled(now)
        outage: BaseException | None = None
        judged = History()  # of the record that `outage` was judged for
        for partition in dict.fromkeys(batch.sending[index].job.partition for index in failed):
            settlement.parcels.unpack_all(partition)
        part, confirmed_up_to = batch.parts.pop(), 0
        for index in sorted(failed):
            settlement.confirm(part[confirmed_up_to:index], now)
            output, confirmed_up_to = part[index], index + 1
            if output.job.stage != HANDED_OVER or output.answered:
                settlement.confirm((output,), now)
                continue
            error = failed[index]
            failure = Failure(error, output.step, output.sink)
            if policy.best_effort and not is_fatal(error):
                settlement.refuse(output, failure, now)
                continue
            history = output.history = output.history or History()
            if error is outage:  # one outage, however many records were in the call
                history.last_error, history.step = judged.last_error, judged.step
                history.outages = judged.outages
                verdict: float | BaseException = 0.0
            else:
                outages = history.outages
                verdict = self._judge.judge(output.job, failure, history, now)
                if history.outages > outages:
                    outage, judged = error, history
            if isinstance(verdict, BaseException):
                failure = Failure(verdict, output.step, output.sink, history.attempts)
                self._give_up(output, failure, stalled, now)
            else:
                stalled.resend.append(output)
                stalled.lanes[output.lane] = None
                stalled.until = max(stalled.until, now + verdict)
        settlement.confirm(part[confirmed_up_to:], now)
        return stalled

    def _give_up(self, output: Delivery, failure: Failure, stalled: _Stalled, now: float) -> None:
        job, policy = output.job, output.job.partition.route.policy
        stops = is_fatal(failure.error) or not policy.may_let_go
        # With several sinks, each could wait for a handler that waits for the other.
        if not stops and (policy.dead_letters or policy.skip_failed or policy.sinks > 1):
            self._settlement.refuse(output, failure, now)
            return
        # The pipeline may stop at this record, and then nothing of its lane may have passed it.
        stalled.lanes[output.lane] = None
        stalled.undecided += 1
        job.partition.when_let_go.setdefault(job.offset, []).append(partial(self._decided, stalled))
        if stops:
            self._settlement.fail(job, (failure,), now)
            return
        others = [other for other in job.open_outputs().pending if other.batcher is output.batcher]
        self._settlement.refuse(output, failure, now)
        self._settlement.confirm(others, now)

    def _proceed(self, batch: Batch, stalled: _Stalled) -> None:
        if stalled.lanes:
            stalled.batch = batch.batcher.split_off(batch, stalled.resend, stalled.lanes)
            self._decided(stalled)
        batch.batcher.proceed(batch)

    def _decided(self, stalled: _Stalled) -> None:
        stalled.undecided -= 1
        if not stalled.undecided:
            batch = stalled.batch
            self._judge.wait(0, partial(batch.batcher.proceed, batch), stalled.until)
