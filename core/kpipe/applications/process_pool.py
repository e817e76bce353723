"""`kpipe.in_process`: one CPU-heavy step on a pool of processes.

ProcessPoolExecutor would not do: when one of its processes dies it fails every call, those that
wait included, and never works again. Here a call borrows one process and talks to it directly.
"""

import multiprocessing
import os
import pickle
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.util import Finalize
from queue import SimpleQueue
from typing import Any, Self, overload

from kpipe.applications import children, pool_member
from kpipe.arguments import positive_count
from kpipe.errors import ConfigError, describe
from kpipe.functions import check_function, name_of, trait

_EXIT_SECONDS = 1.0


class ProcessDied(Exception):
    """The process that ran an `in_process` call ended without an answer."""


@overload
def in_process[T, U](
    fn: Callable[[T], Awaitable[U]], *, workers: int | None = None
) -> InProcess[T, U]: ...
@overload
def in_process[T, U](fn: Callable[[T], U], *, workers: int | None = None) -> InProcess[T, U]: ...
def in_process(fn: Callable[[Any], Any], *, workers: int | None = None) -> InProcess[Any, Any]:
    """A step that runs `fn` on `workers` processes, by default one for each core. Order holds.

    `fn` must be importable, and what it takes and returns is pickled. A process that dies fails
    the one attempt that it was running, and is replaced.
    """
    check_function("in_process", fn, may_yield=True)
    try:
        pickle.dumps(fn)
    except Exception as error:
        raise ConfigError(
            f"in_process cannot send {name_of(fn)} to another process. Define it with def at the "
            f"top level of a module, and call in_process(fn) apart from it. {describe(error)}"
        ) from None
    return InProcess(fn, _cores() if workers is None else positive_count("workers", workers))


def _cores() -> int:
    allowed = getattr(os, "sched_getaffinity", None)
    return len(allowed(0)) if allowed else os.cpu_count() or 1


class InProcess[T, U]:
    """A call blocks its thread. The processes live while a run, or a `with` block, is in it."""

    def __init__(self, fn: Callable[[T], U], workers: int) -> None:
        self.name = name_of(fn)
        self.takes_record = trait(fn, "takes_record")
        self._fn, self._workers = fn, workers
        self._lock = threading.Lock()
        self._users = 0
        self._pool: _Pool | None = None

    def __enter__(self) -> Self:
        with self._lock:
            self._pool = self._pool or _Pool(self._fn, self._workers)
            self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._pool is not None:
                pool, self._pool = self._pool, None
                pool.close()

    def __call__(self, item: T, /) -> U:
        if (pool := self._pool) is None:
            raise ConfigError(
                f"in_process({self.name}) has no processes. Give it straight to a method such as "
                "pipe. To call it from another function, add with_lifespan(lambda: the_step)."
            )
        result, error = pickle.loads(pool.ask(pickle.dumps(item, pickle.HIGHEST_PROTOCOL)))
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]


class _Member:
    def __init__(self, fn: Callable[[Any], Any]) -> None:
        # Never a fork: by now this process has threads, and Kafka clients.
        context = multiprocessing.get_context("spawn")
        self.name = name_of(fn)
        self.line, theirs = context.Pipe()
        with theirs:
            self.process = context.Process(target=pool_member.serve, args=(fn, theirs))
            children.start(self.process)

    def answer(self, question: bytes | None) -> bytes:
        try:
            if question is not None:
                self.line.send_bytes(question)
            return self.line.recv_bytes()
        except EOFError, OSError:
            self.process.join(_EXIT_SECONDS)
            how = children.describe_exit(self.process.exitcode)
            self.end()
            raise ProcessDied(f"the process that ran {self.name} {how}") from None

    def end(self) -> None:
        self.process.kill()
        self.process.join()


class _Pool:
    def __init__(self, fn: Callable[[Any], Any], size: int) -> None:
        self._fn = fn
        # A child dies with the thread that started it, so that one lasts as long as the pool.
        self._starter = ThreadPoolExecutor(1, "kpipe-in-process")
        self._members: set[_Member] = set()
        self._lock = threading.Lock()
        self._idle: list[_Member] = []
        self._waiting: deque[SimpleQueue[_Member]] = deque()
        # It also runs at exit, where multiprocessing would wait for ever for an unclosed pool.
        self.close = Finalize(None, self._close, exitpriority=0)
        try:
            self._idle = [self._start() for _ in range(size)]
            for member in self._idle:
                member.answer(None)
        except BaseException as error:
            self.close()
            if not isinstance(error, ProcessDied):
                raise
            raise ConfigError(
                f"in_process: {error} while it imported the function. In a script, call run() "
                'under if __name__ == "__main__".'
            ) from None

    def _start(self) -> _Member:
        def start() -> _Member:
            self._members.add(member := _Member(self._fn))
            return member

        return self._starter.submit(start).result()

    def ask(self, question: bytes) -> bytes:
        member = self._borrow()
        try:
            if not member.process.is_alive():
                self._members.discard(member)
                member = self._start()  # it raises once the pool is closed
                member.answer(None)
            return member.answer(question)
        finally:
            self._hand_on(member)

    def _borrow(self) -> _Member:
        """First come, first served. With one shared queue, a busy thread would take its process
        straight back, and the records of the others would hold the commit for as long."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._waiting.append(turn := SimpleQueue[_Member]())
        return turn.get()

    def _hand_on(self, member: _Member) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().put(member)
            else:
                self._idle.append(member)

    def _close(self) -> None:
        self._starter.shutdown()
        for member in list(self._members):
            member.end()
