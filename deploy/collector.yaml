# Takes OTLP from with_metrics() and with_tracer(). Metrics wait for Prometheus; spans are logged.
receivers:
  otlp:
    protocols:
      http:
        endpoint: 0.0.0.0:4318

exporters:
  prometheus:
    endpoint: 0.0.0.0:8889
    # The lag of a partition that has moved would otherwise count twice for five minutes. Keep this
    # above OTEL_METRIC_EXPORT_INTERVAL, which is a minute by default.
    metric_expiration: 90s
  debug:
    verbosity: normal

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
    traces:
      receivers: [otlp]
      exporters: [debug]
