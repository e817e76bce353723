"""Composes a route's steps, once for a run, into links that a worker follows."""

from collections.abc import Coroutine, Sequence
from inspect import getattr_static, isfunction
from itertools import groupby
from types import MethodType
from typing import Any

from kpipe.decisions.batches import Batcher
from kpipe.decisions.partition import RouteState
from kpipe.decisions.streak import STREAKS_ARE_SAFE
from kpipe.decisions.tasks import Job
from kpipe.engine.chain import run_chain
from kpipe.engine.instances import Instances
from kpipe.engine.links import END, BatchSink, Call, Chain, Host, Link
from kpipe.engine.stacks import Stacks
from kpipe.functions import is_async
from kpipe.instruments import Tracer
from kpipe.middleware import Middleware
from kpipe.plan import Route
from kpipe.record import TOMBSTONE, Record
from kpipe.steps import (
    BATCH_SINK,
    CHECK_LANE,
    FLAT_MAP,
    MULTI_SINK,
    RESTORE,
    SINKS,
    Step,
    own_step,
    walk,
)


def prepare_route(route: Route) -> RouteState:
    """The scheduler's side of a route. `compose` adds the rest once there is a driver."""
    state = RouteState(route.policy)
    state.batchers = [Batcher(state, s.batch_size, s.batch_max_age) for s in _batch_steps(route)]
    policy, kinds = route.policy, {step.kind for step in route.all_steps()}
    told_later = policy.on_result and (policy.hands_over or policy.timeout)
    timed_to_answer = policy.timeout_covers_answer and policy.timeout
    # A parcel finds its records' lanes again, which the user's function need not allow.
    needs_own_job = told_later or timed_to_answer or (policy.distribution and policy.hands_over)
    state.allows_streaks = STREAKS_ARE_SAFE and not (needs_own_job or RESTORE in kinds)
    return state


def compose(
    route: Route, state: RouteState, host: Host, tracer: Tracer | None = None, group: str = ""
) -> list[object]:
    """Returns what the run must enter, as far as they are context managers."""
    composer = _Composer(route, state, host)
    before = list(route.before)
    if route.policy.distribution is not None:
        before.insert(0, own_step(CHECK_LANE, "with_distribution", _unchanged))
    state.chain = Chain(
        composer.link([*before, *route.steps]),
        composer.link([*before, *route.tombstones.consumed], for_tombstones=True),
        composer.link(route.tombstones.made, for_tombstones=True),
        tracer,
        group,
    )
    return [*composer.instances.values(), *(step.fn for step in route.all_steps())]


def _batch_steps(route: Route) -> list[Step]:
    return [step for step in walk(route.steps) if step.kind == BATCH_SINK]


def _unchanged(item: Any) -> Any:
    return item


class _Composer:
    def __init__(self, route: Route, state: RouteState, host: Host) -> None:
        self.instances = {
            s.fn: Instances(s.fn) for s in route.steps if isinstance(s.fn, Middleware)
        }
        self._route, self._state, self._host = route, state, host
        self._batchers = dict(zip(map(id, _batch_steps(route)), state.batchers, strict=True))
        self._fans_out = any(step.kind == FLAT_MAP for step in route.all_steps())

    def link(
        self,
        steps: Sequence[Step],
        after: Link | None = None,
        sink: int | None = None,
        for_tombstones: bool = False,
    ) -> Link:
        rows = groupby(steps, lambda s: s.fn.awaits if isinstance(s.fn, Middleware) else None)
        for awaits, row in reversed([(awaits, list(row)) for awaits, row in rows]):
            if awaits is not None and after is not None:
                after = self._middleware(row, awaits, after, for_tombstones)
            else:
                for step in reversed(row):
                    after = self._step(step, after, sink)
        if after is None:
            raise ValueError("a chain ends in a terminal")
        return after

    def _step(self, step: Step, after: Link | None, sink: int | None) -> Link:
        policy = self._route.policy
        observed = bool(policy.on_result or (policy.on_filtered and step.kind not in SINKS))
        call = self._adapt(step.fn, step.nonblocking, step.kind != BATCH_SINK)
        made = Link(step, call, sink, observed, runs_once=not self._fans_out)
        if after is not None:
            made.next = after
        decode = self._route.steps[0].fn if self._route.values_come_from_bytes else None
        if step.kind == FLAT_MAP:
            made.next_output = self._adapt(lambda outputs: next(outputs, END), step.nonblocking)
        elif step.kind == BATCH_SINK:
            made.call, made.batcher = _unchanged, self._batchers[id(step)]
            made.batcher.sink = BatchSink(
                step.name, call, step.takes_record, made.read_only, decode
            )
        for index, (key, branch) in enumerate(step.branches.items()):
            made.branches[key] = self.link(
                branch, after, index if step.kind == MULTI_SINK else sink
            )
        if step.kind == MULTI_SINK:
            # A sink that only reads may keep the value for later, so then no other may have it.
            changers = [sink for sink in made.branches.values() if not sink.read_only]
            for changer in changers[:-1] if len(changers) == len(step.branches) else changers:
                changer.needs_copy = True
            # A model may make up a default, such as an id, that all the sinks must share.
            made.decode = None if self._route.reading.value.model else decode
        return made

    def _adapt(self, fn: Call, nonblocking: bool, may_run_inline: bool = True) -> Call:
        awaits = is_async(fn)
        if isfunction(method := getattr_static(type(fn), "__call__", None)):
            fn = MethodType(method, fn)  # quicker than calling the object
        if nonblocking or awaits:
            return fn
        timed = self._route.policy.timeout is not None
        return self._host.adapt(fn, may_run_inline=may_run_inline and not timed)

    def _middleware(self, row: list[Step], awaits: bool, after: Link, for_tombstones: bool) -> Link:
        host, state = self._host, self._state

        def rest(job: Job, record: Record[Any]) -> Coroutine[Any, Any, bool]:
            value = record._value
            link = (
                state.chain.made_tombstone if value is TOMBSTONE and not for_tombstones else after
            )
            return run_chain(job, link, value, record, host)

        # Threads of its own: those that wait in call_next must not use up the steps'.
        threads = None if awaits else host.threads_beside_loop()
        stacks = Stacks([self.instances[step.fn] for step in row], rest, awaits, threads)  # type: ignore[index]
        policy = self._route.policy
        made = Link(row[0], stacks.call, None, bool(policy.on_result or policy.on_filtered))
        made.name = ", ".join(step.name for step in row)
        return made
