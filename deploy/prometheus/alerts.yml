groups:
  - name: kpipe
    rules:
      - alert: KpipeDown
        expr: up{job="kpipe"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its last log lines."

      - alert: KpipeNotProcessing
        expr: kpipe_consumer_state{state=~"hung|stopped|waiting"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $labels.state }}. /health says why."

      - alert: KpipeRecordStuck
        expr: kpipe_consumer_oldest_unsettled_age_seconds > 300
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.topic }}[{{ $labels.partition }}] waits for one record. /status names it."

      - alert: KpipeLagGrowing
        expr: >-
          sum by (group) (kpipe_consumer_lag) > 1000
          and sum by (group) (kpipe_consumer_lag) > sum by (group) (kpipe_consumer_lag offset 5m)
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.group }} is falling behind. See the top of the kpipe dashboard."

      - alert: KpipeBreakerOpen
        expr: kpipe_consumer_circuit_breaker_open > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}'s circuit breaker is open. /status has the last error."

      - alert: KpipeRecordsFailing
        expr: >-
          sum by (group) (rate(kpipe_pipeline_failed_total[5m]))
          > 0.01 * sum by (group) (rate(kpipe_consumer_messages_received_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of {{ $labels.group }}'s records fail for good. Run kpipe dlq list."

      - alert: KpipeRecordsLostToRetention
        expr: increase(kpipe_consumer_offset_gaps_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records were deleted before {{ $labels.pipeline }} read them. Its log says which."
