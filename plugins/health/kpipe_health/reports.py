"""What the server knows of one consumer, which may run in a child process."""

import mmap
import os
import pickle
import struct
from dataclasses import asdict, dataclass, field, replace
from time import monotonic
from typing import Any
from zlib import crc32

from kpipe.status import Health
from kpipe_health.prometheus import histogram
from kpipe_health.sampling import Sampler, Samples

POST_SECONDS = 0.5
_SILENT_SECONDS = 30.0
_MAILBOX_BYTES = 64 << 20  # only the pages that are written take memory
_HEAD = struct.Struct("II")  # length and checksum


@dataclass(frozen=True)
class Report:
    health: Health
    error: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    samples: Samples = field(default_factory=dict)
    made_at: float = field(default_factory=monotonic)

    @property
    def live(self) -> bool:
        """One that has ended well is no reason to restart the others."""
        return self.health.live or (self.health.state == "stopped" and self.error is None)

    @property
    def ready(self) -> bool:
        return self.health.live and self.health.state in ("running", "idle", "paused")

    def summary(self) -> dict[str, Any]:
        health = self.health
        return {
            "name": health.name,
            "live": self.live,
            "ready": self.ready,
            "state": health.state,
            "partitions": len(health.partitions),
            "paused_by": health.paused_by,
            "problems": dict(health.problems),
            "error": self.error,
        }

    def status(self) -> dict[str, Any]:
        partitions = [asdict(one) | one.partition._asdict() for one in self.health.partitions]
        return self.summary() | self.details | {"partitions": partitions}


def report_of(sampler: Sampler, ended: bool = False, worker: str | None = None) -> Report:
    handle = sampler.handle
    health = handle.health()
    if ended:
        health = replace(health, live=False, state="stopped", partitions=())
    samples = {**sampler.samples(health), **histogram(sampler)}
    if worker is not None:
        health = replace(health, name=worker)
        samples = {(n, (*labels, ("worker", worker))): v for (n, labels), v in samples.items()}
    details = {"group": handle.plan.group, "pid": os.getpid(), "metrics": vars(handle.metrics())}
    return Report(health, None if handle.error is None else str(handle.error), details, samples)


class Mailbox:
    """Memory that a forked child writes its latest report to. Unlike a pipe, it blocks neither
    side, and a child that is killed while writing leaves it fit for the next one."""

    def __init__(self, name: str) -> None:
        self._memory = mmap.mmap(-1, _MAILBOX_BYTES)
        self._latest = Report(Health(name, True, "starting", (), {}, ()))

    def post(self, report: Report) -> None:
        body = pickle.dumps(report)
        self._memory[: _HEAD.size + len(body)] = _HEAD.pack(len(body), crc32(body)) + body

    def read(self) -> Report:
        length, checksum = _HEAD.unpack(self._memory[: _HEAD.size])
        body = self._memory[_HEAD.size : _HEAD.size + length]
        if body and crc32(body) == checksum:
            self._latest = pickle.loads(body)
        latest = self._latest
        silence = monotonic() - latest.made_at
        if latest.health.state == "stopped" or silence < _SILENT_SECONDS:
            return latest
        problems = {"its process": f"silent for {silence:.0f} s"}
        return Report(Health(latest.health.name, False, "hung", (), problems, ()))
