"""Decides what follows a call of a batch sink: confirm, halve, send again or give up."""

from collections.abc import Mapping
from functools import partial

from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.failure import Judge, is_fatal
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.tasks import HANDED_OVER, OVER, Batch, BatchLane, Delivery, Failure, History
from kpipe.errors import Reject

# After this many halvings with no success the sink is taken to fail on everything, and each part
# that is left gets one call. Finding one bad record among a million takes 20.
_MOST_FRUITLESS_SPLITS = 24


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
        self._dispatcher.alert = True
        if batch.after_return is not None:
            batch.after_return(now)
            batch.after_return = None
            return
        batch.batcher.route.deadlines.pop(batch, None)
        batch.resent = True
        if isinstance(failed, BaseException):
            self._judge.end_probe(batch, None if isinstance(failed, Reject) else False, now)
            if self._may_halve(batch, failed):
                self._halve(batch, failed, now)
                return
            failed = dict.fromkeys(range(len(batch.sending)), failed)
        elif len(failed) < len(batch.sending):
            batch.fruitless_splits = 0
            self._judge.end_probe(batch, True, now)
        else:
            bad_data = all(isinstance(error, Reject) for error in failed.values())
            self._judge.end_probe(batch, None if bad_data else False, now)
        self._proceed(batch, *self._answer(batch, failed, now), now)

    def time_out(self, batch: Batch, error: BaseException, now: float) -> None:
        """Fails the attempt now. Nothing else of its lanes is sent until the call returns."""
        batch.stage = OVER
        self._judge.end_probe(batch, False, now)
        failed = dict.fromkeys(range(len(batch.sending)), error)
        batch.after_return = partial(self._proceed, batch, *self._answer(batch, failed, now))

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

    def _answer(
        self, batch: Batch, failed: Mapping[int, BaseException], now: float
    ) -> tuple[list[Delivery], set[BatchLane], float | None]:
        """Returns what to resend, the lanes that wait for it, and how long (`None`: for good)."""
        policy, answer = batch.batcher.route.policy, self._settlement.answer
        resend: list[Delivery] = []
        lanes: set[BatchLane] = set()
        longest, stops = 0.0, False
        outage: History | None = None
        for index, output in enumerate(batch.parts.pop()):
            if index not in failed or output.job.stage != HANDED_OVER:
                answer(output, None, now)
                continue
            error = failed[index]
            failure = Failure(error, output.step, output.sink)
            if policy.best_effort and not is_fatal(error):
                answer(output, failure, now)
                continue
            history = output.history = output.history or History()
            if outage is not None and outage.error is error:
                # One outage, however many records were in the call.
                history.error, history.step, history.outages = error, outage.step, outage.outages
                delay: float | None = 0.0
            else:
                outages = history.outages
                delay = self._judge.judge(output.job, failure, history, now)
                outage = history if history.outages > outages else outage
            if delay is not None:
                resend.append(output)
                lanes.add(output.lane)
                longest = max(longest, delay)
                continue
            failure = Failure(history.error or error, output.step, output.sink, history.attempts)
            if policy.may_let_go and not is_fatal(failure.error):
                answer(output, failure, now)
            else:
                lanes.add(output.lane)
                stops = True
                self._settlement.fail(output.job, (failure,), now)
        return resend, lanes, None if stops else longest

    def _proceed(
        self,
        batch: Batch,
        resend: list[Delivery],
        lanes: set[BatchLane],
        delay: float | None,
        now: float,
    ) -> None:
        batcher = batch.batcher
        if lanes:
            waiting = batcher.split_off(batch, resend, lanes)
            if delay is not None:
                self._judge.wait(delay, partial(batcher.proceed, waiting), now)
        batcher.proceed(batch)
