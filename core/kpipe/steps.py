"""A pipeline's steps as they are written down, before any driver runs them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from kpipe.errors import ConfigError
from kpipe.functions import check_function, name_of, returns_only_none, trait

# What the chain does with a step's result. Plain numbers, as the record path compares them.
DECODE: Final = 0  # it is the value; an exception marks the record as bad
MAP: Final = 1
FILTER: Final = 2
FILTER_MAP: Final = 3
FLAT_MAP: Final = 4
PEEK: Final = 5
WHEN: Final = 6  # its truth picks a branch
SWITCH: Final = 7  # it is the key of a branch
SINK: Final = 8
DEFERRED_SINK: Final = 9
BATCH_SINK: Final = 10
MULTI_SINK: Final = 11  # every branch runs, and the step itself has no function
RESTORE: Final = 12  # it is the message to run in this one's place, or None to filter it
FLUSH: Final = 13  # the rest waits until what its lane has in batches is written
MIDDLEWARE: Final = 14  # it has run the rest, and says whether an output reached the terminal
CHECK_LANE: Final = 15  # fails the record if its lane could not be chosen
TRACED: Final = 16  # the whole chain runs inside the record's span
OBSERVER: Final = 17  # not a step: its result changes nothing

SINKS: Final = frozenset({SINK, DEFERRED_SINK, BATCH_SINK})


@dataclass(frozen=True)
class Step:
    kind: int
    fn: Callable[[Any], Any]
    name: str
    takes_record: bool = False
    nonblocking: bool = False
    branches: Mapping[Hashable, Sequence[Step]] = field(default_factory=dict)
    batch_size: int = 0
    batch_max_age: float = 0.0
    takes_message: bool = False  # as a second argument; only for a nonblocking step


def user_step(kind: int, where: str, fn: Any, record: bool = False) -> Step:
    check_function(where, fn, may_yield=kind == FLAT_MAP)
    if kind in (FILTER, FILTER_MAP) and returns_only_none(fn):
        raise ConfigError(
            f"{where}: {name_of(fn)} never returns anything, so every record would be dropped. "
            "Is a return missing?"
        )
    takes_record = record or bool(trait(fn, "takes_record"))
    return Step(kind, fn, name_of(fn), takes_record, bool(trait(fn, "nonblocking")))


def own_step(kind: int, name: str, fn: Callable[[Any], Any], record: bool = False) -> Step:
    """A step of kpipe's own, which never waits."""
    return Step(kind, fn, name, record, nonblocking=True)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, those in branches included."""
    for step in steps:
        yield step
        for branch in step.branches.values():
            yield from walk(branch)
