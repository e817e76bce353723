"""What every process that kpipe starts has in common: a title, and a life tied to its parent's."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from setproctitle import setproctitle

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
_CHECK_SECONDS = 0.2


def start(process: BaseProcess) -> None:
    """The child holds back SIGINT and SIGTERM until `settle_in`. On Linux it dies with the thread
    that calls this."""
    if sys.platform == "win32":
        process.start()
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def settle_in(name: str, on_stop_signal: Callable[..., Any]) -> None:
    """A child's first call."""
    set_title(name)
    if sys.platform == "linux":  # unlike the thread below, this needs no turn at the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    threading.Thread(target=_exit_after_parent, name="kpipe-orphan-watch", daemon=True).start()
    for number in _STOP_SIGNALS:
        signal.signal(number, on_stop_signal)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def _exit_after_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # A forked sibling holds the pipe open by which `is_alive` tells, so the id is checked too.
    while parent.is_alive() and (sys.platform == "win32" or os.getppid() == parent.pid):
        parent.join(_CHECK_SECONDS)
    os._exit(1)


def set_title(name: str) -> None:
    setproctitle(f"kpipe [{name}]")


def describe_exit(status: int | None) -> str:
    if status is None or status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
