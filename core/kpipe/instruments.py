"""What watches or steers a run from outside: exporters, tracers, probes and agents."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol

from kpipe.message import Header, Message
lazy from kpipe.handle import Handle


class Instrument(Protocol):
    """Reads a run's counters through its `Handle` when it wants them, so records pay nothing.

    If what `watch` returns has a method `record_duration(seconds, records)`, it is told how long
    attempts take, on the workers. Quick records are timed together, and `seconds` is their mean.

    If it has a method `supervise(child_name)`, a supervisor enters what that returns before it
    forks the child that will run the pipeline, and leaves it when all children have ended.
    """

    def watch(
        self, handle: Handle, /
    ) -> AbstractContextManager[Any] | AbstractAsyncContextManager[Any]:
        """Entered before the first record, and left after the last commit."""


class Trace(Protocol):
    """One record's place in a trace, through all its attempts. No method may raise or block."""

    def attempt(self) -> AbstractContextManager[Any]:
        """Entered around each attempt, in the context where the user's functions run.

        `kpipe.errors.FlushFirst` passes through it when the attempt is only put off.
        """

    def inject(self, headers: Sequence[Header], /) -> Sequence[Header]:
        """The headers for the record's Kafka output or dead letter."""


class Tracer(Protocol):
    """Called on the workers. No method may raise or block. It may be an `Instrument` too."""

    def trace(self, message: Message, group: str, /) -> Trace | None:
        """`None` leaves the record untraced. Read headers with `kpipe.message.read_headers`."""

    def batch(self, sink: str, traces: Sequence[Trace], /) -> AbstractContextManager[Any]:
        """Entered around a call of a batch sink, if some of its records are traced."""
