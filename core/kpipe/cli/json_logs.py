"""`--log-format json`: each log record is one line of JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

import click

from kpipe.cli.root import Failure
from kpipe.errors import ConfigError, PipelineError

_chosen = ContextVar("kpipe.cli.json_logs", default=False)
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        extra = {k: v for k, v in vars(record).items() if k not in _STANDARD and k not in line}
        try:
            return json.dumps(line | extra, default=str, allow_nan=False)
        except TypeError, ValueError:  # such as NaN, or a tuple as a key
            return json.dumps(line | {name: repr(value) for name, value in extra.items()})


@contextmanager
def json_logs() -> Iterator[None]:
    """The error that ends the command is logged too, in place of being printed."""
    token = _chosen.set(True)
    apply_log_format()
    try:
        yield
    except (Failure, ConfigError, PipelineError) as error:
        logging.getLogger("kpipe").error("%s", error)
        raise click.exceptions.Exit(1) from None
    finally:
        _chosen.reset(token)


def apply_log_format() -> None:
    """Reformats the root logger's handlers, whoever set them up. Levels stay as they are."""
    if _chosen.get():
        for handler in filter(None, [*logging.root.handlers, logging.lastResort]):
            handler.setFormatter(_JsonLines())


def logs_are_json() -> bool:
    return any(isinstance(handler.formatter, _JsonLines) for handler in logging.root.handlers)
