"""What a running pipeline tells about itself. Each object is a snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kpipe.offsets import Partition

State = Literal["starting", "running", "idle", "paused", "waiting", "hung", "stopping", "stopped"]


@dataclass(frozen=True)
class Metrics:
    """Counts since this run began. A record that is delivered twice counts twice."""

    messages_received: int
    messages_processed: int
    messages_filtered: int
    messages_skipped: int
    dead_lettered: int
    processing_errors: int
    retries: int
    in_flight: int
    lag: int
    backpressure_pause_count: int
    backpressure_time_ms: int
    circuit_breaker_trips: int
    circuit_breaker_state: str
    circuit_breaker_state_changes: int
    circuit_breaker_time_open_ms: int
    concurrency: int  # the limit on workers
    workers: int  # those that are awake
    offset_gaps: int
    caught_up: bool  # it reached the end of `until_caught_up` or `with_range`

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True)
class OldestRecord:
    """The record that a partition's commit waits for."""

    offset: int
    age_seconds: float
    step: str | None  # None until it starts
    attempt: int
    last_error: str | None


@dataclass(frozen=True)
class PartitionHealth:
    partition: Partition
    lag: int | None  # None until its position is known
    in_flight: int
    committed: int | None
    paused_by: tuple[str, ...]
    oldest: OldestRecord | None


@dataclass(frozen=True)
class Health:
    name: str
    live: bool
    state: State
    paused_by: tuple[str, ...]
    problems: Mapping[str, str]
    partitions: tuple[PartitionHealth, ...]


class KeyDepth(NamedTuple):
    partition: Partition
    key: bytes | None
    depth: int
