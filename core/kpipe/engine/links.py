"""A route's steps in the form that a worker follows."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from kpipe.decisions.batches import Batcher
from kpipe.decisions.tasks import Delivery
from kpipe.engine.calls import CallPool
from kpipe.engine.observers import Teller
from kpipe.functions import trait
from kpipe.instruments import Tracer
from kpipe.steps import Step

Call = Callable[[Any], Any]


class Host(Protocol):
    """What a chain needs of its driver."""

    teller: Teller
    has_loop: bool  # a coroutine can be awaited as it is

    def adapt(self, fn: Call, *, may_run_inline: bool) -> Call:
        """A form of the plain `fn` that a worker may call. It may return an awaitable."""

    def wait(self, pending: Any) -> Awaitable[Any]:
        """Waits for an awaitable or a `concurrent.futures.Future`."""

    def threads_beside_loop(self) -> CallPool | None:
        """A new pool for calls that would block the workers' loop, if they are on one."""

    def answer(self, delivery: Delivery, error: BaseException | None, /) -> None: ...


class Link:
    __slots__ = (
        *(
            "batcher",
            "branches",
            "call",
            "decode",
            "kind",
            "name",
            "next",
            "next_output",
            "observed",
        ),
        *("needs_copy", "read_only", "runs_once", "sink", "takes_message", "takes_more"),
    )

    next: Link  # a terminal has none
    batcher: Batcher
    decode: Call | None  # makes copies for to_multi's sinks from the bytes, which is quicker
    next_output: Call  # advances flat_map's iterator, which runs the user's code

    def __init__(
        self,
        step: Step,
        call: Callable[..., Any],
        sink: int | None,
        observed: bool,
        runs_once: bool = False,
    ) -> None:
        self.kind = step.kind
        self.name = step.name
        self.takes_message = step.takes_message
        self.takes_more = step.takes_record or step.takes_message  # than the value
        self.runs_once = runs_once  # in an attempt
        self.call = call
        self.sink = sink  # its place in to_multi
        self.observed = observed  # an observer wants the record that ends here
        self.read_only = bool(trait(step.fn, "read_only"))
        self.needs_copy = False  # of the value, which another sink of to_multi has too
        self.branches: dict[Hashable, Link] = {}


class BatchSink(NamedTuple):
    name: str
    call: Call
    takes_record: bool
    read_only: bool
    decode: Call | None  # makes the sink's value again from the bytes, where that is all it takes


@dataclass(frozen=True, slots=True)
class Chain:
    value: Link
    tombstone: Link
    made_tombstone: Link
    tracer: Tracer | None
    group: str


END: Any = object()
