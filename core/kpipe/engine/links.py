"""Composes a route's steps, once for a run, into links that a worker follows."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from kpipe.decisions.batches import Batcher
from kpipe.decisions.partition import RouteState
from kpipe.decisions.tasks import Delivery
from kpipe.functions import is_async, trait
from kpipe.plan import Route
from kpipe.steps import BATCH_SINK, FLAT_MAP, MULTI_SINK, SINKS, Step, walk

Call = Callable[[Any], Any]


class Host(Protocol):
    """What a chain needs of its driver."""

    has_loop: bool  # a coroutine can be awaited as it is

    def adapt(self, fn: Call, *, may_run_inline: bool) -> Call:
        """A form of the plain `fn` that a worker may call. It may return an awaitable."""

    def wait(self, pending: Any) -> Awaitable[Any]:
        """Waits for an awaitable or a `concurrent.futures.Future`."""

    def answer(self, delivery: Delivery, error: BaseException | None) -> None: ...


class Link:
    __slots__ = (
        *("batcher", "branches", "call", "kind", "name", "next", "next_output", "observed"),
        *("read_only", "sink", "takes_record"),
    )

    next: "Link"  # a terminal has none
    batcher: Batcher
    next_output: Call  # advances flat_map's iterator, which runs the user's code

    def __init__(self, step: Step, call: Call, sink: int | None, observed: bool) -> None:
        self.kind = step.kind
        self.name = step.name
        self.takes_record = step.takes_record
        self.call = call
        self.sink = sink  # its place in to_multi
        self.observed = observed  # an observer wants the record that ends here
        self.read_only = bool(trait(step.fn, "read_only"))
        self.branches: dict[Hashable, Link] = {}


class BatchSink(NamedTuple):
    name: str
    call: Call
    takes_record: bool
    read_only: bool
    decode: Call | None  # makes the sink's value again from the bytes, where that is all it takes


class Chain(NamedTuple):
    value: Link
    tombstone: Link
    made_tombstone: Link


END: Any = object()


def prepare_route(route: Route) -> RouteState:
    """The scheduler's side of a route. `compose` adds the rest once there is a driver."""
    state = RouteState(route.policy)
    state.batchers = [Batcher(state, s.batch_size, s.batch_max_age) for s in _batch_steps(route)]
    return state


def _batch_steps(route: Route) -> list[Step]:
    return [step for step in walk(route.steps) if step.kind == BATCH_SINK]


def compose(route: Route, state: RouteState, host: Host) -> None:
    policy = route.policy
    batchers = dict(zip(map(id, _batch_steps(route)), state.batchers, strict=True))

    def adapt(fn: Call, nonblocking: bool = False, may_run_inline: bool = True) -> Call:
        if nonblocking or is_async(fn):
            return fn
        return host.adapt(fn, may_run_inline=may_run_inline and policy.timeout is None)

    def link(steps: Sequence[Step], after: Link | None = None, sink: int | None = None) -> Link:
        for step in reversed(steps):
            observed = bool(policy.on_result or (policy.on_filtered and step.kind not in SINKS))
            call = adapt(step.fn, step.nonblocking, step.kind != BATCH_SINK)
            made = Link(step, call, sink, observed)
            if after is not None:
                made.next = after
            if step.kind == FLAT_MAP:
                made.next_output = adapt(lambda outputs: next(outputs, END), step.nonblocking)
            elif step.kind == BATCH_SINK:
                decode = route.steps[0].fn if route.values_come_from_bytes else None
                made.call, made.batcher = _unchanged, batchers[id(step)]
                made.batcher.sink = BatchSink(
                    step.name, call, step.takes_record, made.read_only, decode
                )
            for index, (key, branch) in enumerate(step.branches.items()):
                made.branches[key] = link(branch, after, index if step.kind == MULTI_SINK else sink)
            after = made
        if after is None:
            raise ValueError("a chain ends in a terminal")
        return after

    state.chain = Chain(
        link([*route.before, *route.steps]),
        link([*route.before, *route.tombstones.consumed]),
        link(route.tombstones.made),
    )


def _unchanged(item: Any) -> Any:
    return item
