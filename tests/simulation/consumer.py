"""A model of one process's poller, membership and keeper, around the production engine."""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from operator import attrgetter

from kpipe import Claim, Fenced, Partition, Unavailable
from kpipe.decisions.ledger import Ledger
from kpipe.decisions.starting import starting_point
from kpipe.engine.poller import Poller
from kpipe.message import PlainMessage
from tests.simulation.clock import Process, Thread, sleep
from tests.simulation.engine import Engine

_BUSY_TURN_SECONDS = 0.004
_IDLE_TURN_SECONDS = 0.05
_CLAIM_AGAIN_SECONDS = 0.5
_LAST_SAVE_SECONDS = 0.3


@dataclass(eq=False)
class Holding:
    id: Partition
    token: int | None = None
    saved: object = None
    state: object = None  # the scheduler's, once the partition is claimed
    tenure: object = None
    gone: bool = False


class Consumer(Process):
    def __init__(self, world, name):
        super().__init__(world.clock, name)
        self.engine = Engine(world, self)
        self.holdings = {}
        self.news = deque()  # "assigned", "revoked", "lost" or "fenced", and the partitions
        self._world, self._story, self._checker = world, world.story, world.checker
        self._scheduler, self._lock = self.engine.scheduler, self.engine.desk.lock
        self._poller = Poller(self.engine.desk, None, None, self.engine, None)
        self._keeper_is_busy = False
        Thread(self, self._poll())
        Thread(self, self._save_regularly())

    def __str__(self):
        return self.name

    def started(self):
        return [holding for holding in self.holdings.values() if holding.state is not None]

    def position_of(self, holding):
        with self._lock:
            return holding.state.ledger.position()

    def look_over_the_ledgers(self):
        for holding in self.started():
            self._checker.position(holding.tenure, self.position_of(holding))

    # The poller.

    async def _poll(self):
        while True:
            with self._lock:
                took = self._turn()
            if self._scheduler.dispatcher.alert:
                self.engine.ring()
            await sleep(_BUSY_TURN_SECONDS if took else _IDLE_TURN_SECONDS)
            if self.engine.stopping:
                await self._release(list(self.holdings.values()))
                self._world.bury(self)
                return
            while self.news:
                await self._hear(*self.news.popleft())

    def _turn(self):
        """Returns whether it took any record."""
        if not (started := self.started()):
            return False
        scheduler, flow, now = self._scheduler, self._poller.flow, self.clock.now
        counts, has_work = scheduler.counts, self.engine.has_work()
        states = [holding.state for holding in started]
        allowance = flow.allowance(states, counts.unsettled, counts.unsettled_bytes, has_work, now)
        if flow.heavy and not has_work and not self.engine.busy:
            scheduler.flush_for(flow.heavy)
        if not allowance or self._poller.paused_by():
            return False
        room = allowance = min(allowance, self._story.max_poll_records)
        first = self._world.random.randrange(len(started))
        for holding in started[first:] + started[:first]:
            if room and holding.id not in flow.paused:
                room -= self._fetch(holding, room)
        if room < allowance:
            self._checker.holding(scheduler, [state.ledger for state in states])
            if self.engine.has_work():
                self.engine.kick()
        return room < allowance

    def _fetch(self, holding, room):
        log, ledger, now = self._story.logs[holding.id], holding.state.ledger, self.clock.now
        index = bisect_left(log, ledger.next_offset, key=attrgetter("offset"))
        if index == len(log):
            ledger.skip_to(self._story.ends[holding.id])
            return 0
        if log[index].written_at > now:
            return 0
        if index and room > 1 and self._world.application.chance(0.05):
            index -= 1  # the client can repeat a record
        messages = []
        for logged in log[index : index + room]:
            if logged.written_at <= now:
                number = self._checker.fetched(holding.tenure, logged).number
                value = None if logged.tombstone else b"0123456789"
                place = *holding.id, logged.offset
                messages.append(PlainMessage(*place, logged.key, value, timestamp_ms=number))
        self._scheduler.admit(holding.state, messages, now)
        return len(messages)

    # Membership.

    async def _hear(self, event, ids):
        self._world.trace(self, "hears", event, *ids)
        holdings = [self.holdings[id] for id in ids if id in self.holdings]
        if event == "assigned":
            for id in ids:
                self._hold(id, 0)
        elif event == "revoked":
            await self._release(holdings)
            self._world.released(self, ids)
        elif event == "lost":
            self._forget(holdings)
            self._world.rejoin(self)
        elif holdings and holdings[0].state is not None and holdings[0].token is None:
            self._forget(holdings)
            self._hold(ids[0], _CLAIM_AGAIN_SECONDS)

    def _hold(self, id, delay):
        holding = self.holdings[id] = Holding(id)
        Thread(self, self._claim(holding, delay))

    async def _release(self, holdings):
        clock, engine = self.clock, self.engine
        for holding in holdings:
            holding.gone = holding.state is None  # so that its claim starts nothing
        states = [holding.state for holding in holdings if holding.state is not None]
        until = clock.now + self._story.drain_timeout
        while True:
            with self._lock:
                quiet = self._scheduler.drain(states, clock.now) and not engine.desk.answers
            engine.ring()
            if quiet or clock.now >= until:
                break
            await sleep(0.02)
        self._world.trace(self, "has drained" if quiet else "cuts off", *(h.id for h in holdings))
        self._cut_off(holdings)
        for holding in holdings:
            if quiet and holding.state is not None:
                self._checker.drained(holding.tenure, self.position_of(holding))
        until = clock.now + _LAST_SAVE_SECONDS
        while not await self._save(holdings) and clock.now < until:
            await sleep(0.05)
        self._forget(holdings)

    def _cut_off(self, holdings):
        for holding in holdings:
            if holding.state is not None and not holding.tenure.over:
                holding.tenure.over = True
                with self._lock:
                    self._scheduler.remove(holding.state, self.clock.now)
        self.engine.ring()

    def _forget(self, holdings):
        self._cut_off(holdings)
        for holding in holdings:
            holding.gone = True
            del self.holdings[holding.id]

    # The keeper.

    async def _claim(self, holding, delay):
        world, id = self._world, holding.id
        while holding.token is None:
            await sleep(delay + world.random.uniform(0, 0.03))
            if holding.gone:
                return
            try:
                claim = world.store.claim(id)
            except Unavailable:
                delay = 0.1
            else:
                holding.token, holding.saved = claim.token, claim.position
        start = starting_point(id, claim.position, world.log_of(id), "earliest")
        if start.gap is not None:
            self._checker.fail("false gap", start.gap)
        holding.tenure = self._checker.begin(self, id, start.position)
        with self._lock:
            holding.state = self._scheduler.assign(id, self.engine.route, Ledger(start.position))

    async def _save_regularly(self):
        while True:
            await sleep(self._story.commit_interval)
            await self._save(list(self.holdings.values()))

    async def _save(self, holdings):
        """Returns whether nothing is left to save."""
        while self._keeper_is_busy:
            await sleep(0.01)
        changed = {}
        for holding in holdings:
            if holding.token is not None and not holding.gone:
                position = self.position_of(holding)
                if position != holding.saved:
                    self._checker.position(holding.tenure, position)
                    changed[holding] = position
        if not changed:
            return True
        claims = {holding.id: Claim(p, holding.token) for holding, p in changed.items()}
        self._keeper_is_busy = True
        await sleep(self._world.random.uniform(0, 0.03))
        self._keeper_is_busy = False
        try:
            self._world.store.save(self, claims)
        except Unavailable:
            return False
        except Fenced as fenced:
            for holding in changed:
                if holding.id in fenced.partitions:
                    holding.token = None
                    self.news.append(("fenced", [holding.id]))
            return False
        for holding, position in changed.items():
            holding.saved = position
        return True
