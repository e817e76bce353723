"""`kpipe.Registry`: operators and sinks by name, and the pipelines that are built from names."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any

from kpipe.applications.entries import Entries, Outlets, SinkEntries, SinkLike, join
from kpipe.applications.entry_log import EntryLog
from kpipe.arguments import Duration, seconds
from kpipe.instruments import Instrument
from kpipe.options import ClientFactory, ConsumerOptions
from kpipe.pipeline import Pipeline
from kpipe.stream import Stream
lazy from kpipe.applications.environment import pipeline_from_environment
lazy from kpipe.applications.toml_file import pipeline_from_file

StepLike = str | Callable[[Any], Any]


class Registry:
    """It begins with what the installed plugins offer, unless `plugins` is false.

    Any number of pipelines may share one. `consumer_factory` and `producer_factory` make their
    confluent-kafka clients, from kpipe's finished settings.
    """

    def __init__(
        self,
        *,
        plugins: bool = True,
        consumer_factory: ClientFactory | None = None,
        producer_factory: ClientFactory | None = None,
    ) -> None:
        self.operators = Entries(plugins)
        self.sinks = SinkEntries(plugins)
        self._factories = {"consumer": consumer_factory, "producer": producer_factory}

    def __repr__(self) -> str:
        return f"<Registry of {len(self.operators)} operators and {len(self.sinks)} sinks>"

    def pipeline(
        self,
        source: Stream[Any],
        steps: str | Iterable[StepLike] = (),
        *,
        sink: SinkLike | list[SinkLike],
    ) -> Pipeline:
        """Pipes `source` through `steps` into `sink`, or into each of a list. Each is a name or a
        function, and a sink may also come from `kpipe.sink` or `kpipe.batch`."""
        stream = self._with_clients(source)
        for step in [steps] if isinstance(steps, str) else steps:
            stream = stream.pipe(self.operators.get(step) if isinstance(step, str) else step)
        sinks = sink if isinstance(sink, list) else [sink]
        return end(stream, join([self.sinks.outlets(each) for each in sinks], False))

    def reporter(self, interval: Duration = 30) -> Instrument:
        """For `with_metrics`: logs each used entry's `stats` every `interval`, and at the end."""
        kinds = {"operator": self.operators, "sink": self.sinks}
        return EntryLog(kinds, seconds("The reporter's interval", interval))

    def from_file(self, path: str | PathLike[str]) -> Pipeline:
        """Builds what a TOML file describes, with this registry's names."""
        return pipeline_from_file(path, self)

    def from_environment(self) -> Pipeline:
        """Builds what `KAFKA_TOPIC`, `PROCESSOR_PIPELINE` and their like describe."""
        return pipeline_from_environment(self)

    def _with_clients[Builder: ConsumerOptions](self, builder: Builder) -> Builder:
        return builder.with_clients(**self._factories)


def end(stream: Stream[Any], outlets: Outlets) -> Pipeline:
    if len(outlets.specs) == 1 and not outlets.best_effort:
        return stream.to_custom(outlets.specs[0])
    return stream.to_multi(*outlets.specs, best_effort=outlets.best_effort)
