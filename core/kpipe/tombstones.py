"""Chooses what a route does with a delete, so that none is lost or misapplied in silence."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from kpipe.errors import ConfigError, Reject
from kpipe.functions import trait
from kpipe.steps import (
    FILTER,
    FLUSH,
    MAP,
    MIDDLEWARE,
    PEEK,
    SINK,
    SWITCH,
    Step,
    own_step,
    user_step,
)


class Tombstones(NamedTuple):
    consumed: Sequence[Step]  # for a null value from the topic
    made: Sequence[Step]  # for kpipe.TOMBSTONE from a step


def route_tombstones(
    choice: Any, steps: Sequence[Step], terminal: Step, sinks: Sequence[Step]
) -> Tombstones:
    """`choice` is "forward", "skip", the function of `on_tombstone`, or `None` for the default."""
    if terminal.kind == SWITCH:  # a tombstone has no type to choose a handler by
        if choice == "forward":
            raise ConfigError(
                "forward_tombstones() does not go with to_handlers, as a tombstone has no type. "
                "Use on_tombstone or skip_tombstones."
            )
        sinks = [terminal]
    middleware = [step for step in steps if step.kind == MIDDLEWARE]  # it wraps deletes too
    steps = [step for step in steps if step.kind != MIDDLEWARE]
    abilities = [trait(sink.fn, "tombstones") for sink in sinks]
    understood = all(ability in ("delete", "show") for ability in abilities)
    if choice == "forward":
        if "refuse" in abilities:
            raise ConfigError(
                f"forward_tombstones(): {sinks[abilities.index('refuse')].name} cannot take a "
                "tombstone as it is set up. A function that needs the value can take the record "
                "instead (record=True); or use on_tombstone or skip_tombstones."
            )
        return Tombstones([*middleware, terminal], [terminal])
    if choice == "skip":
        chosen = [own_step(FILTER, "skip_tombstones", lambda _: False)]
    elif choice is not None:
        chosen = [*middleware, user_step(SINK, "on_tombstone", choice, record=True)]
        if any(sink.batch_size for sink in sinks):
            chosen.insert(0, own_step(FLUSH, "on_tombstone", lambda _: None))
    else:
        # After any other step, the delete might belong to a record that was dropped or re-keyed.
        keeps_keys = all(step.kind in (MAP, PEEK) and not step.takes_record for step in steps)
        passes = (understood and keeps_keys) or all(ability == "show" for ability in abilities)
        chosen = [*middleware, terminal] if passes else [own_step(MAP, "tombstone", _reject)]
    # A tombstone that a step made is inside the middleware already.
    unwrapped = [step for step in chosen if step.kind != MIDDLEWARE]
    return Tombstones(chosen, [terminal] if understood else unwrapped)


def _reject(_: object) -> NoReturn:
    raise Reject(
        "the record is a tombstone (a delete), and this pipeline does not say what to do with one. "
        "Choose forward_tombstones(), on_tombstone(fn) or skip_tombstones()."
    )
