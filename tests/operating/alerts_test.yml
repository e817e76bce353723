# For `promtool test rules`: a healthy pipeline raises no alert, and each fault raises its own.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kpipe"}', values: 1+0x30 0+0x30}
      - {series: 'kpipe_consumer_state{state="paused"}', values: 1+0x30 0+0x30}
      - {series: 'kpipe_consumer_state{state="waiting"}', values: 0+0x30 1+0x30}
      - {series: kpipe_consumer_oldest_unsettled_age_seconds, values: 2+0x30 60+60x30}
      - {series: 'kpipe_consumer_lag{group="g"}', values: 90000-1000x30 61000+1000x30}
      - {series: kpipe_consumer_circuit_breaker_open, values: 0+0x30 1+0x30}
      - {series: 'kpipe_consumer_messages_received_total{group="g"}', values: 0+1000x61}
      - {series: 'kpipe_pipeline_failed_total{group="g"}', values: 0+1x30 100+50x30}
      - {series: kpipe_consumer_offset_gaps_total, values: 0+0x50 1+0x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="KpipeDown"}', value: 1}
          - {labels: '{alertname="KpipeNotProcessing"}', value: 1}
          - {labels: '{alertname="KpipeRecordStuck"}', value: 1}
          - {labels: '{alertname="KpipeLagGrowing"}', value: 1}
          - {labels: '{alertname="KpipeBreakerOpen"}', value: 1}
          - {labels: '{alertname="KpipeRecordsFailing"}', value: 1}
          - {labels: '{alertname="KpipeRecordsLostToRetention"}', value: 1}
