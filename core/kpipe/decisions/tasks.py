"""The three things that a worker runs: a job, a batch or a chore."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from kpipe.errors import Reject
from kpipe.instruments import Trace
from kpipe.message import Message
from kpipe.offsets import Partition
from kpipe.record import Record

if TYPE_CHECKING:
    from kpipe.decisions.batches import Batcher
    from kpipe.decisions.partition import PartitionState

# Stages. They are plain numbers because reading an Enum's member takes several times as long.
WAITING: Final = 0  # for its lane, a worker or its retry
RUNNING: Final = 1
HANDED_OVER: Final = 2  # a sink has it and has not answered
CLOSING: Final = 3  # its dead letter or its observers are under way
OVER: Final = 4  # settled, replaced by a retry or cut off: whatever it reports is ignored

Notice = tuple[Callable[[Any], Any], Any]  # an observer, and its argument
BatchLane = tuple[Partition, Hashable]
BatchLanes = dict[BatchLane, None]  # a set whose order does not depend on hashes


@dataclass(slots=True)
class History:
    """What earlier attempts at a record came to."""

    attempts: int = 0  # those that count against the retries
    outages: int = 0
    # Described, as its traceback would keep the decoded value for as long as the record waits.
    last_error: str | None = None
    step: str | None = None
    delivered: frozenset[int] = frozenset()  # the sinks of to_multi that are not called again
    given_up: tuple[Failure, ...] = ()  # those of them that have failed for good
    flushed: bool = False  # what its lane had in batches is written


class Failure(NamedTuple):
    error: BaseException
    step: str
    sink: int | None = None  # its place in to_multi
    spent_attempts: int = 0  # set by a batch, which does its own retries

    @property
    def is_final(self) -> bool:
        return bool(self.spent_attempts) or isinstance(self.error, Reject)


class Delivery:
    """One output in the hands of a sink that answers later."""

    __slots__ = (
        *("answered", "batcher", "failure", "history", "item", "job"),
        *("lane", "message", "number", "since", "sink", "step", "trace"),
    )

    # Set once it is in a batcher.
    lane: BatchLane
    since: float
    number: int

    def __init__(
        self,
        job: Job,
        step: str,
        sink: int | None,
        batcher: Batcher | None = None,
        item: Any = None,
    ) -> None:
        self.job = job
        self.message = job.message
        self.trace = job.trace
        self.failure: Failure | None = None
        self.step = step
        self.sink = sink
        self.batcher = batcher
        self.item = item
        self.answered = False
        self.history: History | None = None


class Outputs:
    """What an attempt leaves open. Most attempts have none of it."""

    __slots__ = ("failures", "lane_advanced", "pending")

    def __init__(self) -> None:
        self.pending: list[Delivery] = []
        self.failures: tuple[Failure, ...] = ()
        self.lane_advanced = False


class Job:
    """One attempt at one record. A retry is a new job, so a late result cannot pass for its own."""

    __slots__ = (
        *("delivered", "history", "lane", "message", "offset", "output_index", "outputs"),
        *("partition", "passed", "shown", "since", "stage", "step", "trace", "worker"),
    )

    # Set once it runs.
    worker: Any  # the driver's
    output_index: int  # numbers the outputs of flat_map

    def __init__(
        self,
        partition: PartitionState,
        message: Message,
        offset: int,
        lane: Hashable,
        since: float,
    ) -> None:
        self.partition = partition
        self.message = message
        self.offset = offset
        self.lane = lane
        self.since = since
        self.stage = WAITING
        self.step = ""
        self.passed: bool | None = False  # an output reached the terminal; None: it was let go
        self.history: History | None = None
        self.outputs: Outputs | None = None
        self.trace: Trace | None = None
        self.delivered: tuple[int, ...] = ()  # the sinks of to_multi that have returned
        self.shown: tuple[Record[Any], bool] | None = None  # to observers; whether a sink had it

    def records(self) -> Sequence[Message]:
        return (self.message,)

    def awaits_receipt(self) -> bool:
        """Whether a sink other than a batch sink has yet to answer."""
        pending = () if self.outputs is None else self.outputs.pending
        return any(output.batcher is None and not output.answered for output in pending)

    def open_outputs(self) -> Outputs:
        if self.outputs is None:
            self.outputs = Outputs()
        return self.outputs


class Parcel(Job):
    """Records in a row that went through one streak, each with one output at most."""

    __slots__ = ("filtered", "handed", "messages", "unconfirmed")

    def __init__(self, first: Job, messages: list[Message], handed: list[Delivery], filtered: int):
        super().__init__(first.partition, messages[0], first.offset, first.lane, first.since)
        self.stage = HANDED_OVER
        self.messages = messages
        self.handed = handed
        self.unconfirmed = len(handed)
        self.filtered = filtered

    def records(self) -> Sequence[Message]:
        return self.messages


class Batch:
    """Outputs of a set of lanes, on their way to a batch sink. It holds the lanes until it ends."""

    worker: Any

    def __init__(self, batcher: Batcher, parts: list[list[Delivery]], lanes: BatchLanes):
        self.batcher = batcher
        self.parts = parts  # one call each; the last is next
        self.sending: list[Delivery] = []  # the part that its latest call was for
        self.lanes = lanes
        self.stage = WAITING
        self.has_returned = False  # its worker may set this without the lock
        self.resent = False
        self.fruitless_splits = 0
        self.successes_seen = batcher.successes  # a later one shows that the sink works
        self.after_return: Callable[[], None] | None = None  # set when its call times out


@dataclass(eq=False, slots=True)
class Chore:
    """Calls of observers. `then` hears whether the last returned `DROP`."""

    partition: PartitionState
    calls: Sequence[Notice]
    then: Callable[[bool], None] | None = None
    stage: int = WAITING
    worker: Any = None


Task = Job | Batch | Chore
