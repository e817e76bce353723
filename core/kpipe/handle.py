"""Watches and steers a running pipeline."""

import os
import time
from collections.abc import Mapping
from math import inf
from typing import Self
lazy import asyncio

from kpipe.arguments import Duration, positive_count, seconds
from kpipe.errors import PipelineError
from kpipe.offsets import Partition
from kpipe.process import wait_for
from kpipe.status import Health, KeyDepth, Metrics
lazy from kpipe.engine.run import Run
lazy from kpipe.plan import Plan

_CHECK_SECONDS = 0.005


class Handle:
    """Safe on any thread. Leaving it as a context manager closes it, and raises its `error`."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def error(self) -> PipelineError | None:
        """What stopped the pipeline, if a failure did."""
        return self._run.desk.error

    @property
    def plan(self) -> Plan:
        """For instruments: the pipeline's name, group, topics, config and routes."""
        return self._run.desk.plan

    def is_healthy(self) -> bool:
        """True unless the pipeline has stopped or hung. Paused, idle or waiting is healthy."""
        return self.health().live

    def health(self) -> Health:
        return self._run.inspector.health()

    def metrics(self) -> Metrics:
        return self._run.inspector.metrics()

    def top_key_queue_depths(self, n: int = 10) -> list[KeyDepth]:
        """The keys with the most unsettled records, deepest first. Empty unless key-ordered."""
        return self._run.inspector.key_depths(n)

    def pause(self, topic: str | None = None) -> None:
        """Takes no more records until `resume`, through any rebalance. Those taken still finish."""
        self._run.desk.pause(topic)

    def resume(self, topic: str | None = None) -> None:
        """Ends a `pause`. Backpressure and the circuit breaker pause for their own reasons."""
        self._run.desk.resume(topic)

    def set_concurrency(self, n: int) -> None:
        """Changes the limit on calls at once. Those beyond a lower limit run to their end."""
        self._run.workshop.driver.set_limit(positive_count("Concurrency", n))

    def set_batch_delay(self, d: Duration | None) -> None:
        """Changes the rest after each polled batch. `None` goes back to the pipeline's own."""
        own = self.plan.settings.batch_delay
        self._run.desk.batch_delay = own if d is None else seconds("The delay", d, zero=True)

    def leave_group(self) -> None:
        """Drains, commits and gives up its partitions, but keeps running. It blocks until then."""
        self._run.membership.stand_down(True)

    def join_group(self) -> None:
        """Undoes `leave_group`."""
        self._run.membership.stand_down(False)

    def move(self, offsets: Mapping[Partition, int], timeout: Duration = 30) -> list[Partition]:
        """Goes on from these offsets, in the partitions that this consumer owns. Their running work
        is cut off, and cannot overwrite the new position. Returns those saved in time."""
        for offset in offsets.values():
            positive_count("An offset", offset, zero=True)
        deadline = time.monotonic() + seconds("The timeout", timeout)
        moving = self._run.membership.move(offsets)
        # An assignment has its `start` once the new position is saved.
        while time.monotonic() < deadline and not all(each.start or each.gone for each in moving):
            time.sleep(_CHECK_SECONDS)
        return [assignment.id for assignment in moving if assignment.start is not None]

    def wait_for_drain(self, timeout: Duration | None = None) -> bool:
        """Blocks until no record is unsettled. Returns whether that came about in time."""
        deadline = time.monotonic() + _limit(timeout)
        while self._run.inspector.unsettled():
            if time.monotonic() >= deadline or self.await_shutdown(_CHECK_SECONDS):
                return False
        return self.error is None

    def await_shutdown(self, timeout: Duration | None = None) -> bool:
        """Blocks until the pipeline has stopped, without stopping it. Returns whether it has."""
        return wait_for(self._run.finished, _limit(timeout))

    def stop(self, timeout: Duration | None = None) -> None:
        """Begins a graceful stop and returns at once, so a step or an event loop may call it."""
        self._run.desk.stop(None if timeout is None else _limit(timeout))

    def shutdown_gracefully(self, timeout: Duration | None = None) -> bool:
        """Stops within `timeout`, by default the pipeline's own, and blocks until then.

        Returns whether every running call ended and the last commit was made. Called by the
        pipeline's own code, which it would wait for, it only begins the stop and returns False.
        """
        self.stop(timeout)
        run = self._run
        if run.is_own_thread() or run.process_id != os.getpid():  # as in a forked child's atexit
            return False
        return wait_for(run.finished) and run.finished.result()

    def close(self) -> None:
        self.shutdown_gracefully()

    async def wait(self) -> None:
        """Waits until the pipeline has stopped, and raises its `error`."""
        await asyncio.wrap_future(self._run.finished)
        if self.error is not None:
            raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self.close()
        if self.error is not None and raised is None:
            raise self.error


def _limit(timeout: Duration | None) -> float:
    return inf if timeout is None else seconds("The timeout", timeout, zero=True)
