"""A thread that lasts as long as a `with` block, for instruments that work at an interval."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(
    name: str, work: Callable[[threading.Event], None], patience: float | None = None
) -> Iterator[None]:
    """Runs `work(ended)` on a daemon thread. Leaving the block sets `ended`, and waits for `work`
    to return, for `patience` seconds at most."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=[ended], name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(patience)
