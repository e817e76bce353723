"""Prints whole lines on standard output."""

import json
import sys
import threading
from contextlib import suppress
from typing import Any

from kpipe import ConfigError, Record
from kpipe.errors import describe
from kpipe_console.lines import line

# Every console sink of the process shares one standard output.
_STDOUT_LOCK = threading.Lock()


class ConsoleSink:
    name = "to_console"
    takes_record = True
    takes_batch = False
    read_only = True
    tombstones = "show"

    line = staticmethod(line)

    def __call__(self, record: Record[Any], /) -> None:
        text = line(record)
        with _STDOUT_LOCK:
            try:
                try:
                    sys.stdout.write(text + "\n")
                except UnicodeEncodeError:
                    sys.stdout.write(_in_ascii(text) + "\n")
                sys.stdout.flush()
            except (OSError, ValueError, AttributeError) as error:
                if isinstance(error, BrokenPipeError):
                    _discard_output()
                raise ConfigError(
                    f"to_console cannot write to standard output: {describe(error)}"
                ) from None


def _in_ascii(text: str) -> str:
    return "".join(c if c.isascii() else json.dumps(c)[1:-1] for c in text)


def _discard_output() -> None:
    """Closes the stream, or Python would flush it again on exit and print a second error."""
    with suppress(OSError):
        sys.stdout.close()
