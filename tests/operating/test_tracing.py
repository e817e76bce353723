import random

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import DEFAULT_OFF, DEFAULT_ON, ParentBasedTraceIdRatio
from opentelemetry.trace import SpanKind, StatusCode

from tests.operating.conftest import mixed

TRACE, PARENT = 0xABC, 0xDEF
SAMPLED = f"00-{TRACE:032x}-{PARENT:016x}-01".encode()
UNSAMPLED = SAMPLED[:-1] + b"0"


@pytest.fixture
def spans():
    return InMemorySpanExporter()


@pytest.fixture
def traced(spans):
    def stream_of(topic, sampler=DEFAULT_ON):
        provider = TracerProvider(sampler, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(spans))
        return topic.stream().with_tracer(tracer_provider=provider)

    return stream_of


def current():
    return trace.get_current_span().get_span_context()


def parents_on(message):
    values = [value for name, value in message.headers() or () if name == "traceparent"]
    return [tuple(int(part, 16) for part in value.split(b"-")[1:3]) for value in values]


def ids_of(span):
    return span.context.trace_id, span.context.span_id


@pytest.mark.parametrize("has_parent", [True, False])
def test_a_retried_and_dead_lettered_record_stays_in_one_trace(
    kafka, source, traced, spans, on_driver, has_parent
):
    header = [("traceparent", SAMPLED)] * 2 if has_parent else None
    topic = source().fill([3, 5], key="a", headers=lambda n: header if n == 3 else None)
    output, letters, seen = kafka.topic(), kafka.topic(), []
    stream = traced(topic).with_concurrency(1).with_retry(2, 0.001).with_dead_letter_topic(letters)
    stream = stream.peek(on_driver(lambda n: seen.append(current())))
    stream.filter(mixed).to_kafka(output).run(until_caught_up=True)

    *attempts, following = spans.get_finished_spans()
    assert seen == [span.context for span in (*attempts, following)]
    assert [span.status.status_code for span in attempts] == [StatusCode.ERROR] * 3
    assert attempts[0].attributes["error.type"] == "ValueError"
    [trace_id] = {span.context.trace_id for span in attempts}
    assert (trace_id == TRACE) == has_parent
    assert parents_on(kafka.read(letters)[0]) == [ids_of(attempts[-1])]
    assert following.parent is None
    assert following.context.trace_id != trace_id
    assert parents_on(kafka.read(output)[0]) == [ids_of(following)]


def test_the_span_follows_the_messaging_conventions(kafka, source, traced, spans):
    headers = [("traceparent", SAMPLED), ("tracestate", b"shop=1"), ("other", b"kept")]
    topic, output = source().fill([1], key=b"k\xff", headers=headers), kafka.topic()
    traced(topic).to_kafka(output).run(until_caught_up=True)
    [span] = spans.get_finished_spans()
    assert (span.name, span.kind) == (f"process {topic.name}", SpanKind.CONSUMER)
    assert (span.context.trace_id, span.parent.span_id) == (TRACE, PARENT)
    assert span.attributes == {
        "messaging.system": "kafka",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": topic.group,
        "messaging.destination.name": topic.name,
        "messaging.destination.partition.id": "0",
        "messaging.kafka.offset": 0,
        "messaging.kafka.message.key": "k\\xff",
    }
    [message] = kafka.read(output)
    assert parents_on(message) == [ids_of(span)]
    assert {*headers[1:]} < {*message.headers()}


def test_untraced_records_inherit_nothing_from_their_neighbours(
    kafka, source, traced, spans, on_driver
):
    def headers(n):
        return {0: [("traceparent", SAMPLED)], 1: [("traceparent", UNSAMPLED)]}.get(n % 50)

    topic, output, seen = source().fill(range(2000), headers=headers), kafka.topic(), {}
    stream = traced(topic, DEFAULT_OFF).peek(on_driver(lambda n: seen.update({n: current()})))
    stream.to_kafka(output).run(until_caught_up=True)
    offsets = [span.attributes["messaging.kafka.offset"] for span in spans.get_finished_spans()]
    assert sorted(offsets) == sorted(n for n in seen if seen[n].is_valid) == [*range(0, 2000, 50)]
    written = {int(message.value()): parents_on(message) for message in kafka.read(output)}
    assert written == {
        n: {0: [(TRACE, seen[n].span_id)], 1: [(TRACE, PARENT)]}.get(n % 50, [])
        for n in range(2000)
    }


def test_a_malformed_header_starts_a_new_trace(source, traced, spans):
    bad = [b"", None, b"\xff\xfe", b"00-zz", SAMPLED + b"-x", b"00-%032d-%016d-01" % (0, 0)]
    topic = source().fill(range(len(bad)), headers=lambda n: [("traceparent", bad[n])])
    metrics = traced(topic).to_custom(lambda n: None).run(until_caught_up=True)
    assert metrics.messages_processed == len(bad)
    assert [span.parent for span in spans.get_finished_spans()] == [None] * len(bad)


def test_a_ratio_is_applied_once_and_agrees_with_the_trace_ids(source, traced, spans):
    random.seed(1)
    stream = traced(source().fill(range(5000)), ParentBasedTraceIdRatio(0.1))
    stream.to_custom(lambda n: None).run(until_caught_up=True)
    ids = {span.context.trace_id for span in spans.get_finished_spans()}
    assert 350 < len(ids) < 650
    assert max(id % 2**64 for id in ids) < 0.1 * 2**64


def test_a_batchs_span_links_to_its_records(source, traced, spans, on_driver):
    seen = []
    sink = on_driver(lambda values: seen.append(current()))
    stream = traced(source().fill(range(6)))
    stream.to_batch(sink, size=6, max_age=30).run(until_caught_up=True)
    *records, batch = spans.get_finished_spans()
    assert seen == [batch.context]
    assert len(records) == 6
    assert sorted(map(ids_of, batch.links)) == sorted(map(ids_of, records))
