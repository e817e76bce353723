"""Fast, key-ordered Kafka consumers that never commit past an unfinished record."""

from importlib import import_module
from typing import TYPE_CHECKING

from kpipe.errors import ConfigError, Fenced, NotReady, PipelineError, Reject, Unavailable
from kpipe.hookspecs import hookimpl
from kpipe.offsets import Claim, Commit, GroupCommits, OffsetStore, Partition, Position
from kpipe.protocols import Codec, Format, Sink, SinkContext
from kpipe.record import DROP, TOMBSTONE, Headers, Record

if TYPE_CHECKING:
    from kpipe.applications.app import App
    from kpipe.applications.process_pool import in_process
    from kpipe.applications.registry import Registry
    from kpipe.breaker import CircuitBreaker
    from kpipe.handle import Handle
    from kpipe.pipeline import Pipeline
    from kpipe.results import BatchResult, Failed, Filtered, Passed
    from kpipe.routes import Multi, multi
    from kpipe.sources import avro, bytes, custom, json, protobuf
    from kpipe.status import Health, Metrics
    from kpipe.stream import Stream
    from kpipe.terminals import batch, sink
else:
    # Imported at first use. `kpipe --help`, `tail`, `produce` and every run of pytest load this
    # package and build no pipeline.
    _NAMES = {
        "applications.app": ["App"],
        "applications.process_pool": ["in_process"],
        "applications.registry": ["Registry"],
        "breaker": ["CircuitBreaker"],
        "handle": ["Handle"],
        "pipeline": ["Pipeline"],
        "results": ["BatchResult", "Failed", "Filtered", "Passed"],
        "routes": ["Multi", "multi"],
        "sources": ["avro", "bytes", "custom", "json", "protobuf"],
        "status": ["Health", "Metrics"],
        "stream": ["Stream"],
        "terminals": ["batch", "sink"],
    }

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"kpipe.{module}"), name))
        raise AttributeError(f"module 'kpipe' has no attribute {name!r}")

    def __dir__():
        return list({*globals(), *__all__})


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
