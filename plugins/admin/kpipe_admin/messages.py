"""What travels on the admin topic. Unknown fields are ignored, so that versions can mix."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from kpipe import Metrics, Partition
from kpipe.status import OldestRecord

Switch = Literal["pause", "resume", "stop", "start", "restart"]
Action = Literal[Switch, "workers", "move", "list letters", "replay letters"]


class Placed(BaseModel):
    topic: str
    partition: int

    @property
    def id(self) -> Partition:
        return Partition(self.topic, self.partition)


class PartitionReport(Placed):
    lag: int | None
    in_flight: int
    committed: int | None
    paused_by: list[str]
    oldest: OldestRecord | None


class HotKey(Placed):
    key: str | None
    depth: int


class Report(BaseModel):
    """One instance's telemetry. An instance is one run of one pipeline."""

    instance: str
    group: str
    consumer: str
    topics: list[str]
    sent_at: float
    uptime_seconds: float
    interval_seconds: float
    ended: bool
    error: str | None
    state: str
    paused_by: list[str]
    problems: dict[str, str]
    throttled_by: list[str]
    has_dead_letter_topic: bool
    rate: float
    metrics: Metrics
    partitions: list[PartitionReport]
    hot_keys: list[HotKey]


class RollCall(BaseModel):
    """Every instance answers with a report."""


class Offset(Placed):
    offset: int


class Order(BaseModel):
    """What to do. Each action reads only the fields that it needs."""

    action: Action
    topic: str | None = None
    workers: int = 0
    offsets: list[Offset] = []
    error: str | None = None

    def __str__(self) -> str:
        details = [self.topic, self.workers, self.error and f"matching {self.error!r}"]
        details += (f"{to.id}@{to.offset}" for to in self.offsets)
        return " ".join([self.action, *(str(detail) for detail in details if detail)])


class Command(BaseModel):
    id: str
    by: str
    order: Order
    # Each addressee, with the uptime that it last reported. So an instance knows a command's age
    # by its own clock, and one that starts later is never an addressee.
    to: dict[str, float]


class Letter(BaseModel):
    place: str
    source: str
    key: str | None
    error: str
    step: str | None
    attempts: int | None
    written_at: datetime | None


class Letters(BaseModel):
    """The dead letters that wait for a replay."""

    waiting: int
    more: bool  # the count was cut short
    errors: dict[str, int]
    latest: list[Letter]


class Ack(BaseModel):
    command: str
    instance: str
    ok: bool
    detail: str
    moved: list[Placed] = []
    letters: Letters | None = None


Envelope = Report | RollCall | Command | Ack
