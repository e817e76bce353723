"""Fast, key-ordered Kafka consumers that never commit past an unfinished record."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from kpipe.sources import avro, bytes, custom, json, protobuf
from kpipe.status import Health, Metrics
from kpipe.stream import Stream
from kpipe.terminals import batch, sink

if TYPE_CHECKING:
    from kpipe.applications.app import App
    from kpipe.applications.process_pool import in_process
    from kpipe.applications.registry import Registry
else:

    def __getattr__(name):  # most programs use none of these, and multiprocessing is slow to import
        modules = {"App": "app", "Registry": "registry", "in_process": "process_pool"}
        if name not in modules:
            raise AttributeError(f"module 'kpipe' has no attribute {name!r}")
        return getattr(import_module(f"kpipe.applications.{modules[name]}"), name)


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
