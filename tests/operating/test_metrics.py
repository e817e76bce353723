import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import kpipe
from kpipe_health.catalog import METRICS
from tests.bed.waiting import wait_until
from tests.formats.conftest import stand_in  # noqa: F401
from tests.operating.conftest import mixed
from tests.sources.runs import ORDER, avro

DURATION = "kpipe.consumer.processing.duration"


class Meters:
    def __init__(self):
        self._reader = InMemoryMetricReader()
        self.provider = MeterProvider([self._reader], shutdown_on_exit=False)

    def points(self, **labels):
        [resource] = self._reader.get_metrics_data().resource_metrics
        return {
            metric.name: point
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
            if point.attributes.items() >= labels.items()
        }

    def value(self, name, **labels):
        return self.points(**labels)[f"kpipe.{name}"].value


@pytest.fixture
def meters():
    return Meters()


def test_every_metric_reaches_the_users_provider(kafka, source, start, meters, on_driver):
    topic = source().fill(range(1000))
    stream = topic.stream().with_metrics(meter_provider=meters.provider).filter(on_driver(mixed))
    start(stream.with_dead_letter_topic(kafka.topic()).to_kafka(kafka.topic()))
    topic.wait_for_commit()
    points = meters.points(group=topic.group)
    assert points.keys() == METRICS.keys()
    outcomes = [points[f"kpipe.pipeline.{name}"].value for name in ("passed", "filtered", "failed")]
    assert outcomes == [800, 100, 100]
    assert points["kpipe.producer.messages.sent"].value == 800
    assert points[DURATION].count == 1000
    assert points[DURATION].sum == pytest.approx(points["kpipe.consumer.processing.time"].value)


def test_branches_keep_their_own_figures_and_a_second_run_adds_up(source, meters):
    topic = source().fill(range(4))
    stream = topic.stream().with_metrics(meter_provider=meters.provider)
    slow = stream.with_name("slow").to_custom(lambda n: time.sleep(0.03))
    slow.run(until_caught_up=True)
    topic.fill(range(2))
    stream.with_name("quick").to_custom(lambda n: None).run(until_caught_up=True)
    topic.fill(range(1))
    slow.run(until_caught_up=True)
    assert meters.value("consumer.messages.processed", pipeline="quick") == 2
    assert meters.value("consumer.messages.processed", pipeline="slow") == 5
    points = meters.points(pipeline="slow")
    assert points[DURATION].count == 5
    assert points[DURATION].min >= 0.03
    assert "kpipe.consumer.lag" not in points


def test_a_flood_thins_the_histogram_but_not_the_counters(source, meters):
    stream = source().fill(range(60_000)).stream().with_metrics(meter_provider=meters.provider)
    stream.to_custom(lambda n: None).run(until_caught_up=True)
    assert meters.value("consumer.processing.attempts") == 60_000
    assert 4_900 < meters.points()[DURATION].count < 60_000


def test_backpressure_and_the_breaker_show(source, start, meters, plain_probe):
    held = plain_probe(hold=lambda record: True)
    stream = source().fill(range(200)).stream().with_metrics(meter_provider=meters.provider)
    start(stream.with_name("full").with_backpressure(10).to_custom(held))
    held.wait_for_running(1)
    wait_until(lambda: meters.value("consumer.backpressure.pauses", pipeline="full"))
    assert meters.value("consumer.backpressure.time", pipeline="full") > 0

    stream = source().fill([3] * 20).stream().with_metrics(meter_provider=meters.provider)
    stream = stream.with_name("broken").with_circuit_breaker(0.5, 4, 60).skip_failed()
    handle = start(stream.to_custom(mixed))
    wait_until(lambda: handle.metrics().circuit_breaker_time_open_ms)
    points = meters.points(pipeline="broken")
    for name in ("trips", "state_changes", "open"):
        assert points[f"kpipe.consumer.circuit_breaker.{name}"].value == 1
    assert points["kpipe.consumer.circuit_breaker.time_open"].value > 0


def test_the_registrys_cache_shows(source, start, meters, stand_in):  # noqa: F811
    schema_id = stand_in.add("orders-value", ORDER)
    orders = [avro(ORDER, {"id": n, "name": "x"}, schema_id) for n in range(20)]
    topic = source().fill(orders, key="a")
    stream = topic.stream(read=kpipe.avro).with_schema_registry(stand_in.url)
    start(stream.with_metrics(meter_provider=meters.provider).to_custom(lambda order: None))
    topic.wait_for_commit()
    assert meters.value("schema_registry.cache.misses") == 1
    assert meters.value("schema_registry.cache.hits") >= 19
    assert meters.value("schema_registry.cache.size") >= 1


def test_a_wrong_provider_is_refused_when_built(meters):
    with pytest.raises(kpipe.ConfigError, match="tracer_provider is a TracerProvider"):
        kpipe.json("orders").with_tracer(tracer_provider=meters.provider)


@pytest.fixture
def receiver():
    """Takes OTLP over HTTP, and keeps each body under its path."""
    bodies = {}

    class Request(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies.setdefault(self.path, []).append(body)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Request) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


EXPORTING = "stream.with_metrics().with_tracer().to_custom(say).run(until_caught_up=True)"


def test_the_standard_variables_are_enough_to_export_otlp(source, program, receiver):
    url, bodies = receiver
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_SERVICE_NAME": "billing"}
    running = program(source().fill(range(7)), EXPORTING, NO_PROXY="127.0.0.1", **variables)
    assert running.process.wait(60) == 0
    [sent] = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"][-1]).resource_metrics
    resource = {one.key: one.value.string_value for one in sent.resource.attributes}
    assert resource["service.name"] == "billing"
    assert resource["service.instance.id"]
    metrics = {metric.name: metric for scope in sent.scope_metrics for metric in scope.metrics}
    assert metrics["kpipe.consumer.messages.processed"].sum.data_points[0].as_int == 7
    assert metrics[DURATION].histogram.data_points[0].count == 7
    requests = map(ExportTraceServiceRequest.FromString, bodies["/v1/traces"])
    assert sum(len(r.resource_spans[0].scope_spans[0].spans) for r in requests) == 7


def test_a_silent_collector_does_not_hold_up_the_stop(source, program, capfd):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        running = program(
            source().fill([1]),
            EXPORTING,
            NO_PROXY="127.0.0.1",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            OTEL_TRACES_EXPORTER="none",
        )
        assert running.process.wait(60) == 0
    assert "last export did not end" in capfd.readouterr().err


def test_an_unknown_exporter_is_named(source, program, capfd):
    running = program(source(), EXPORTING, OTEL_METRICS_EXPORTER="pigeon")
    assert running.process.wait(60) == 1
    assert "OTEL_METRICS_EXPORTER asks for the exporter 'pigeon'" in capfd.readouterr().err
