"""What a test run came to."""

from dataclasses import dataclass
from typing import Any

from kpipe.errors import PipelineError
from kpipe.record import Record
from kpipe.results import Failed


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Each list is in the order of the input, whatever order its records finished in."""

    records: list[Record[Any]]
    """What the terminal was given for each input that it confirmed, with key and headers."""
    filtered: list[Any]
    """The values that a step dropped, as that step was given them."""
    failed: list[Failed]
    """The records that failed for good, whatever became of them then."""
    produced: list[Record[Any]]
    """What Kafka sinks wrote, as bytes."""
    dead_letters: list[Record[Any]]
    """As they were written: bytes, with the `x-dlq-*` headers."""
    committed: dict[tuple[str, int], int]
    """By topic and partition, the offset at which a restart would begin."""
    error: PipelineError | None
    """What stopped the pipeline, if anything did."""
    skipped_seconds: float
    """How long the pipeline would have waited for retries, outages, batches and rate limits."""

    @property
    def outputs(self) -> list[Any]:
        """The values of `records`."""
        return [record.value for record in self.records]
