"""Enters a run's context managers, holds them open on its loop, and leaves them in reverse."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from kpipe.engine.calls import CallPool, pending_future
from kpipe.engine.desk import Desk
from kpipe.errors import ConfigError
from kpipe.functions import name_of


class Lifespans:
    """One task enters and leaves them all, as task groups and cancel scopes require.

    A plain context manager may block, so it runs on a thread, unless it is a lifespan and the
    workers are on the loop. None of them is shown the pipeline's error, which could skip clean-up.
    """

    def __init__(
        self, desk: Desk, resources: Sequence[object], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.entered: Future[None] = pending_future()
        self.left: Future[None] = pending_future()
        self._desk, self._loop = desk, loop
        self._resources = list({id(resource): resource for resource in resources}.values())
        self._thread = CallPool(desk, "lifespan")
        self._may_leave = asyncio.Event()
        self._place = "A lifespan"
        loop.call_soon_threadsafe(self._begin, context=desk.context.copy())

    def _begin(self) -> None:
        self._task = self._loop.create_task(self._hold())

    def leave(self) -> None:
        self._loop.call_soon_threadsafe(
            lambda: self._may_leave.set() if self.entered.done() else self._task.cancel()
        )

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                await self._enter_all(stack)
                self.entered.set_result(None)
                await self._may_leave.wait()
        except asyncio.CancelledError as error:
            if self._desk.deadlines is None:
                self._desk.fail_in("The event loop", error)
        except BaseException as error:
            self._desk.fail_in(self._place, error)
        finally:
            self._thread.close()
            self.left.set_result(None)

    async def _enter_all(self, stack: AsyncExitStack) -> None:
        for factory in self._desk.plan.settings.lifespans:
            name = self._place = f"The lifespan {name_of(factory)}"
            if not await self._enter(stack, factory(), name, on_loop=self._desk.plan.is_async):
                raise ConfigError("with_lifespan's function must return a context manager.")
        for resource in self._resources:
            self._place = f"Opening {name_of(resource)}"
            await self._enter(stack, resource, f"Closing {name_of(resource)}", on_loop=False)

    async def _enter(self, stack: AsyncExitStack, manager: Any, name: str, on_loop: bool) -> bool:
        kind = type(manager)
        if hasattr(kind, "__aenter__"):
            enter, leave = manager.__aenter__, partial(manager.__aexit__, None, None, None)
        elif hasattr(kind, "__enter__"):
            enter = partial(self._call_plain, manager.__enter__, on_loop)
            leave = partial(self._call_plain, partial(manager.__exit__, None, None, None), on_loop)
        else:
            return False
        await enter()
        stack.push_async_callback(self._leave_one, leave, name)
        return True

    async def _leave_one(self, leave: Any, name: str) -> None:
        try:
            await leave()
        except Exception as error:
            self._desk.fail_in(name, error)

    async def _call_plain(self, call: Any, on_loop: bool) -> None:
        if on_loop:
            call()
        else:
            await asyncio.wrap_future(self._thread.submit(call))
