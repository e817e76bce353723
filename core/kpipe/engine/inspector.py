"""Reads a run's state into the snapshots that `Handle` returns."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from time import monotonic

from kpipe.decisions.tasks import RUNNING, Job
from kpipe.engine.assignment import Assignment
from kpipe.engine.desk import Desk
from kpipe.engine.membership import Membership
from kpipe.engine.poller import Poller
from kpipe.engine.worker import Driver
from kpipe.errors import describe
from kpipe.status import Health, KeyDepth, Metrics, OldestRecord, PartitionHealth, State

log = logging.getLogger("kpipe")

_STUCK_SECONDS = 30.0
HUNG_LOOP_SECONDS = 10.0
HUNG_POLLER_SECONDS = 60.0  # beyond the time that a rebalance may take


class Inspector:
    def __init__(self, desk: Desk, membership: Membership, poller: Poller, driver: Driver) -> None:
        self._driver = driver
        self.is_polling = self.is_finished = False
        self._desk, self._scheduler = desk, desk.scheduler
        self._membership, self._poller = membership, poller
        self._unanswered_since: float | None = None
        self._next_stuck_check_at = 0.0

    def ping(self, loop: asyncio.AbstractEventLoop) -> None:
        """To be called now and then, so that a loop that has stopped turning shows."""
        if self._unanswered_since is None:
            self._unanswered_since = monotonic()
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(setattr, self, "_unanswered_since", None)

    def oldest(self) -> tuple[str, float] | None:
        """Which started record has been unsettled longest, and for how many seconds."""
        with self._desk.lock:
            partitions = self._scheduler.partitions.values()
            firsts = [next(iter(p.ledger.open.values())) for p in partitions if p.ledger.open]
            if (job := min(firsts, key=lambda job: job.since, default=None)) is None:
                return None
            about = _oldest(job, monotonic())
        step = f", in {about.step}" if about.step else ""
        return f"{job.partition.id}@{about.offset}{step}", about.age_seconds

    def warn_if_stuck(self) -> None:
        if monotonic() >= self._next_stuck_check_at:
            self._next_stuck_check_at = monotonic() + _STUCK_SECONDS
            if (found := self.oldest()) and found[1] > _STUCK_SECONDS:
                log.warning("%s: %s, has been unsettled for %.0f s.", self._desk.plan.name, *found)

    def unsettled(self) -> int:
        with self._desk.lock:
            return self._scheduler.counts.unsettled

    def metrics(self) -> Metrics:
        counts, flow = self._scheduler.counts, self._poller.flow
        breaker = self._scheduler.dispatcher.breaker
        with self._desk.lock:
            return Metrics(
                messages_received=counts.received,
                messages_processed=counts.processed,
                messages_filtered=counts.filtered,
                messages_skipped=counts.skipped,
                dead_lettered=counts.dead_lettered,
                processing_errors=counts.errors,
                retries=counts.retries,
                in_flight=counts.unsettled,
                lag=sum(_lag(assignment) or 0 for assignment in self._membership.last_held()),
                backpressure_pause_count=flow.pause_count,
                backpressure_time_ms=round(flow.seconds_held * 1000),
                circuit_breaker_trips=breaker.trips if breaker else 0,
                circuit_breaker_state=breaker.state if breaker else "closed",
                circuit_breaker_state_changes=breaker.state_changes if breaker else 0,
                circuit_breaker_time_open_ms=round(1000 * breaker.time_open(monotonic()))
                if breaker
                else 0,
                concurrency=self._driver.limit,
                workers=self._driver.awake,
                offset_gaps=self._membership.keeper.gaps,
                caught_up=self._membership.has_caught_up,
            )

    def health(self) -> Health:
        now, plan = monotonic(), self._desk.plan
        assignments = sorted(self._membership.current(), key=lambda assignment: assignment.id)
        with self._desk.lock:
            partitions = tuple(self._partition(assignment, now) for assignment in assignments)
            outages = list(self._scheduler.judge.outages.items())
        problems = plan.problems.current()
        problems |= {step: describe(error) for step, (error, until) in outages if until > now}
        if self._scheduler.dispatcher.tripped:
            problems["circuit breaker"] = "it is open, and only a probe runs now and then"
        paused_by = self._poller.paused_by()
        if self._membership.stands_down:
            paused_by += ("out of the group",)
        for reason in ("user", "backpressure"):
            everywhere = partitions and all(reason in each.paused_by for each in partitions)
            if everywhere and reason not in paused_by:
                paused_by += (reason,)
        states: dict[State, object] = {
            "stopped": self.is_finished,
            "hung": self._is_hung(now),
            "stopping": self._desk.deadlines,
            "paused": "user" in paused_by or self._membership.stands_down,
            "waiting": problems,
            "starting": not self._membership.has_joined or any(p.lag is None for p in partitions),
            "running": any(partition.in_flight for partition in partitions),
            "idle": True,
        }
        state = next(state for state, holds in states.items() if holds)
        live = state not in ("stopped", "hung") and self._desk.error is None
        return Health(plan.name, live, state, paused_by, problems, partitions)

    def _is_hung(self, now: float) -> bool:
        if now - (self._unanswered_since or now) > HUNG_LOOP_SECONDS:
            return True
        allowed = HUNG_POLLER_SECONDS + 2 * self._desk.plan.settings.revoke_timeout
        is_expected = self.is_polling and self._desk.deadlines is None
        return (
            is_expected
            and not self._membership.channel.serving
            and now - self._poller.beat > allowed
        )

    def _partition(self, assignment: Assignment, now: float) -> PartitionHealth:
        ledger = None if assignment.state is None else assignment.state.ledger
        oldest = None
        if ledger is not None and ledger.open:
            oldest = _oldest(next(iter(ledger.open.values())), now)
        elif ledger is not None and ledger.queue:
            oldest = OldestRecord(
                ledger.queue[0].offset(), now - ledger.queued_since(), None, 1, None
            )
        return PartitionHealth(
            assignment.id,
            _lag(assignment),
            0 if ledger is None else len(ledger),
            None if assignment.saved is None else assignment.saved.offset,
            self._poller.paused_by(assignment),
            oldest,
        )

    def key_depths(self, n: int) -> list[KeyDepth]:
        if self._desk.plan.settings.mode != "key_ordered":
            return []
        with self._desk.lock:
            partitions = self._scheduler.partitions.items()
            held = {id: list(partition.ledger.unsettled()) for id, partition in partitions}
        depths = Counter((id, message.key()) for id in held for message in held[id])
        return [KeyDepth(id, key, depth) for (id, key), depth in depths.most_common(n)]


def _lag(assignment: Assignment) -> int | None:
    """The records that are not settled, whether they have been fetched or not."""
    if assignment.state is None:
        return None
    ledger = assignment.state.ledger
    end = assignment.end if assignment.stop_at is None else assignment.stop_at
    return max(end - ledger.next_offset, 0) + len(ledger)


def _oldest(job: Job, now: float) -> OldestRecord:
    in_batches = [output.history for output in job.outputs.pending] if job.outputs else []
    history = next(filter(None, [*in_batches, job.history]), None)
    if history is None or history.last_error is None:
        return OldestRecord(job.offset, now - job.since, job.step or None, 1, None)
    step = job.step if job.stage == RUNNING else history.step
    attempt = history.attempts + history.outages + 1
    return OldestRecord(job.offset, now - job.since, step, attempt, history.last_error)
