"""Decodes records outside a pipeline, with the steps that a pipeline would use."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
lazy import asyncio

from kpipe.cli.patience import when_ready
from kpipe.message import Message
from kpipe.plugins import resolve
from kpipe.reading import Reading
from kpipe.record import TOMBSTONE, Record, record_of, undecoded
from kpipe.steps import FLAT_MAP, Step

Decode = Callable[[Message], list[Record[Any]]]


@contextmanager
def decoder(reading: Reading) -> Iterator[Decode]:
    """A function that blocks, and raises what the format raises. A container gives several."""
    for_tombstone = reading.key_steps()
    for_value = [*for_tombstone, *reading.value_steps()]

    def decode(message: Message) -> list[Record[Any]]:
        record = undecoded(message)
        return _through(for_tombstone if record.value is TOMBSTONE else for_value, message, record)

    with ExitStack() as stack:
        for resource in {id(resource): resource for resource in reading.resources()}.values():
            if hasattr(type(resource), "__enter__"):
                stack.enter_context(resource)  # type: ignore[arg-type]
        yield decode


def line_writer() -> Callable[[Record[Any]], str]:
    """What shows a record as `to_console` prints it."""
    return resolve("sinks", "console").line  # type: ignore[no-any-return]


def _through(steps: Sequence[Step], message: Message, record: Record[Any]) -> list[Record[Any]]:
    for index, step in enumerate(steps):
        given = record if step.takes_record else record.value
        if step.takes_message:
            result = when_ready(step.fn, given, message)
        else:
            result = when_ready(step.fn, given)
        if hasattr(result, "__await__"):
            result = asyncio.run(_awaited(result))
        if step.kind == FLAT_MAP:
            outputs = (record_of(message, item, record) for item in result)
            return [r for one in outputs for r in _through(steps[index + 1 :], message, one)]
        record = result if isinstance(result, Record) else record_of(message, result, record)
    return [record]


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
