"""Turns a run's state into reports."""

import os
import secrets
import socket
import threading
import time

from kpipe import Handle, Metrics
from kpipe.errors import describe, printable
from kpipe_admin.messages import HotKey, PartitionReport, Report
from kpipe_admin.scaling import throttles_holding

_HOT_KEYS = 5
_LONGEST_KEY_BYTES = 100


def key_text(key: bytes | None) -> str | None:
    if key is None:
        return None
    text = printable(key[:_LONGEST_KEY_BYTES].decode(errors="backslashreplace"))
    return text + "..." * (len(key) > _LONGEST_KEY_BYTES)


class Telemetry:
    """Safe on any thread."""

    def __init__(self, handle: Handle, interval: float) -> None:
        self.instance = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._handle, self._interval = handle, interval
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._counted_at = self._count = self._rate = 0.0

    def uptime(self) -> float:
        return time.monotonic() - self._started

    def report(self, ended: bool = False) -> Report:
        handle, plan = self._handle, self._handle.plan
        with self._lock:  # so that the later report has the later state
            health, metrics, uptime = handle.health(), handle.metrics(), self.uptime()
            rate = self._measure(metrics, uptime)
        return Report(
            instance=self.instance,
            group=plan.group,
            consumer=plan.name,
            topics=sorted({*plan.topics.names, *(p.partition.topic for p in health.partitions)}),
            sent_at=time.time(),
            uptime_seconds=uptime,
            interval_seconds=self._interval,
            ended=ended,
            error=describe(handle.error) if handle.error else None,
            state="stopped" if ended or "out of the group" in health.paused_by else health.state,
            paused_by=list(health.paused_by),
            problems=dict(health.problems),
            throttled_by=[throttle.group for throttle in throttles_holding(plan)],
            has_dead_letter_topic=any(route.settings.dead_letter_topic for route in plan.routes),
            rate=rate,
            metrics=metrics,
            partitions=[
                PartitionReport(**vars(held) | held.partition._asdict())
                for held in health.partitions
            ],
            hot_keys=[
                HotKey(**partition._asdict(), key=key_text(key), depth=depth)
                for partition, key, depth in handle.top_key_queue_depths(_HOT_KEYS)
            ],
        )

    def _measure(self, now: Metrics, uptime: float) -> float:
        # A report that comes out of turn is too close to the last one for a rate of its own.
        if (elapsed := uptime - self._counted_at) >= self._interval / 2:
            let_go = now.messages_filtered + now.messages_skipped + now.dead_lettered
            count = now.messages_processed + let_go
            self._rate = (count - self._count) / elapsed
            self._count, self._counted_at = count, uptime
        return self._rate
