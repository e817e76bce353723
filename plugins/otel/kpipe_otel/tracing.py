"""A consumer span for each attempt at a record, joined to other services by W3C trace context."""

from collections.abc import Sequence
from contextvars import Token
from random import random
from typing import Any, Self

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from kpipe import Reject
from kpipe.errors import FlushFirst, describe
from kpipe.message import Header, Message, read_headers
from kpipe_otel import providers
from kpipe_otel.sampling import foresee

_W3C = TraceContextTextMapPropagator()
_FIELDS = ("traceparent", "tracestate")
_NOT_SAMPLED = (b"-00", b"-02")  # how a traceparent ends; 02 only says that its id is random
_NO_PARENT = Context()


class Tracer:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._given = provider

    def __enter__(self) -> Self:
        self._provider = self._given or providers.tracer_provider()
        tracer = self._provider.get_tracer("kpipe")
        self._tracer, self._root_rate, self._obeys_parent = foresee(tracer)
        return self

    def __exit__(self, *_: object) -> None:
        providers.flush(self._provider)

    def trace(self, message: Message, group: str) -> RecordTrace | None:
        try:
            headers = read_headers(message)
        except Reject:
            headers = ()
        if headers:
            for name, value in reversed(headers):
                if name == "traceparent" and value:
                    if self._obeys_parent and value.endswith(_NOT_SAMPLED):
                        return None
                    if parent := _parent(value, headers):
                        return RecordTrace(self._tracer, message, group, parent)
                    break
        if random() < self._root_rate:
            return RecordTrace(self._tracer, message, group, _NO_PARENT)
        return None

    def batch(self, sink: str, traces: Sequence[RecordTrace]) -> _Current:
        contexts = [one.span.get_span_context() for one in dict.fromkeys(traces)]
        span = self._tracer.start_span(
            f"batch {sink}",
            _NO_PARENT,
            attributes={"messaging.system": "kafka", "kpipe.sink": sink},
            links=[Link(one) for one in contexts if one.trace_flags.sampled],
        )
        return _Current(span)


class RecordTrace:
    def __init__(self, tracer: trace.Tracer, message: Message, group: str, parent: Context) -> None:
        self.span: Span = trace.INVALID_SPAN  # the latest attempt's
        self._tracer, self._parent = tracer, parent
        self._name = f"process {message.topic()}"
        self._attributes: dict[str, Any] = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.consumer.group.name": group,
            "messaging.destination.name": message.topic(),
            "messaging.destination.partition.id": str(message.partition()),
            "messaging.kafka.offset": message.offset(),
        }
        if (key := message.key()) is not None:
            self._attributes["messaging.kafka.message.key"] = key.decode(errors="backslashreplace")
        if message.value() is None:
            self._attributes["messaging.kafka.message.tombstone"] = True

    def attempt(self) -> _Current:
        if self._parent is _NO_PARENT and self.span is not trace.INVALID_SPAN:
            self._parent = trace.set_span_in_context(self.span, _NO_PARENT)  # to stay in its trace
        self.span = self._tracer.start_span(
            self._name, self._parent, SpanKind.CONSUMER, self._attributes
        )
        return _Current(self.span)

    def inject(self, headers: Sequence[Header]) -> Sequence[Header]:
        fields: dict[str, str] = {}
        _W3C.inject(fields, trace.set_span_in_context(self.span, _NO_PARENT))
        if not fields:
            return headers
        kept = [header for header in headers if header[0] not in _FIELDS]
        return [*kept, *((name, value.encode()) for name, value in fields.items())]


class _Current:
    """Makes a span current and ends it, at a fraction of the cost of `use_span`."""

    __slots__ = ("_span", "_token")

    def __init__(self, span: Span) -> None:
        self._span = span

    def __enter__(self) -> None:
        self._token: Token[Context] = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, GeneratorExit):  # which may come in another context
            context.detach(self._token)
        if isinstance(error, Exception) and not isinstance(error, FlushFirst):
            self._span.set_attribute("error.type", type(error).__qualname__)
            self._span.set_status(StatusCode.ERROR, describe(error))
            self._span.record_exception(error)
        self._span.end()


def _parent(traceparent: bytes, headers: Sequence[Header]) -> Context:
    """Empty if the header is malformed."""
    states = [value for name, value in headers if name == "tracestate" and value]
    carrier = {
        "traceparent": [traceparent.decode("ascii", "replace")],
        "tracestate": [state.decode("ascii", "replace") for state in states],
    }
    return _W3C.extract(carrier, _NO_PARENT)
