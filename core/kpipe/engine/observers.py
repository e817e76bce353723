"""Calls observers. What one raises is logged, and changes nothing."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kpipe.decisions.policy import Observer
from kpipe.decisions.tasks import Notice
from kpipe.engine.pending import is_pending
from kpipe.functions import name_of
from kpipe.steps import OBSERVER

log = logging.getLogger("kpipe")


@dataclass(frozen=True, slots=True)
class Teller:
    wait: Callable[[Any], Awaitable[Any]]
    is_interruption: Callable[[BaseException], bool]
    adapted: Callable[[Observer], Observer] = lambda observer: observer

    async def tell(self, calls: Iterable[Notice]) -> object:
        """Returns what the last one returned."""
        result = None
        for observer, argument in calls:
            try:
                result = self.adapted(observer)(argument)
                while result is not None and is_pending(result, "An observer", OBSERVER):
                    result = await self.wait(result)
            except BaseException as error:
                if self.is_interruption(error):
                    raise
                result = None
                log.exception("%s raised, which changes nothing.", name_of(observer))
        return result
