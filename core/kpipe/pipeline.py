"""`Pipeline`: a finished plan, and the three ways to run it."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
lazy import asyncio

from kpipe import process
from kpipe.errors import ConfigError
from kpipe.handle import Handle
from kpipe.memory import RelaxedCollector, TrimmedHeap
from kpipe.plan import Plan
from kpipe.status import Metrics
lazy from kpipe.engine.run import Run  # with asyncio and the client, it is slow to import

_starting = threading.Lock()

being_loaded: ContextVar[bool] = ContextVar("kpipe.pipeline.being_loaded", default=False)
"""Set while a command imports the user's module, which must not start consuming then."""


class Pipeline:
    """It runs once at a time, and may run again after it has stopped."""

    _run: Run | None = None

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def plan(self) -> Plan:
        """What was built, for kpipe's own commands."""
        return self._plan

    def __repr__(self) -> str:
        return f"<Pipeline {self.plan.name} of {self.plan.topics}>"

    def _launch(
        self,
        loop: asyncio.AbstractEventLoop | None,
        until_caught_up: bool,
        owns_process: bool = False,
    ) -> Run:
        if being_loaded.get():
            raise ConfigError(
                "This module runs its pipeline when it is imported. Put that call under "
                'if __name__ == "__main__":'
            )
        self.plan.require_connection()
        with _starting:
            if self._run is not None and not self._run.finished.done():
                raise ConfigError(f"{self.plan.name} is already running. Close its handle first.")
            self._run = Run(self.plan, loop, until_caught_up, owns_process)
            return self._run

    def run(
        self, *, until_caught_up: bool = False, on_start: Callable[[Handle], object] | None = None
    ) -> Metrics:
        """Blocks until the pipeline stops, and returns its last metrics or raises `PipelineError`.

        On the main thread, SIGINT and SIGTERM stop it gracefully, and a second signal at once. With
        `until_caught_up` it stops when the end offsets seen at assignment are settled.
        `on_start` is handed the `Handle`, on this thread.
        """
        owns_process = threading.current_thread() is threading.main_thread()
        with ExitStack() as stack:
            if owns_process:
                heap = TrimmedHeap()
                collector = stack.enter_context(RelaxedCollector())
            run = self._launch(None, until_caught_up, owns_process)
            handle = stack.enter_context(Handle(run))
            if owns_process:
                stack.callback(process.stop_on_signals(run.desk.stop, run.abandon))
            run.clients_made.result()
            if on_start is not None:
                on_start(handle)
            while not handle.await_shutdown(0.5):
                if owns_process:
                    collector.collect_if_due(run.desk.scheduler.counts.received_bytes)
                    heap.trim_if_due()
        return handle.metrics()

    def start(self, *, shutdown_hook: bool = False, until_caught_up: bool = False) -> Handle:
        """Runs on threads of its own, which keep the process alive until it is closed.

        With `shutdown_hook`, SIGINT and SIGTERM stop it gracefully.
        """
        if shutdown_hook and threading.current_thread() is not threading.main_thread():
            raise ConfigError("Only the main thread can take signals, so shutdown_hook needs it.")
        run = self._launch(None, until_caught_up)
        run.clients_made.result()
        process.outlive_main(run.finished)
        if shutdown_hook:
            process.stop_on_signals(run.desk.stop, run.abandon, until=run.finished)
        return Handle(run)

    async def __aenter__(self) -> Handle:
        """Runs on this loop. It enters the lifespans, waits for no broker and takes no signal."""
        run = self._launch(asyncio.get_running_loop(), until_caught_up=False)
        try:
            await asyncio.wrap_future(run.clients_made)
            await asyncio.wrap_future(run.entered)
        except BaseException:
            run.desk.stop()
            await asyncio.wrap_future(run.finished)
            raise
        return Handle(run)

    async def __aexit__(
        self, kind: object, raised: BaseException | None, traceback: object
    ) -> None:
        """Stops gracefully, and raises the error that stopped the pipeline, if one did."""
        if (run := self._run) is not None:
            run.desk.stop()
            await asyncio.wrap_future(run.finished)
            if run.desk.error is not None and raised is None:
                raise run.desk.error
