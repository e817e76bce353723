"""Keeps the instances of a middleware class for as long as its lifetime says."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from kpipe.functions import name_of
from kpipe.middleware import Middleware

Layer = Callable[[Any, Any], Any]

# A worker closes its own instances as it ends, unless its call hangs.
_WAIT_FOR_WORKERS_SECONDS = 1.0
_CHECK_SECONDS = 0.005


class Instances:
    """One for each middleware of a run, which enters and leaves it."""

    def __init__(self, middleware: Middleware) -> None:
        self.name = name_of(middleware.target)
        self._middleware = middleware
        self._shared = middleware.target
        self._stack = AsyncExitStack()
        self._with_workers: set[object] = set()

    async def __aenter__(self) -> None:
        if self._middleware.is_class and self._middleware.lifetime == "consumer":
            self._shared = await self._middleware.open_async(self._stack)

    async def __aexit__(self, *_: object) -> None:
        for _check in range(round(_WAIT_FOR_WORKERS_SECONDS / _CHECK_SECONDS)):
            if not self._with_workers:
                break
            await asyncio.sleep(_CHECK_SECONDS)
        await self._stack.aclose()

    def layer(self, worker_stack: AsyncExitStack) -> Layer:
        """What one worker calls. `worker_stack` closes when that worker ends."""
        middleware = self._middleware
        if middleware.lifetime == "consumer":
            return self._shared  # type: ignore[no-any-return]
        if middleware.lifetime == "record":
            return self._per_record_async if middleware.awaits else self._per_record
        kept: list[Layer] = []

        def plain(record: Any, call_next: Any) -> Any:
            if not kept:
                self._lend(worker_stack)
                kept.append(middleware.open(worker_stack.enter_context(ExitStack())))
            return kept[0](record, call_next)

        async def awaiting(record: Any, call_next: Any) -> Any:
            if not kept:
                self._lend(worker_stack)
                kept.append(await middleware.open_async(worker_stack))
            return await kept[0](record, call_next)

        return awaiting if middleware.awaits else plain

    def _lend(self, worker_stack: AsyncExitStack) -> None:
        self._with_workers.add(loan := object())
        worker_stack.callback(self._with_workers.discard, loan)

    def _per_record(self, record: Any, call_next: Any) -> Any:
        with ExitStack() as stack:
            return self._middleware.open(stack)(record, call_next)

    async def _per_record_async(self, record: Any, call_next: Any) -> Any:
        async with AsyncExitStack() as stack:
            return await (await self._middleware.open_async(stack))(record, call_next)
