"""Takes one value through a route's links. Both drivers run this one coroutine: on a thread its
awaits block instead of suspending."""

from collections.abc import AsyncIterable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from kpipe.decisions.partition import NoLane
from kpipe.decisions.streak import Streak
from kpipe.decisions.tasks import RUNNING, Delivery, Failure, Job
from kpipe.engine.copies import snapshot
from kpipe.engine.links import END, Chain, Host, Link
from kpipe.errors import ConfigError, FlushFirst, NotReady, Reject, Unavailable, describe
from kpipe.record import DROP, TOMBSTONE, Headers, Marker, Record, record_of
from kpipe.steps import (
    BATCH_SINK,
    CHECK_LANE,
    DECODE,
    DEFERRED_SINK,
    FILTER,
    FILTER_MAP,
    FLAT_MAP,
    FLUSH,
    MAP,
    MIDDLEWARE,
    MULTI_SINK,
    OBSERVER,
    RESTORE,
    SINK,
    SINKS,
    SWITCH,
    WHEN,
)

Envelope = Record[Any] | None
"""The key and headers that a step has set, if one has."""

# Types that are known to be mere values, so that most results need one look-up and no other check.
_PLAIN: set[type] = {dict, list, tuple, str, bytes, int, float, bool}
_MOST_PLAIN_TYPES = 1000
_SINGLE = str, bytes, Mapping  # they can be iterated, but are one value


async def run_chain(
    job: Job,
    link: Link | None,
    value: Any,
    envelope: Envelope,
    host: Host,
    streak: Streak | None = None,
) -> bool:
    """Returns whether an output reached the terminal.

    With no `link` it begins at the job's bytes, and goes on through the streak's records. It is one
    long function because each call or coroutine here adds a tenth to the time for a record.
    """
    chain: Chain = job.partition.route.chain
    handed: Delivery | None = None
    while job.stage == RUNNING:
        if link is None:
            value, link = job.message.value(), chain.value
            if value is None:
                value, link = TOMBSTONE, chain.tombstone
            if chain.tracer is not None:
                if job.history is None:
                    job.trace = chain.tracer.trace(job.message, chain.group)
                if job.trace is not None:
                    with job.trace.attempt():
                        return await run_chain(job, link, value, None, host)
        job.step = link.name
        kind, call = link.kind, link.call
        try:
            if not link.takes_more:
                result = call(value)
            elif link.takes_message:
                result = call(value, job.message)
            else:
                item = record_of(job.message, value, envelope)
                if job.outputs is not None:
                    item._output_index = job.outputs.count
                if kind == DEFERRED_SINK:
                    delivery = Delivery(job, link.name, link.sink)
                    item._receipt = partial(host.answer, delivery)
                    if job.trace is not None:
                        item._headers = Headers(job.trace.inject(item.headers))
                result = call(job, item) if kind == MIDDLEWARE else call(item)
            if result is not None:
                if type(result) not in _PLAIN:
                    if type(result) is CoroutineType and host.has_loop:
                        result = await result
                    while result is not None and is_pending(result, link.name, kind):
                        result = await host.wait(result)
                elif kind <= MAP:
                    value, link = result, link.next
                    continue
        except NotReady as unready:
            await host.wait(unready.future)
            continue
        except Exception as error:
            if kind != DECODE or _speaks_for_itself(job, error):
                raise
            raise Reject(f"the record cannot be decoded: {describe(error)}") from error

        if kind == SINK:
            passed = True
        elif kind == FILTER:
            if result and result is not DROP:
                link = link.next
                continue
            passed = False
        elif kind == DEFERRED_SINK:
            handed, passed = delivery, True
        elif kind == BATCH_SINK:
            handed, passed = Delivery(job, link.name, link.sink, link.batcher, result), True
        elif kind <= MAP or kind == FILTER_MAP:
            if result is not DROP and (result is not None or kind != FILTER_MAP):
                if result is None and kind == MAP and value is not None:
                    raise _forgot_to_return(link)
                link, value, envelope = _follow(job, link, result, envelope)
                continue
            passed = False
        elif kind == FLAT_MAP:
            if await _run_each(job, link, result, envelope, host):
                return True
            passed = False
        elif kind == MIDDLEWARE:
            passed = bool(result)
            if job.outputs is not None and (passed or job.outputs.record is not None):
                return passed  # the observers get the record from further on
        elif kind == MULTI_SINK:
            await _run_every_sink(job, link, value, envelope, host)
            return True
        elif (link := _next_after(job, link, result)) is not None:
            continue
        else:
            return False

        if link.observed and (kind != MIDDLEWARE or not passed):
            _keep_for_observers(job, value, envelope, passed)
        if streak is not None and job.outputs is None:
            if handed is not None:
                streak.handed.append(handed)
            elif not passed:
                streak.filtered.append(job.message)
            if (message := next(streak.upcoming, None)) is not None:
                job.message = message
                link = envelope = handed = None
                continue
        if handed is not None:
            job.open_outputs().pending.append(handed)
        return passed
    return False


def is_pending(result: object, step: str, kind: int) -> bool:
    """Whether the call's work is still to be done. Raises if it never will be."""
    cls = type(result)
    if cls is CoroutineType:
        return True
    if cls in _PLAIN or result is None:
        return False
    if isawaitable(result) or isinstance(result, Future):
        return True
    if isinstance(result, Reject | Unavailable):
        if kind == OBSERVER:
            return False
        raise result  # it was meant to be raised, and must not pass for success
    if cls in (GeneratorType, AsyncGeneratorType, map):
        if kind != FLAT_MAP and (cls is not map or kind in SINKS):
            raise ConfigError(
                f"{step} returned a {cls.__name__} object, so its work was never done. Return a "
                "value or a list; for several outputs, use flat_map."
            )
    elif not isinstance(result, Record | Marker) and len(_PLAIN) < _MOST_PLAIN_TYPES:
        _PLAIN.add(cls)
    return False


def _speaks_for_itself(job: Job, error: Exception) -> bool:
    return isinstance(error, Reject | ConfigError) or job.partition.route.policy.is_outage(error)


def _forgot_to_return(link: Link) -> Reject:
    return Reject(f"{link.name} returned None. Return the value, or kpipe.DROP to filter it.")


def _follow(job: Job, link: Link, result: Any, envelope: Envelope) -> tuple[Link, Any, Envelope]:
    """Where a step's output goes next, as what value, and under which key and headers."""
    if type(result) is Record:
        result, envelope = result.value, result
        if link.kind == DECODE:  # it decoded the key, and a tombstone keeps to its own links
            return link.next, result, envelope
    following = job.partition.route.chain.made_tombstone if result is TOMBSTONE else link.next
    return following, result, envelope


def _next_after(job: Job, link: Link, result: Any) -> Link | None:
    if link.kind == WHEN:
        return link.branches[bool(result)]
    if link.kind == SWITCH:
        return link.branches[result]
    if link.kind == FLUSH and not (job.history and job.history.flushed):
        raise FlushFirst
    if link.kind == CHECK_LANE and isinstance(job.lane, NoLane):
        raise Reject(f"no lane could be chosen: {describe(job.lane.error)}") from job.lane.error
    if link.kind == RESTORE:
        if result is None:
            return None
        job.message = result
    return link.next


def _keep_for_observers(job: Job, value: Any, envelope: Envelope, passed: bool) -> None:
    outputs = job.open_outputs()
    if passed or not outputs.passed:
        outputs.record, outputs.passed = record_of(job.message, value, envelope), passed


async def _run_each(job: Job, link: Link, given: Any, envelope: Envelope, host: Host) -> bool:
    if given is DROP:
        return False
    # Testing against an abstract class takes as long as a whole step, so a list is spared it.
    lazy = type(given) not in (list, tuple)
    if lazy and (isinstance(given, _SINGLE) or not isinstance(given, Iterable | AsyncIterable)):
        raise Reject(
            f"{link.name} gave flat_map a {type(given).__name__}. Return a list of outputs, which "
            "may be empty, or yield them."
        )
    outputs, passed = job.open_outputs(), False
    awaits = lazy and isinstance(given, AsyncIterable)
    iterator: Any = aiter(given) if awaits else iter(given)
    while job.stage == RUNNING:
        job.step = link.name
        output: Any
        if awaits:
            output = anext(iterator, END)
        else:
            output = link.next_output(iterator) if lazy else next(iterator, END)
        while is_pending(output, link.name, MAP):
            output = await host.wait(output)
        if output is END:
            break
        if output is not DROP:
            following, value, wrapped = _follow(job, link, output, envelope)
            if lazy and job.partition.route.batchers:  # it may yield one object, changed, again
                value = snapshot(value)()
            passed |= await run_chain(job, following, value, wrapped, host)
            outputs.count += 1
    return passed


async def _run_every_sink(job: Job, link: Link, value: Any, envelope: Envelope, host: Host) -> None:
    delivered = job.history.delivered if job.history else ()
    sinks = [sink for sink in link.branches.values() if sink.sink not in delivered]
    # A sink that only reads may keep the value for later, so then no other may have that object.
    changers = [sink for sink in sinks if not sink.read_only]
    need_copies = changers[:-1] if len(changers) == len(sinks) else changers
    copy = snapshot(value) if need_copies else None
    for sink in sinks:
        try:
            await run_chain(
                job, sink, copy() if copy and sink in need_copies else value, envelope, host
            )
        except Exception as error:
            job.open_outputs().failures += (Failure(error, sink.name, sink.sink),)
        else:
            if sink.kind == SINK and sink.runs_once and sink.sink is not None:
                job.open_outputs().delivered += (sink.sink,)
