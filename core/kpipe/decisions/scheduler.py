"""The one door to the decisions: partitions come and go, records arrive, time passes."""

from collections.abc import Collection, Sequence
from math import inf
from random import Random

from kpipe.decisions.batch_outcome import BatchOutcome
from kpipe.decisions.dispatch import Dispatcher
from kpipe.decisions.effects import Cancel, Counts, Effect, Warn
from kpipe.decisions.failure import Judge
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.lookahead import Lookahead
from kpipe.decisions.partition import Mode, PartitionState, RouteState
from kpipe.decisions.settlement import Settlement
from kpipe.decisions.tasks import CLOSING, HANDED_OVER, OVER, RUNNING, Batch, Chore, Failure, Job
from kpipe.message import Message
from kpipe.offsets import Partition

# A hold is renewed while the doubt lasts, so this is only how long it outlasts the doubt.
_HOLD_SECONDS = 0.5
# The pacer comes by ten times a second, so after a longer silence the process was not running.
_SHORTEST_FREEZE_SECONDS = 1.0


class Scheduler:
    """Whoever uses it calls `catch_up` first. A worker calls `take`, runs the task, and reports
    it: a job to `dispatcher.ended`, the others to their `finish_*`. After any call,
    `dispatcher.alert` may ask for a `tick`, and `effects` may hold things to do."""

    def __init__(self, dispatcher: Dispatcher, mode: Mode, random: Random) -> None:
        self.dispatcher = dispatcher
        self.partitions = dispatcher.partitions
        self.counts = Counts()
        self.effects: list[Effect] = []
        self.judge = Judge(dispatcher, self.counts, self.effects, random)
        self._shortest_freeze = self._longest_safe_freeze = inf
        self._heard_at = inf
        self._doubted_since: float | None = None
        self._mode = mode
        self._settlement = Settlement(dispatcher, self.judge, self.counts, self.effects)
        self._batches = BatchOutcome(dispatcher, self.judge, self._settlement)
        self.lookahead = Lookahead(dispatcher, self._settlement, self.counts)
        self.take = dispatcher.take
        self.finish_batch = self._batches.finish
        self.confirm, self.refuse = self._settlement.confirm, self._settlement.refuse
        self.dead_letter_answered = self._settlement.dead_letter_answered

    def watch_for_freezes(self, longest_safe: float) -> None:
        """A process that was frozen for longer may have lost its partitions."""
        self._longest_safe_freeze = longest_safe
        self._shortest_freeze = min(longest_safe, _SHORTEST_FREEZE_SECONDS)

    def catch_up(self, now: float) -> None:
        """Books what the workers have done without the lock, and stops them doing more."""
        if now - self._heard_at > self._shortest_freeze:
            self._thaw(now - self._heard_at)
        self.lookahead.collect(now)
        if self._doubted_since is not None:
            # Records that it holds would run after the next owner's newer ones.
            for route in self.dispatcher.routes:
                self.dispatcher.hold(route, now + _HOLD_SECONDS)
        self._heard_at = now

    def _thaw(self, seconds: float) -> None:
        for route in self.dispatcher.routes:  # no record is to blame for this time
            route.deadlines = {task: at + seconds for task, at in route.deadlines.items()}
        if seconds <= self._longest_safe_freeze:
            return
        self.doubt_membership(self._heard_at + self._longest_safe_freeze)
        if self.partitions:  # before the pacer runs, a slow start is silent too
            news = (
                f"this process was frozen for {seconds:.0f} s, or a call kept the GIL. No call "
                "starts until Kafka has accepted a commit."
            )
            self.effects.append(Warn("freezes", news))

    def doubt_membership(self, since: float) -> None:
        """No call starts until a commit that is sent later has been accepted."""
        self._doubted_since = since

    @property
    def doubts_membership(self) -> bool:
        return self._doubted_since is not None

    def note_commit_accepted(self, sent_at: float) -> None:
        """Only a member's commit is accepted. The client can take long to hear that it is none."""
        if self._doubted_since is not None and sent_at > self._doubted_since:
            self._doubted_since = None

    def finish_chore(self, chore: Chore, dropped: bool) -> None:
        chore.stage = OVER
        chore.partition.chores -= 1
        if chore.then is not None:
            chore.then(dropped)
        self.dispatcher.alert = self.dispatcher.alert or bool(self.effects)

    def assign(self, id: Partition, route: RouteState, ledger: Ledger) -> PartitionState:
        partition = self.partitions[id] = PartitionState(id, route, ledger, self._mode)
        for straggler in self._settlement.stragglers:
            if straggler.partition.id == id:
                straggler.partition = partition
                partition.lanes.hold(straggler.lane)
        return partition

    def admit(self, partition: PartitionState, messages: Sequence[Message], now: float) -> None:
        if admitted := partition.ledger.admit(messages, now):
            self.counts.received += len(admitted)
            size = sum(map(len, admitted))
            self.counts.received_bytes += size
            self.counts.unsettled_bytes += size
            self.dispatcher.offer(partition)
            if self.dispatcher.careful:
                self.dispatcher.ask_for_timer(now)

    def flush_for(self, partitions: Collection[Partition]) -> None:
        """No more is coming from these partitions for now, so their batches need not fill up."""
        for batcher in self.dispatcher.batchers:
            if any(map(batcher.buffers, partitions)):
                batcher.hurry()
                self.dispatcher.careful = self.dispatcher.alert = True

    def drain(self, partitions: Collection[PartitionState], now: float) -> bool:
        """Starts nothing more of theirs, and flushes. Call it until it says that all is quiet."""
        for partition in partitions:
            partition.draining = True
            self._settlement.parcels.unpack_all(partition)
        self.flush_for([partition.id for partition in partitions])
        return not any(self._is_active(partition, now) for partition in partitions)

    def _is_active(self, partition: PartitionState, now: float) -> bool:
        route = partition.route
        may_start = not self.dispatcher.tripped and now >= route.held_until
        return (
            bool(partition.running or partition.chores)
            or any(map(_awaits_answer, partition.ledger.open.values()))
            or any(b.is_writing(partition.id, may_start=may_start) for b in route.batchers)
        )

    def remove(self, partition: PartitionState, now: float) -> None:
        """Gives up whatever is unsettled. The ledger stays as it is, for a last save."""
        self._settlement.parcels.unpack_all(partition)
        del self.partitions[partition.id]
        partition.draining = True
        self.counts.released += len(partition.ledger)
        self.counts.unsettled_bytes -= partition.unsettled_bytes()
        for job in partition.ledger.open.values():
            partition.route.deadlines.pop(job, None)
            self.judge.end_probe(job, None, now)
            if job.stage == RUNNING:
                self._cut_off(job)
            job.stage = OVER
        for offset in list(partition.when_let_go):
            partition.let_go(offset)
        for batcher in partition.route.batchers:
            batcher.forget(partition.id)
        self.dispatcher.alert = True

    def _cut_off(self, job: Job) -> None:
        job.partition.running -= 1
        if job.partition.ordered:
            job.partition.lanes.hold(job.lane)
            self._settlement.stragglers.add(job)
        self.effects.append(Cancel(job))

    def tick(self, now: float) -> float:
        """Does what is due. Returns when to come back, unless an alert comes first."""
        dispatcher = self.dispatcher
        times = [self._settlement.parcels.unpack_overdue(now), dispatcher.tick_by]
        for route in dispatcher.routes:
            while route.deadlines:
                task, deadline = next(iter(route.deadlines.items()))
                if deadline > now:
                    times.append(deadline)
                    break
                del route.deadlines[task]
                self._time_out(task, route, now)
            times.append(route.held_until)
        next_retry = self.judge.tick(now)
        dispatcher.reconsider(now)
        for batcher in dispatcher.batchers:
            dispatcher.look_at(batcher, now)
            times.append(batcher.due_at)
        times.append(dispatcher.next_start(now))
        dispatcher.next_tick_at = min([next_retry, *(time for time in times if time > now)])
        dispatcher.alert = False
        return dispatcher.next_tick_at

    def _time_out(self, task: Job | Batch, route: RouteState, now: float) -> None:
        error = TimeoutError(f"the attempt took longer than {route.policy.timeout:g} s")
        if isinstance(task, Batch):
            if not task.has_returned:  # else its worker is only waiting for the lock
                self.effects.append(Cancel(task))
                self._batches.time_out(task, error, now)
            return
        if task.stage == RUNNING:
            self._cut_off(task)
            self._settlement.fail(task, (Failure(error, task.step),), now)
            return
        # Only the sinks that have not completed it fail. Its outputs in batches keep their place.
        for output in [out for out in task.open_outputs().pending if out.batcher is None]:
            sink = None if route.policy.best_effort else output.sink  # a timeout is not forgiven
            self.refuse(output, Failure(error, output.step, sink), now)


def _awaits_answer(job: Job) -> bool:
    return job.stage == CLOSING or (job.stage == HANDED_OVER and job.awaits_receipt())
