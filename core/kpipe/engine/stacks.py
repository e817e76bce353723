"""Calls a row of middleware around the rest of the chain."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from inspect import isawaitable
from typing import Any

from kpipe.decisions.tasks import RUNNING, Job
from kpipe.engine.calls import CallPool, run_to_end
from kpipe.engine.instances import Instances, Layer
from kpipe.errors import ConfigError
from kpipe.record import Record

Rest = Callable[[Job, Record[Any]], Coroutine[Any, Any, bool]]
CallNext = Callable[[Record[Any]], Any]


class Stacks:
    """Middleware that stand next to each other, and are all plain or all async.

    Each worker gets a stack of its own, nested once, so that a record costs two calls a layer.
    """

    def __init__(
        self, row: Sequence[Instances], rest: Rest, awaits: bool, threads: CallPool | None
    ):
        self._row = row
        self._make: Callable[[], _Stack] = (
            partial(_AsyncStack, rest)
            if awaits
            else partial(_Stack, rest)
            if threads is None
            else partial(_StackBesideLoop, rest, threads)
        )

    def call(self, job: Job, record: Record[Any]) -> Any:
        """Whether an output reached the terminal, or an awaitable for that."""
        worker = job.worker
        if (stack := worker.stacks.get(self)) is None:
            stack = worker.stacks[self] = self._make()
            for instances in reversed(self._row):
                stack.wrap(instances.layer(worker.closers))
        return stack.run(job, record)


def _check_result(result: object) -> None:
    """Either would pass for a record that was filtered on purpose."""
    if type(result) is Record:
        raise ConfigError("A middleware returned its record. Pass it to call_next instead.")
    if isawaitable(result):
        raise ConfigError("A middleware that returns an awaitable must be an async def.")


def _refuse_if_given_up(job: Job) -> None:
    """The chain stops short for such a job, which must not look like a record that was filtered."""
    if job.stage != RUNNING:
        raise CancelledError("the attempt timed out, or was cut off by a stop or a rebalance")


class _Stack:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._outermost: CallNext = self._innermost
        self._job: Job | None = None
        self._passed = False

    def wrap(self, layer: Layer) -> None:
        call_next = self._outermost
        self._outermost = lambda record: layer(record, call_next)

    def run(self, job: Job, record: Record[Any]) -> Any:
        self._job, self._passed = job, False
        try:
            if (result := self._outermost(record)) is not None:
                _check_result(result)
        finally:
            self._job = None
        return self._passed

    def _innermost(self, record: Record[Any]) -> Any:
        job = self._current(record)
        step = job.step
        passed = run_to_end(self._rest(job, record))
        if not passed:
            _refuse_if_given_up(job)
        self._passed |= passed
        job.step = step  # what fails from here on is the middleware's doing

    async def _await_rest(self, job: Job, record: Record[Any]) -> bool:
        step = job.step
        passed = await self._rest(job, record)
        if not passed:
            _refuse_if_given_up(job)
        job.step = step
        return passed

    def _current(self, record: object) -> Job:
        if type(record) is not Record:
            raise ConfigError(
                f"call_next takes the record, not a {type(record).__name__}. For another value, "
                "pass record.replace(value=...)."
            )
        if self._job is None:
            raise ConfigError("call_next was called after its middleware had returned.")
        return self._job


class _AsyncStack(_Stack):
    _unfinished = 0

    def wrap(self, layer: Layer) -> None:
        call_next = self._outermost

        async def call(record: Record[Any]) -> None:
            try:
                result = await layer(record, call_next)
                if result is not None and isawaitable(result):
                    result = await result
                if result is not None:
                    _check_result(result)
            finally:
                self._unfinished -= 1

        self._outermost = partial(self._counted, call)

    def _counted(self, call: CallNext, record: Record[Any]) -> Any:
        self._unfinished += 1
        return call(record)

    async def run(self, job: Job, record: Record[Any]) -> bool:
        self._job, self._passed, self._unfinished = job, False, 0
        try:
            await self._outermost(record)
        finally:
            self._job = None
        if self._unfinished:
            raise ConfigError("A middleware called call_next without awaiting it.")
        return self._passed

    def _innermost(self, record: Record[Any]) -> Any:
        return self._counted(partial(self._run_rest, self._current(record)), record)

    async def _run_rest(self, job: Job, record: Record[Any]) -> None:
        try:
            passed = await self._await_rest(job, record)
            self._passed |= passed
        finally:
            self._unfinished -= 1


class _StackBesideLoop(_Stack):
    """Plain middleware blocks a thread, and has the worker's own task run the rest. So that can be
    cancelled like any other call."""

    def __init__(self, rest: Rest, threads: CallPool) -> None:
        super().__init__(rest)
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[Any] = asyncio.Queue()  # None: the middleware has returned

    async def run(self, job: Job, record: Record[Any]) -> bool:
        context = contextvars.copy_context()
        done = self._threads.submit(partial(context.run, _Stack.run, self, job, record))
        done.add_done_callback(lambda _: self._ask(None))
        while True:
            try:
                request = await self._requests.get()
            except asyncio.CancelledError:
                if job.worker.driver.desk.closed:
                    raise
                continue  # the thread runs on, and its lane must wait for it
            if request is None:
                return done.result()  # type: ignore[no-any-return]
            await self._serve(job, *request)

    def _ask(self, request: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._requests.put_nowait, request)

    def _innermost(self, record: Record[Any]) -> None:
        self._current(record)
        answer: Future[bool] = Future()
        self._ask((record, contextvars.copy_context(), answer))
        self._passed |= answer.result()

    async def _serve(
        self, job: Job, record: Record[Any], context: contextvars.Context, answer: Future[bool]
    ) -> None:
        tokens = [variable.set(value) for variable, value in context.items()]
        try:
            answer.set_result(await self._await_rest(job, record))
        except BaseException as error:
            answer.set_exception(error)
        finally:
            for token in tokens:
                token.var.reset(token)
