"""Foresees the standard samplers' decisions. Even a span that is dropped costs several records."""

import copy
import random
import re
from ast import literal_eval
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased, Sampler, TraceIdRatioBased


class Foresight(NamedTuple):
    tracer: trace.Tracer
    root_rate: float = 1.0
    """The share of records with no parent to start a span for. `tracer` keeps all of those."""
    obeys_parent: bool = False


def foresee(tracer: trace.Tracer) -> Foresight:
    """Any other sampler is asked about every record."""
    if not isinstance(tracer, Tracer):
        return Foresight(tracer, 0.0 if isinstance(tracer, trace.NoOpTracer) else 1.0)
    # A parent-based sampler shows its parts only in its description.
    description = tracer.sampler.get_description()
    found = re.search(r"TraceIdRatioBased\{(\d+(?:\.\d+)?(?:e-\d+)?)\}", description)
    rate: float = literal_eval(found[1]) if found else 0.0  # an int must stay one, to match below
    for root in ALWAYS_OFF, TraceIdRatioBased(rate):
        obeying: Sampler = ParentBased(root)
        if description in (root.get_description(), obeying.get_description()):
            own = copy.copy(tracer)
            own.id_generator = _SampledIds(tracer.id_generator, rate)
            return Foresight(own, rate, description != root.get_description())
    return Foresight(tracer)


class _SampledIds(IdGenerator):
    """Makes only trace ids that the ratio keeps, here and in the services downstream."""

    def __init__(self, ids: IdGenerator, rate: float) -> None:
        self._ids = ids
        self._bound = max(TraceIdRatioBased.get_bound_for_rate(rate), 1)

    def generate_span_id(self) -> int:
        return self._ids.generate_span_id()

    def generate_trace_id(self) -> int:
        high = self._ids.generate_trace_id() & ~TraceIdRatioBased.TRACE_ID_LIMIT
        return high | random.randrange(self._bound)
