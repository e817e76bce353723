"""The sinks that end a route, and what each can take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kpipe.arguments import Duration, positive_count, seconds
from kpipe.errors import ConfigError
from kpipe.functions import trait
from kpipe.plugins import resolve
from kpipe.protocols import SinkContext
from kpipe.steps import BATCH_SINK, DEFERRED_SINK, MULTI_SINK, SINK, Step, own_step, user_step


@dataclass(frozen=True)
class SinkSpec:
    """A sink that is yet to be built, so that each pipeline gets its own."""

    target: Any
    record: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may hold secrets
    batch: tuple[int, float] | None = None  # size and age


def sink(sink: object, /, *, record: bool = False, **options: Any) -> SinkSpec:
    """A sink for `to_multi`, with the arguments of `to_custom`."""
    if not isinstance(sink, SinkSpec):
        return SinkSpec(sink, record, options)
    return replace(sink, record=record or sink.record, options={**sink.options, **options})


def batch(
    target: object,
    /,
    *,
    size: int = 500,
    max_age: Duration = 1,
    record: bool = False,
    **options: Any,
) -> SinkSpec:
    """A batch sink for `to_multi`, with the arguments of `to_batch`."""
    limits = (
        positive_count("A batch's size", size),
        seconds("A batch's max_age", max_age, zero=True),
    )
    return replace(sink(target, record=record, **options), batch=limits)


@dataclass(frozen=True)
class Sinks:
    """One sink, or those of `to_multi`."""

    specs: Sequence[SinkSpec]
    several: bool = False
    best_effort: bool = False

    def build(self, context: SinkContext, manual_completion: bool) -> Step:
        steps = [_build(spec, context, manual_completion) for spec in self.specs]
        if manual_completion and not any(map(_completes_by_hand, self.specs, steps, strict=True)):
            raise ConfigError(
                "with_manual_completion() needs a sink that is given single records to complete: "
                "to_custom(fn, record=True). Batch sinks and plugins confirm records themselves."
            )
        if not self.several:
            return steps[0]
        branches: Any = {index: [step] for index, step in enumerate(steps)}
        return replace(own_step(MULTI_SINK, "to_multi", lambda value: None), branches=branches)


def _completes_by_hand(spec: SinkSpec, step: Step) -> bool:
    return spec.record and spec.batch is None and not trait(step.fn, "deferred")


def _build(spec: SinkSpec, context: SinkContext, manual_completion: bool) -> Step:
    named = isinstance(spec.target, str)
    options = {**spec.options, "record": True} if named and spec.record else spec.options
    built = resolve("sinks", spec.target, **options)
    if isinstance(built, type):
        raise ConfigError(f"A sink is a function or an object, not a class: {built.__name__}().")
    if bind := trait(built, "bind"):
        bind(context)
    step = user_step(SINK, "A sink", built, spec.record)
    takes_batch, deferred = trait(built, "takes_batch"), trait(built, "deferred")
    if spec.batch is not None:
        if takes_batch is False or deferred:
            raise ConfigError(f"{step.name} takes single records. Use to_custom, not to_batch.")
        return replace(step, kind=BATCH_SINK, batch_size=spec.batch[0], batch_max_age=spec.batch[1])
    if takes_batch:
        raise ConfigError(f"{step.name} takes batches. Use to_batch, or kpipe.batch in to_multi.")
    if deferred or (manual_completion and _completes_by_hand(spec, step)):
        return replace(step, kind=DEFERRED_SINK, takes_record=True)
    return step
