"""The thread that talks to the offset store: it claims partitions and saves their positions."""

import logging
import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from kpipe.cluster import Cluster
from kpipe.commits import MirroredStore
from kpipe.config import reset_policy
from kpipe.decisions.starting import Log, NoStart, Start, starting_point
from kpipe.engine.assignment import Assignment
from kpipe.engine.calls import pending_future
from kpipe.engine.desk import Bell, Desk
from kpipe.errors import ConfigError, Fenced, PipelineError, Unavailable
from kpipe.offsets import Claim, OffsetStore, Partition, Position

if TYPE_CHECKING:
    from kpipe.engine.membership import Membership
    from kpipe.engine.watcher import Watcher

log = logging.getLogger("kpipe")

_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 1.0
# A commit often fails once in a rebalance, which is no outage.
_FAILURES_UNTIL_REPORTED = 3
_TRUNCATED = re.compile(r"truncation detected .* end offset is (\d+)")


class Keeper:
    def __init__(
        self,
        desk: Desk,
        store: OffsetStore,
        cluster: Cluster,
        membership: Membership,
        watcher: Watcher,
    ) -> None:
        self.bell = Bell()
        self.gaps = 0
        self._desk, self._plan = desk, desk.plan
        self._store, self._cluster = store, cluster
        self._membership, self._watcher = membership, watcher
        self._last_saves: deque[tuple[Collection[Assignment], Future[bool]]] = deque()
        self._next_save_at = monotonic() + desk.plan.settings.commit_interval
        self._stops: dict[Partition, int] = {}  # with_range's end, as first seen
        self._failures = 0

    def save_for_the_last_time(self, assignments: Collection[Assignment]) -> Future[bool]:
        """Keeps trying until they are gone. The result says whether they were saved."""
        self._last_saves.append((assignments, done := pending_future()))
        self.bell.ring()
        return done

    def run(self) -> None:
        while not self._desk.closed:
            jobs = (self._make_last_saves, self._save_if_due, self._start_waiting, self._relocate)
            outages = [outage for job in jobs if (outage := self._attempt(job)) is not None]
            self._failures = self._failures + 1 if outages else 0
            is_news = not outages or self._failures >= _FAILURES_UNTIL_REPORTED
            if is_news and not self._membership.channel.closed:
                self._plan.problems.report("the offset store", outages[0] if outages else None)
            wait = min(self._next_save_at - monotonic(), _LONGEST_RETRY_SECONDS)
            if outages:
                wait = min(
                    _FIRST_RETRY_SECONDS * 2 ** min(self._failures, 10), _LONGEST_RETRY_SECONDS
                )
            elif any(a.start is None or a.misplaced for a in self._membership.current()):
                wait = min(wait, 4 * _FIRST_RETRY_SECONDS)
            self.bell.wait(wait)

    def _attempt(self, job: Callable[[], None]) -> str | None:
        try:
            job()
        except Unavailable as outage:
            return str(outage)
        except Fenced as fenced:
            self._membership.claim_again(fenced.partitions)
        except NoStart as error:
            self._desk.fail(PipelineError(str(error)))
        except Exception as error:
            if self._desk.error is None:
                self._desk.fail_in("The offset store", error)
            while self._last_saves:
                self._last_saves.popleft()[1].set_result(False)
            return str(error)
        return None

    def _make_last_saves(self) -> None:
        while self._last_saves:
            assignments, done = self._last_saves[0]
            remaining = [assignment for assignment in assignments if not assignment.gone]
            whole = len(remaining) == len(assignments)
            while remaining:
                try:
                    self._save(remaining)
                    break
                except Fenced as fenced:
                    others = [a for a in remaining if a.id not in fenced.partitions]
                    remaining, whole = others if fenced.partitions else [], False
            self._last_saves.popleft()
            done.set_result(whole)
            self._desk.poller_bell.ring()

    def _save_if_due(self) -> None:
        if monotonic() >= self._next_save_at or self._desk.scheduler.doubts_membership:
            started = monotonic()
            if isinstance(self._store, MirroredStore):
                self._store.copy_to_kafka(self._plan.group)
            self._save(self._membership.current())
            self._next_save_at = started + self._plan.settings.commit_interval
            if self._membership.waits_for_others() and self._group_has_caught_up():
                self._membership.stop_as_caught_up()

    def _save(self, assignments: Collection[Assignment]) -> None:
        positions = {}
        for assignment in assignments:
            if assignment.state is not None:
                with self._desk.lock:
                    positions[assignment] = assignment.state.ledger.position()
        # After a freeze or a fenced sink nothing moves, and only a save finds out what is ours.
        scheduler = self._desk.scheduler
        doubtful = scheduler.doubts_membership or any(
            isinstance(error, Fenced) for error, _ in list(scheduler.judge.outages.values())
        )
        changed = {a: p for a, p in positions.items() if p != a.saved or doubtful}
        # Without an answer it is saved all the same: the position names its topic's id.
        with suppress(Unavailable, ConfigError):
            topics = self._cluster.describe({assignment.id.topic for assignment in changed})
            self._membership.check_topics(topics)
            changed = {
                assignment: position
                for assignment, position in changed.items()
                if (topic := topics.get(assignment.id.topic)) and topic.id == position.topic_id
            }
        self._write(changed)

    def _write(self, positions: Mapping[Assignment, Position]) -> None:
        owned = {
            a: Claim(p, a.token) for a, p in positions.items() if a.token is not None and not a.gone
        }
        if not owned:
            return
        desk, store, sent_at = self._desk, self._store, self._desk.clock()
        store.save(self._plan.group, {a.id: claim for a, claim in owned.items()})
        for assignment, claim in owned.items():
            assignment.saved = claim.position
        if not (isinstance(store, MirroredStore) and store.is_ahead_of_kafka):
            with desk.lock:
                desk.scheduler.note_commit_accepted(sent_at)

    def _start_waiting(self) -> None:
        now = monotonic()
        waiting = [a for a in self._membership.current() if a.start is None and a.not_before <= now]
        if not waiting or self._desk.deadlines is not None:
            return
        settings = self._plan.settings
        logs = self._cluster.logs([assignment.id for assignment in waiting])
        wanted = (
            self._cluster.offsets_at(logs, settings.range_start) if settings.range_start else {}
        )
        if settings.range_end:
            self._stops = self._cluster.offsets_at(logs, settings.range_end) | self._stops
        waiting = [
            assignment
            for assignment in waiting
            if assignment.id in logs
            and (assignment.id in wanted or not settings.range_start)
            and (assignment.id in self._stops or not settings.range_end)
            and not assignment.gone
        ]
        if waiting:
            self._start(waiting, logs, wanted)

    def _start(
        self, waiting: list[Assignment], logs: Mapping[Partition, Log], wanted: dict[Partition, int]
    ) -> None:
        claims = self._store.claim(self._plan.group, [assignment.id for assignment in waiting])
        # The log is read again: the last owner may have gone past the end that was just seen.
        past = [
            p
            for p, c in claims.items()
            if c.position and _last(c.position) > logs[p].high_watermark
        ]
        if past and len(fresh := self._cluster.logs(past)) < len(past):
            raise Unavailable("a partition has no leader")
        logs = {**logs, **fresh} if past else logs
        starts = {}
        for assignment in waiting:
            id, claim = assignment.id, claims[assignment.id]
            assignment.token, assignment.saved = claim.token, claim.position
            if id not in wanted and self._watcher.is_new(id):
                wanted[id] = logs[id].first  # "latest" is not meant to skip what came after us
            starts[assignment] = assignment.forced or starting_point(
                id, claim.position, logs[id], reset_policy(self._plan.config), wanted.get(id)
            )
        # Else a crash would choose again, and under "latest" skip what came in between. And a store
        # that adds saves up learns from this first one where it has to go back.
        self._write({assignment: start.position for assignment, start in starts.items()})
        for assignment, start in starts.items():
            self._note(start)
            assignment.stop_at = self._stops.get(assignment.id)
            if (
                assignment.id in wanted
                and start.position.offset > wanted[assignment.id]
                and self._plan.settings.range_start
            ):
                log.warning(
                    "%s: %s starts at its stored position, %d, which is past with_range's start. "
                    "To read the range again, use a new group.id.",
                    *(self._plan.name, assignment.id, start.position.offset),
                )
            assignment.end = logs[assignment.id].end
            assignment.target = assignment.end if assignment.stop_at is None else assignment.stop_at
            assignment.start = start.position
        self._desk.poller_bell.ring()

    def _relocate(self) -> None:
        lost = [a for a in self._membership.current() if a.misplaced and a.state is not None]
        logs = self._cluster.logs([assignment.id for assignment in lost])
        for assignment in lost:
            if assignment.id not in logs or assignment.state is None:
                continue
            ledger, found = assignment.state.ledger, logs[assignment.id]
            at = Position(ledger.next_offset, topic_id=ledger.topic_id)
            truncated = _TRUNCATED.search(assignment.misplaced or "")
            if truncated and found.topic_id == at.topic_id and int(truncated[1]) < at.offset:
                offset = min(int(truncated[1]), ledger.first_unsettled())
                gap = f"{assignment.id}: the log was cut back. Reading again from {offset}."
                start = Start(Position(offset, topic_id=at.topic_id), gap)
            else:
                start = starting_point(assignment.id, at, found, reset_policy(self._plan.config))
            if start.position.topic_id == at.topic_id and start.position.offset >= at.offset:
                self._note(start)
                self._membership.skip_ahead(assignment, start.position.offset)
            else:
                self._membership.start_over(assignment, start)

    def _note(self, start: Start) -> None:
        if start.gap is not None:
            self.gaps += 1
            log.warning("%s: %s", self._plan.name, start.gap)

    def _group_has_caught_up(self) -> bool:
        """With no partition of our own, a dead member may hold them until its session ends."""
        logs = self._watcher.first_logs()
        stored = self._store.load(self._plan.group, list(logs))
        return bool(logs) and all(
            (stored[id].offset if id in stored else found.first) >= found.end
            for id, found in logs.items()
        )


def _last(position: Position) -> int:
    return position.settled[-1][1] if position.settled else position.offset
