"""Fast, key-ordered Kafka consumers that never commit past an unfinished record."""

from kpipe.errors import ConfigError, Fenced, NotReady, PipelineError, Reject, Unavailable
from kpipe.hookspecs import hookimpl
from kpipe.offsets import Claim, Commit, GroupCommits, OffsetStore, Partition, Position
from kpipe.protocols import Codec, Format, Sink, SinkContext
from kpipe.record import DROP, TOMBSTONE, Headers, Record

# Lazy, because `kpipe --help`, `tail`, `produce` and every run of pytest build no pipeline.
lazy from kpipe.applications.app import App
lazy from kpipe.applications.process_pool import in_process
lazy from kpipe.applications.registry import Registry
lazy from kpipe.breaker import CircuitBreaker
lazy from kpipe.handle import Handle
lazy from kpipe.pipeline import Pipeline
lazy from kpipe.results import BatchResult, Failed, Filtered, Passed
lazy from kpipe.routes import Multi, multi
lazy from kpipe.sources import avro, bytes, custom, json, protobuf
lazy from kpipe.status import Health, Metrics
lazy from kpipe.stream import Stream
lazy from kpipe.terminals import batch, sink

__all__ = [
    "DROP",
    "TOMBSTONE",
    "App",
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
    "Registry",
    "Reject",
    "Sink",
    "SinkContext",
    "Stream",
    "Unavailable",
    "avro",
    "batch",
    "bytes",
    "custom",
    "hookimpl",
    "in_process",
    "json",
    "multi",
    "protobuf",
    "sink",
]
