"""Takes one value through a route's links. Both drivers run this one coroutine: on a thread its
awaits block instead of suspending."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from types import CoroutineType, MethodType
from typing import Any

from kpipe.decisions.partition import NoLane
from kpipe.decisions.settlement import observer_calls
from kpipe.decisions.streak import Streak
from kpipe.decisions.tasks import RUNNING, Delivery, Failure, Job
from kpipe.engine.copies import snapshot
from kpipe.engine.links import END, Chain, Host, Link
from kpipe.engine.pending import PLAIN, is_pending
from kpipe.errors import ConfigError, FlushFirst, NotReady, Reject, describe
from kpipe.message import FEW_HEADERS, pack_headers
from kpipe.record import DROP, TOMBSTONE, Headers, Record, record_of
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
    RESTORE,
    SINK,
    SINKS,
    SWITCH,
    TRACED,
    WHEN,
    own_step,
)

Envelope = Record[Any] | None
"""The key and headers that a step has set, if one has."""

_SINGLE = str, bytes, Mapping  # they can be iterated, but are one value
_TRACED = Link(own_step(TRACED, "", bool), bool, None, observed=False)


async def run_chain(
    job: Job,
    link: Link | None,
    value: Any,
    envelope: Envelope,
    host: Host,
    streak: Streak | None = None,
    next_job: Callable[[Job, bool], Job | None] | None = None,
) -> bool:
    """Returns whether an output reached the terminal.

    With no `link` it begins at the job's bytes, and goes on through the streak's records, or the
    jobs that `next_job` gives. It is one long function because each call or coroutine here adds a
    tenth to the time for a record.
    """
    chain: Chain = job.partition.route.chain
    handed: Delivery | None = None
    while job.stage == RUNNING:
        if link is None:
            value, link, job.output_index = job.message.value(), chain.value, 0
            if value is None:
                value, link = TOMBSTONE, chain.tombstone
            if chain.tracer is not None:
                if job.history is None:
                    job.trace = chain.tracer.trace(job.message, chain.group)
                if job.trace is not None:
                    start, link = link, _TRACED
        job.step = link.name
        kind, call = link.kind, link.call
        try:
            if not link.takes_more:
                result = call(value)
            elif link.takes_message:
                result = call(value, job.message)
            else:
                item = record_of(job.message, value, envelope)
                item._output_index = job.output_index
                if kind == DEFERRED_SINK:
                    delivery = Delivery(job, link.name, link.sink)
                    item._receipt = MethodType(host.answer, delivery)  # lighter than a partial
                    if job.trace is not None:
                        item._headers = Headers(job.trace.inject(item.headers))
                result = call(job, item) if kind == MIDDLEWARE else call(item)
            if result is not None:
                if type(result) not in PLAIN:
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
            if item._headers and len(item._headers) > FEW_HEADERS:
                pack_headers(job.message)
        elif kind == BATCH_SINK:
            handed, passed = Delivery(job, link.name, link.sink, link.batcher, result), True
        elif kind <= MAP or kind == FILTER_MAP:
            if result is not DROP and (result is not None or kind != FILTER_MAP):
                if result is None and kind == MAP and value is not None:
                    raise _forgot_to_return(link)
                link, value, envelope = _route_output(job, link, result, envelope)
                continue
            passed = False
        elif kind == FLAT_MAP:
            passed = await _run_each(job, link, result, envelope, host)
        elif kind == MIDDLEWARE:
            passed = bool(result)
        elif kind == MULTI_SINK:
            await _run_every_sink(job, link, value, envelope, host)
            passed = True
        elif kind == TRACED and job.trace is not None:
            with job.trace.attempt():
                passed = await run_chain(job, start, value, None, host)
        elif (link := _next_after(job, link, result)) is not None:
            continue
        else:
            return False

        if link.observed:
            _show_to_observers(job, kind, value, envelope, passed)
        if streak is None and next_job is None:
            if handed is not None:
                job.open_outputs().pending.append(handed)
            return passed

        # The record has come to its end, and the worker may go straight on to another.
        if job.shown is not None and handed is None and _is_outcome_known(job):
            (record, _), job.shown = job.shown, None
            await host.teller.tell(observer_calls(job.partition.route.policy, record, passed))
        if streak is not None:
            if job.outputs is not None and handed is None:
                handed = _take_only_output(job)
            if job.outputs is None and job.shown is None:
                if handed is not None:
                    streak.handed.append(handed)
                elif not passed:
                    streak.filtered.append(job.message)
                job.delivered = ()  # first, as the job stands for a record once that is taken
                if (message := next(streak.upcoming, None)) is not None:
                    job.message = message
                    link = envelope = handed = None
                    continue
        if handed is not None:
            job.open_outputs().pending.append(handed)
        if next_job is None or (job.outputs is not None and job.outputs.failures):
            return passed
        if (following := next_job(job, passed)) is None:
            return passed
        job, chain = following, following.partition.route.chain
        link = envelope = handed = None
    return False


def _speaks_for_itself(job: Job, error: Exception) -> bool:
    return isinstance(error, Reject | ConfigError) or job.partition.route.policy.is_outage(error)


def _forgot_to_return(link: Link) -> Reject:
    return Reject(f"{link.name} returned None. Return the value, or kpipe.DROP to filter it.")


def _route_output(
    job: Job, link: Link, result: Any, envelope: Envelope
) -> tuple[Link, Any, Envelope]:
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


def _show_to_observers(job: Job, kind: int, value: Any, envelope: Envelope, passed: bool) -> None:
    """They get the last output that reached a sink, or else the last that was filtered."""
    if kind not in SINKS and (passed or (kind == MIDDLEWARE and job.shown is not None)):
        return  # they get the record from further on
    if passed or job.shown is None or not job.shown[1]:
        job.shown = record_of(job.message, value, envelope), passed


def _is_outcome_known(job: Job) -> bool:
    """If not, the scheduler tells the observers once it is. So it does under a timeout, which must
    not count their time."""
    is_open = job.outputs or job.history or job.stage != RUNNING
    return not is_open and job.partition.route.policy.timeout is None


def _take_only_output(job: Job) -> Delivery | None:
    """A streak has room for one open output of each record, wherever in the chain it was made."""
    outputs = job.open_outputs()
    if outputs.failures or len(outputs.pending) != 1:
        return None
    job.outputs = None
    return outputs.pending[0]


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
    passed = False
    awaits = lazy and isinstance(given, AsyncIterable)
    iterator: Any = aiter(given) if awaits else iter(given)
    while job.stage == RUNNING:
        job.step = link.name
        output: Any
        if awaits:
            output = anext(iterator, END)
        else:
            output = link.next_output(iterator) if lazy else next(iterator, END)
        if type(output) in PLAIN:
            following, wrapped = link.next, envelope
        else:
            while output is not END and is_pending(output, link.name, MAP):
                output = await host.wait(output)
            if output is END:
                break
            if output is DROP:
                continue
            following, output, wrapped = _route_output(job, link, output, envelope)
        if lazy and job.partition.route.batchers:  # it may yield one object, changed, again
            output = snapshot(output)()
        passed |= await run_chain(job, following, output, wrapped, host)
        job.output_index += 1
    return passed


async def _run_every_sink(job: Job, link: Link, value: Any, envelope: Envelope, host: Host) -> None:
    delivered = job.history.delivered if job.history else ()
    copy: Callable[[], Any] | None = None
    for sink in link.branches.values():
        if sink.sink in delivered:
            continue
        try:
            own = value
            if sink.needs_copy and link.decode is not None and value is not TOMBSTONE:
                own = link.decode(job.message.value())
            elif sink.needs_copy:
                own = (copy := copy or snapshot(value))()
            await run_chain(job, sink, own, envelope, host)
        except Exception as error:
            job.open_outputs().failures += (Failure(error, sink.name, sink.sink),)
        else:
            if sink.kind == SINK and sink.runs_once and sink.sink is not None:
                job.delivered += (sink.sink,)
