"""Functions that a pool's processes import."""

import os
import signal
import threading
import time
from pathlib import Path

import kpipe


def stamp(item):
    time.sleep(item["n"] % 3 / 1000)
    return item | {"pid": os.getpid()}


def die_at_poison(item):
    if item.get("poison"):
        os.kill(os.getpid(), signal.SIGKILL)
    return stamp(item)


def hold(folder):
    Path(folder, str(os.getpid())).touch()
    threading.Event().wait()


class Overdrawn(Exception):
    def __init__(self, account, amount):
        super().__init__(f"{account} lacks {amount}")
        self.amount = amount


def misbehave(how):
    if how == "own class":
        raise Overdrawn("savings", 5)
    if how == "outage":
        raise kpipe.Unavailable("down", retry_after=2)
    if how == "unsendable error":
        raise ValueError(threading.Lock())
    return threading.Lock() if how == "unsendable result" else kpipe.DROP


async def relabel(record):
    return record.replace(key=b"new").with_header("seen", record.place)


def twice(n):
    yield from (n, n)
