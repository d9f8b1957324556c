# Alerts for daemons that are scraped as the job "tensord". alerts_test.yaml tests each one.
groups:
  - name: tensord
    rules:
      - alert: TensordDown
        expr: up{job="tensord"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: TensordAllDown
        expr: absent(up{job="tensord"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No daemon answers

      - alert: TensordStalled
        expr: |
          sum by (instance) (nv_inference_pending_request_count{job="tensord"}) > 0
          and sum by (instance) (rate(nv_inference_exec_count{job="tensord"}[5m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has requests waiting, and runs no batch"

      - alert: TensordDeviceIsLost
        expr: tensord_device_lost{job="tensord"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.device }}, and needs a restart"

      # Readiness does not show this, since the other models serve on.
      - alert: TensordModelFailedToLoad
        expr: tensord_failed_loads{job="tensord"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a model; /admin/models says why"

      # Failures include the clients' own mistakes, but not the clients that left.
      - alert: TensordRequestsFail
        expr: |
          sum by (model) (rate(nv_inference_request_failure{job="tensord",reason!="CANCELED"}[5m]))
          / (
            sum by (model) (rate(nv_inference_request_failure{job="tensord",reason!="CANCELED"}[5m]))
            + sum by (model) (rate(nv_inference_request_success{job="tensord"}[5m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} fail"

      - alert: TensordQueueIsSlow
        expr: |
          histogram_quantile(0.95,
            sum by (model, le) (rate(tensord_queue_seconds_bucket{job="tensord"}[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} wait for more than a second"

      # Sequences wait for pages, or lose them and are computed again.
      - alert: TensordCacheIsShort
        expr: |
          sum by (instance, model) (tensord_waiting_sequences{job="tensord"}) > 0
          or sum by (instance, model) (rate(tensord_preemptions_total{job="tensord"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} needs more --kv-cache-bytes"

      # The next two suit a chat. Raise them for long prompts, or for work that nobody watches.
      - alert: TensordFirstTokenIsSlow
        expr: |
          histogram_quantile(0.95,
            sum by (model, le) (rate(tensord_time_to_first_token_seconds_bucket{job="tensord"}[5m]))
          ) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the replies of {{ $labels.model }} take more than 5 s to begin"

      - alert: TensordTokensAreSlow
        expr: |
          histogram_quantile(0.95,
            sum by (model, le) (rate(tensord_time_between_tokens_seconds_bucket{job="tensord"}[5m]))
          ) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the tokens of {{ $labels.model }} take more than half a second"

      - alert: TensordSpansAreDropped
        expr: rate(tensord_spans_dropped_total{job="tensord"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more spans than its collector takes"

      - alert: TensordRequestMemoryIsShort
        expr: tensord_inflight_bytes{job="tensord"} > 0.8 * tensord_max_inflight_bytes{job="tensord"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near --max-inflight-bytes"

      # At 80% of the default limit: change it with the flag.
      - alert: TensordConnectionsAreShort
        expr: tensord_open_connections{job="tensord"} > 0.8 * 16384
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near --max-connections"
