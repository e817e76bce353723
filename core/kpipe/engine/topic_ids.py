"""Hears from the consumer itself that a topic has been made again.

The client goes on in the new topic at the old one's offsets, and says so only in a debug line. That
line comes through the same queue as the records, ahead of the new topic's first.
"""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

Tell = Callable[[Mapping[str, str]], None]  # it is given ids by topic, and must not raise

_NEW_ID = re.compile(r"Topic (\S+) changed id from \S+ to (\S+)$")
# The client's log_level is a syslog level, and it ignores that once any debugging is on.
_LOGGING_LEVELS = (*[logging.CRITICAL] * 3, logging.ERROR, logging.WARNING, logging.INFO)
_DEFAULT_LOG_LEVEL = 6


def telling_new_ids(config: dict[str, Any], tell: Tell) -> dict[str, Any]:
    """`config`, which has a logger, with that line switched on."""
    if debug := config.get("debug"):
        least = logging.DEBUG
    else:
        chosen = int(config.get("log_level", _DEFAULT_LOG_LEVEL))
        least = _LOGGING_LEVELS[min(chosen, len(_LOGGING_LEVELS) - 1)]
    return config | {
        "debug": f"{debug},metadata" if debug else "metadata",
        "logger": _Listener(config["logger"], least, tell),
    }


class _Listener:
    def __init__(self, logger: Any, least: int, tell: Tell) -> None:
        self._logger, self._least, self._tell = logger, least, tell

    def log(self, level: int, template: str, *arguments: str) -> None:
        if level >= self._least:
            self._logger.log(level, template, *arguments)
        if found := _NEW_ID.search(arguments[-1]):
            self._tell({found[1]: found[2]})
