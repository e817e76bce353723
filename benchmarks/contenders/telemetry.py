"""OpenTelemetry providers that encode what they export as OTLP, and send it nowhere."""

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as metrics
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace import export as spans
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio


class EncodedMetrics(metrics.ConsoleMetricExporter):
    def export(self, metrics_data, **options):
        encode_metrics(metrics_data).SerializeToString()
        return metrics.MetricExportResult.SUCCESS


class EncodedSpans(spans.SpanExporter):
    def export(self, batch):
        encode_spans(batch).SerializeToString()
        return spans.SpanExportResult.SUCCESS


def meter_provider():
    """It exports every five seconds, as a run would be over before the default minute."""
    reader = metrics.PeriodicExportingMetricReader(EncodedMetrics(), export_interval_millis=5000)
    return MeterProvider([reader])


def tracer_provider(rate):
    provider = TracerProvider(ParentBasedTraceIdRatio(rate))
    provider.add_span_processor(spans.BatchSpanProcessor(EncodedSpans()))
    return provider
