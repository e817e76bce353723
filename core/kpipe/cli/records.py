"""Decodes records outside a pipeline, with the steps that a pipeline would use."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from inspect import isawaitable
from typing import Any

from kpipe.errors import NotReady, Unavailable
from kpipe.message import Message
from kpipe.plugins import resolve
from kpipe.reading import Reading
from kpipe.record import TOMBSTONE, Record, record_of, undecoded
from kpipe.steps import FLAT_MAP, Step

Decode = Callable[[Message], list[Record[Any]]]

_PATIENCE_SECONDS = 15


@contextmanager
def decoder(reading: Reading) -> Iterator[Decode]:
    """A function that blocks, and raises what the format raises. A container gives several."""
    for_key, for_value = reading.key_steps(), reading.value_steps()

    def decode(message: Message) -> list[Record[Any]]:
        record = undecoded(message)
        steps = for_key if record.value is TOMBSTONE else [*for_key, *for_value]
        return list(_through(steps, message, record))

    with ExitStack() as stack:
        for resource in {id(resource): resource for resource in reading.resources()}.values():
            if hasattr(type(resource), "__enter__"):
                stack.enter_context(resource)  # type: ignore[arg-type]
        yield decode


def json_line(record: Record[Any]) -> str:
    """The record as `to_console` prints it."""
    return str(resolve("sinks", "console").line(record))


def _through(steps: Sequence[Step], message: Message, record: Record[Any]) -> Iterator[Record[Any]]:
    if not steps:
        yield record
        return
    step = steps[0]
    given = record if step.takes_record else record.value
    result = _call(step, *((given, message) if step.takes_message else (given,)))
    for output in result if step.kind == FLAT_MAP else [result]:
        following = output if isinstance(output, Record) else record_of(message, output, record)
        yield from _through(steps[1:], message, following)


def _call(step: Step, *arguments: object) -> Any:
    while True:
        try:
            result = step.fn(*arguments)
            return asyncio.run(_awaited(result)) if isawaitable(result) else result
        except NotReady as unready:
            try:
                unready.future.result(_PATIENCE_SECONDS)
            except TimeoutError:
                raise Unavailable(f"{step.name} got no answer in {_PATIENCE_SECONDS} s") from None


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
