"""Fast, key-ordered Kafka consumers that never commit past an unfinished record."""

from kpipe.errors import ConfigError, Fenced, NotReady, PipelineError, Reject, Unavailable
from kpipe.hookspecs import hookimpl
from kpipe.offsets import Claim, Commit, GroupCommits, OffsetStore, Partition, Position
from kpipe.protocols import Codec, Format, Sink, SinkContext
from kpipe.record import DROP, TOMBSTONE, Headers, Record
from kpipe.results import BatchResult, Failed, Filtered, Passed

__all__ = [
    "DROP",
    "TOMBSTONE",
    "BatchResult",
    "Claim",
    "Codec",
    "Commit",
    "ConfigError",
    "Failed",
    "Fenced",
    "Filtered",
    "Format",
    "GroupCommits",
    "Headers",
    "NotReady",
    "OffsetStore",
    "Partition",
    "Passed",
    "PipelineError",
    "Position",
    "Record",
    "Reject",
    "Sink",
    "SinkContext",
    "Unavailable",
    "hookimpl",
]
