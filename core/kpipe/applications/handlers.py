"""An application's handler, and how its keywords become a pipeline."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kpipe import sources
from kpipe.instruments import Instrument
from kpipe.pipeline import Pipeline
from kpipe.plugins import installed, resolve
from kpipe.stream import Stream
from kpipe.topics import TopicsLike


@dataclass(frozen=True)
class Handler:
    """What `App.register` returns, and what `exception_handler` is given."""

    id: str
    pipeline: Pipeline = field(repr=False)
    logger: logging.Logger = field(repr=False)

    @property
    def topic(self) -> str:
        return str(self.pipeline.plan.topics)


def watched_by(instrument: Instrument, pipeline: Pipeline) -> Pipeline:
    """A copy in which `instrument` takes the place of any of its class."""
    settings = pipeline.plan.settings
    others = [one for one in settings.instruments if type(one) is not type(instrument)]
    settings = replace(settings, instruments=(*others, instrument))
    return Pipeline(replace(pipeline.plan, settings=settings))


def parsed(topic: TopicsLike, config: Mapping[str, Any], parser: object) -> Stream[Any]:
    """Leading codecs and the parser after them do the decoding. Any further ones are steps."""
    given = parser if isinstance(parser, list | tuple) else [] if parser is None else [parser]
    kinds = [_kind(part, given) for part in given]
    chain = [resolve(kind, part) for kind, part in zip(kinds, given, strict=True)]
    codecs = next((index for index, kind in enumerate(kinds) if kind != "codecs"), len(kinds))
    format, *further = chain[codecs:] or ["bytes"]
    stream = sources.custom(topic, config, format=format, codecs=chain[:codecs])
    for part in further:
        stream = stream.pipe(part if callable(part) else getattr(part, "decode", part))
    return stream


def _kind(part: object, chain: Sequence[object]) -> str:
    if not isinstance(part, str) or part in installed().names("formats"):
        return "formats"
    # For an unknown name, its place says which kind the error should offer.
    return "codecs" if part in installed().names("codecs") or part != chain[-1] else "formats"


def send_logs_to(logger: logging.Logger) -> None:
    """From now on, what kpipe logs in this process goes through `logger`."""
    if logger is logging.root or logger.name.partition(".")[0] == "kpipe":
        return
    ours = logging.getLogger("kpipe")
    ours.handlers, ours.propagate = [_Forward(logger)], False
    ours.setLevel(logger.getEffectiveLevel())


class _Forward(logging.Handler):
    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        record.name = self._logger.name
        self._logger.handle(record)
