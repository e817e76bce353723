"""Runs pipelines in child processes, and tells its caller how each one ends."""

import gc
import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import import_module
from math import inf
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, Self

from setproctitle import getproctitle, setproctitle

from kpipe import process
from kpipe.applications import children
from kpipe.errors import ConfigError, PipelineError
from kpipe.functions import trait
from kpipe.handle import Handle
from kpipe.plan import Plan
from kpipe.status import Metrics

log = logging.getLogger("kpipe")

Job = Callable[[Callable[[Handle], None]], Metrics]
"""Runs a pipeline with the given `on_start`. Where there is no fork, it is pickled."""

# A child has its pipeline's own deadline to stop, and then this long to exit.
_GRACE_SECONDS = 5.0
_CHECK_SECONDS = 0.05


@dataclass(frozen=True)
class Ending:
    name: str
    status: int  # the exit status, or minus the signal's number
    lived_seconds: float
    metrics: Metrics | None = None  # if the pipeline stopped well
    failure: str | None = None  # if it raised

    @property
    def unexplained(self) -> str | None:
        """What happened to a process that could not say so itself."""
        if self.metrics is not None or self.failure is not None:
            return None
        return f"The process of {self.name} {children.describe_exit(self.status)}."


@dataclass
class _Child:
    name: str
    job: Job
    shutdown_timeout: float
    start_at: float
    process: BaseProcess | None = None
    kill_at: float = inf
    report: Metrics | str | None = None
    line: Connection | None = None


class Supervisor:
    """Enter it, `add` jobs, and go through `endings`. Leaving it kills whatever still runs.

    On the main thread, SIGINT and SIGTERM drain the children, and a second signal kills them.
    """

    def __init__(self) -> None:
        self.stopping = False
        self._children: list[_Child] = []
        self._forks = "fork" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("fork" if self._forks else "spawn")

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(setproctitle, getproctitle())
            children.set_title("master")
            if threading.current_thread() is threading.main_thread():
                stack.callback(process.stop_on_signals(self.stop, self._kill_all))
            stack.callback(self._kill_all)
            if self._forks:
                # Children share the pages of what is loaded, unless their collectors write to them.
                for module in ("kpipe.engine.run", "uvloop"):
                    import_module(module)
                gc.freeze()
                stack.callback(gc.unfreeze)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def announce(self, name: str, plan: Plan) -> None:
        """Lets the plan's instruments that serve from the master know of a child to come."""
        for instrument in plan.settings.instruments:
            if supervise := trait(instrument, "supervise"):
                self._undo.enter_context(supervise(name))

    def add(self, name: str, job: Job, shutdown_timeout: float, after: float = 0) -> None:
        self._children.append(_Child(name, job, shutdown_timeout, monotonic() + after))

    def stop(self) -> None:
        """Has every child drain, and starts no more. A signal handler may call it."""
        self.stopping = True

    def endings(self) -> Iterator[Ending]:
        """Blocks between them, and ends when no child runs or is due to."""
        while self._children:
            for child in list(self._children):
                if child.process is not None:
                    if (ending := self._watch(child, child.process)) is not None:
                        self._children.remove(child)
                        yield ending
                elif self.stopping:
                    self._children.remove(child)
                elif child.start_at <= monotonic():
                    self._start(child)
            if self._children:
                lines = [child.line for child in self._children if child.line is not None]
                wait(lines, _CHECK_SECONDS)

    def _start(self, child: _Child) -> None:
        child.line, theirs = self._context.Pipe()
        with theirs:
            started = self._context.Process(
                target=_live, args=(child.name, child.job, theirs), name=child.name
            )
            children.start(started)
        child.process, child.start_at = started, monotonic()

    def _watch(self, child: _Child, running: BaseProcess) -> Ending | None:
        status, now = running.exitcode, monotonic()
        if child.line is not None and child.line.poll():
            with child.line, suppress(EOFError, OSError):
                child.report = child.line.recv()
            child.line, child.kill_at = None, now + _GRACE_SECONDS
        if status is not None:
            if child.line is not None:
                child.line.close()
            metrics = child.report if isinstance(child.report, Metrics) else None
            failure = child.report if isinstance(child.report, str) else None
            return Ending(child.name, status, now - child.start_at, metrics, failure)
        if self.stopping and child.kill_at == inf and child.line is not None:
            # Not a signal: after Ctrl-C, which reaches the children too, it would be their second.
            with suppress(OSError):
                child.line.send_bytes(b"stop")
            child.kill_at = now + child.shutdown_timeout + _GRACE_SECONDS
        elif now >= child.kill_at:
            log.warning("%s did not end in time, and is killed.", child.name)
            running.kill()
            running.join()
        return None

    def _kill_all(self) -> None:
        running = [child.process for child in self._children if child.process is not None]
        for each in running:
            each.kill()
        for each in running:
            each.join()


def _live(name: str, job: Job, line: Connection) -> None:
    """A child's whole life."""
    signalled: list[int] = []  # before the pipeline takes the signals over
    children.settle_in(name, lambda number, _: signalled.append(number))

    def on_start(handle: Handle) -> None:
        def stop_when_told() -> None:
            with suppress(EOFError, OSError):
                line.recv_bytes()
            handle.stop()

        if signalled:
            handle.stop()
        threading.Thread(target=stop_when_told, name="kpipe-master-line", daemon=True).start()

    try:
        line.send(job(on_start))
    except (PipelineError, ConfigError) as error:
        line.send(str(error))
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
