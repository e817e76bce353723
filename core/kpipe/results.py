"""What became of a record, as observers and batch sinks tell it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from kpipe.errors import describe
from kpipe.record import Record


@dataclass(frozen=True, slots=True)
class Passed:
    """The sink confirmed the record. After `flat_map`, `record` is the last output."""

    record: Record[Any]


@dataclass(frozen=True, slots=True)
class Filtered:
    """A step dropped the record. `record` is what that step was given."""

    record: Record[Any]


@dataclass(frozen=True, slots=True)
class Failed:
    """The record failed for good in `step`. `record` is undecoded."""

    record: Record[Any]
    error: BaseException
    step: str
    attempts: int

    def __str__(self) -> str:
        tries = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"{self.record.place} failed in {self.step}{tries}: {describe(self.error)}"


@dataclass(frozen=True, slots=True)
class BatchResult:
    """A batch sink's report, by index into the batch. An index in neither field has failed."""

    succeeded: Collection[int] = ()
    failed: Mapping[int, BaseException] = field(default_factory=dict)
