"""Fast, key-ordered Kafka consumers that never commit past an unfinished record."""

from kpipe.breaker import CircuitBreaker
from kpipe.errors import ConfigError, Fenced, NotReady, PipelineError, Reject, Unavailable
from kpipe.handle import Handle
from kpipe.hookspecs import hookimpl
from kpipe.offsets import Claim, Commit, GroupCommits, OffsetStore, Partition, Position
from kpipe.pipeline import Pipeline
from kpipe.protocols import Codec, Format, Sink, SinkContext
from kpipe.record import DROP, TOMBSTONE, Headers, Record
from kpipe.results import BatchResult, Failed, Filtered, Passed
from kpipe.routes import Multi, multi
from kpipe.sources import bytes, custom, json
from kpipe.status import Health, Metrics
from kpipe.stream import Stream
from kpipe.terminals import batch, sink

__all__ = [
    "DROP",
    "TOMBSTONE",
    "BatchResult",
    "CircuitBreaker",
    "Claim",
    "Codec",
    "Commit",
    "ConfigError",
    "Failed",
    "Fenced",
    "Filtered",
    "Format",
    "GroupCommits",
    "Handle",
    "Headers",
    "Health",
    "Metrics",
    "Multi",
    "NotReady",
    "OffsetStore",
    "Partition",
    "Passed",
    "Pipeline",
    "PipelineError",
    "Position",
    "Record",
    "Reject",
    "Sink",
    "SinkContext",
    "Stream",
    "Unavailable",
    "batch",
    "bytes",
    "custom",
    "hookimpl",
    "json",
    "multi",
    "sink",
]
