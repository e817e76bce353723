"""The far side of `in_process`: a process that answers calls, one at a time."""

import inspect
import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any
lazy import asyncio

from kpipe.applications import children
from kpipe.errors import describe
from kpipe.functions import name_of


def serve(fn: Callable[[Any], Any], line: Connection) -> None:
    """Each answer is a pickled result and error."""
    # A stop signal for the whole process group must not fail a call that is being drained.
    children.settle_in(f"{name_of(fn)} pool", lambda *_: None)
    with suppress(EOFError, OSError):
        line.send_bytes(b"ready")
        while True:
            line.send_bytes(_outcome(fn, line.recv_bytes()))


def _outcome(fn: Callable[[Any], Any], question: bytes) -> bytes:
    try:
        result = fn(pickle.loads(question))
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
        elif inspect.isgenerator(result):
            result = list(result)
        return pickle.dumps((result, None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip()
        error.add_note(f"In the pool's process:\n{frames}")
        return _pickled_failure(error)


def _pickled_failure(error: Exception) -> bytes:
    """It keeps its class if that can be done, because the failure policy goes by class."""
    for form in (error, _WithoutConstructor(error)):
        with suppress(Exception):
            answer = pickle.dumps((None, form))
            if str(pickle.loads(answer)[1]) == str(error):
                return answer
    return pickle.dumps((None, RuntimeError(describe(error))))


class _WithoutConstructor:
    """Pickle would call the exception's class with its `args`, which many classes do not take."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args), vars(self._error)


def _rebuild(kind: type[Exception], arguments: tuple[Any, ...]) -> Exception:
    return kind.__new__(kind, *arguments)
