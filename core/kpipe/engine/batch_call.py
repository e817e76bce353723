"""Makes one call of a batch sink, and reads its answer."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from inspect import iscoroutine
from typing import Any

from kpipe.decisions.tasks import Batch, Delivery
from kpipe.engine.copies import snapshot
from kpipe.engine.links import BatchSink, Host
from kpipe.engine.pending import is_pending
from kpipe.errors import ConfigError, NotReady
from kpipe.record import TOMBSTONE
from kpipe.results import BatchResult
from kpipe.steps import BATCH_SINK


async def write_batch(batch: Batch, host: Host) -> dict[int, BaseException]:
    """Returns the errors of the records that failed, by index."""
    sink: BatchSink = batch.batcher.sink
    part = batch.sending
    original_values = None if sink.read_only else _preserve(sink, part)
    failed = None
    try:
        tracer = batch.batcher.route.chain.tracer
        traces = tracer and [output.trace for output in part if output.trace is not None]
        with tracer.batch(sink.name, traces) if traces else nullcontext():
            failed = _failures(await _call(sink, part, host), sink.name, len(part))
        return failed
    finally:
        # What is sent again must not show what this call changed.
        if original_values is not None and (failed != {} or batch.after_return is not None):
            for output, value in zip(part, original_values(), strict=True):
                output.item = output.item.replace(value=value) if sink.takes_record else value


async def _call(sink: BatchSink, part: Sequence[Delivery], host: Host) -> object:
    while True:
        try:
            result = sink.call([output.item for output in part])
            while is_pending(result, sink.name, BATCH_SINK):
                result = await host.wait(result)
        except NotReady as unready:
            await host.wait(unready.future)
        else:
            return result


def _preserve(sink: BatchSink, part: Sequence[Delivery]) -> Callable[[], list[Any]]:
    if (decode := sink.decode) is None:
        return snapshot(
            [output.item.value if sink.takes_record else output.item for output in part]
        )

    def decode_again() -> list[Any]:
        values = (output.message.value() for output in part)
        return [TOMBSTONE if data is None else decode(data) for data in values]

    return decode_again


def _failures(result: object, sink: str, size: int) -> dict[int, BaseException]:
    if isinstance(result, list | tuple) and any(map(iscoroutine, result)):
        raise ConfigError(
            f"{sink} returned coroutines, which never ran. Await them in an async def."
        )
    if not isinstance(result, BatchResult):
        return {}
    succeeded = set(result.succeeded)
    for index in (*succeeded, *result.failed):
        if not isinstance(index, int) or not 0 <= index < size:
            raise ConfigError(f"{sink}'s BatchResult names index {index!r} in a batch of {size}.")
    for error in result.failed.values():
        if not isinstance(error, BaseException):
            raise ConfigError(f"{sink}'s BatchResult must fail with exceptions, not {error!r}.")
    unreported = RuntimeError(
        f"{sink}'s BatchResult lists this record neither as succeeded nor failed"
    )
    return {index: unreported for index in range(size) if index not in succeeded} | {
        **result.failed
    }
