# promtool test rules alerts_test.yaml
#
# In each test the daemon or model "bad" must raise the alert, and the others must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one daemon stays down, and another restarts
    interval: 1m
    input_series:
      - {series: 'up{job="tensord",instance="bad"}', values: 1 1 0x5}
      - {series: 'up{job="tensord",instance="restarted"}', values: 1 1 1 1 1 0 1}
      - {series: 'up{job="tensord",instance="good"}', values: 1x7}
    alert_rule_test:
      - {alertname: TensordAllDown, eval_time: 5m}
      - alertname: TensordDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: tensord, instance: bad}
            exp_annotations: {summary: bad does not answer}

  - name: the last daemon goes down
    interval: 1m
    input_series:
      - {series: 'up{job="tensord",instance="bad"}', values: 1 1 0x5}
      - {series: 'up{job="other",instance="good"}', values: 1x7}
    alert_rule_test:
      - {alertname: TensordAllDown, eval_time: 2m}
      - alertname: TensordAllDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No daemon answers}

  - name: a stall is neither idleness nor a long queue
    interval: 1m
    input_series:
      - {series: 'nv_inference_pending_request_count{job="tensord",instance="bad"}', values: 3x10}
      - {series: 'nv_inference_exec_count{job="tensord",instance="bad"}', values: 7x10}
      - {series: 'nv_inference_pending_request_count{job="tensord",instance="idle"}', values: 0x10}
      - {series: 'nv_inference_exec_count{job="tensord",instance="idle"}', values: 7x10}
      - {series: 'nv_inference_pending_request_count{job="tensord",instance="busy"}', values: 99x10}
      - {series: 'nv_inference_exec_count{job="tensord",instance="busy"}', values: 0+5x10}
    alert_rule_test:
      - alertname: TensordStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad has requests waiting, and runs no batch"}

  - name: failures count as a share of the requests
    interval: 1m
    input_series:
      - {series: 'nv_inference_request_failure{job="tensord",model="bad",reason="OTHER"}', values: 0+20x20}
      - {series: 'nv_inference_request_failure{job="tensord",model="bad",reason="BACKEND"}', values: 0+5x20}
      - {series: 'nv_inference_request_success{job="tensord",model="bad"}', values: 0+75x20}
      - {series: 'nv_inference_request_failure{job="tensord",model="good",reason="OTHER"}', values: 0+40x20}
      - {series: 'nv_inference_request_failure{job="tensord",model="good",reason="CANCELED"}', values: 0+500x20}
      - {series: 'nv_inference_request_success{job="tensord",model="good"}', values: 0+960x20}
      - {series: 'nv_inference_request_failure{job="tensord",model="idle",reason="OTHER"}', values: 0x20}
      - {series: 'nv_inference_request_success{job="tensord",model="idle"}', values: 0x20}
    alert_rule_test:
      - {alertname: TensordRequestsFail, eval_time: 9m}
      - alertname: TensordRequestsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: 25% of the requests for bad fail}

  - name: a tenth of the requests wait long, or a hundredth
    interval: 1m
    input_series:
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="bad",le="1"}', values: 0+90x20}
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="bad",le="5"}', values: 0+100x20}
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="good",le="1"}', values: 0+99x20}
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="good",le="5"}', values: 0+100x20}
      - {series: 'tensord_queue_seconds_bucket{job="tensord",model="good",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TensordQueueIsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: Over 5% of the requests for bad wait for more than a second}

  - name: one of two devices is lost
    interval: 1m
    input_series:
      - {series: 'tensord_device_lost{job="tensord",instance="a",device="cuda:0"}', values: 0 0}
      - {series: 'tensord_device_lost{job="tensord",instance="a",device="cuda:1"}', values: 0 1}
    alert_rule_test:
      - alertname: TensordDeviceIsLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: tensord, instance: a, device: "cuda:1"}
            exp_annotations: {summary: "a has lost cuda:1, and needs a restart"}

  - name: a model stays broken, or is soon mended
    interval: 1m
    input_series:
      - {series: 'tensord_failed_loads{job="tensord",instance="bad"}', values: 1x6}
      - {series: 'tensord_failed_loads{job="tensord",instance="good"}', values: 1x3 0x2}
    alert_rule_test:
      - alertname: TensordModelFailedToLoad
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: tensord, instance: bad}
            exp_annotations: {summary: bad cannot load a model; /admin/models says why}

  - name: limits are neared for long, or for a moment
    interval: 1m
    input_series:
      - {series: 'tensord_inflight_bytes{job="tensord",instance="bad"}', values: 1800000000x6}
      - {series: 'tensord_inflight_bytes{job="tensord",instance="good"}', values: 1700000000x5 2000000000}
      - {series: 'tensord_max_inflight_bytes{job="tensord",instance="bad"}', values: 2147483648x6}
      - {series: 'tensord_max_inflight_bytes{job="tensord",instance="good"}', values: 2147483648x6}
      - {series: 'tensord_open_connections{job="tensord",instance="bad"}', values: 14000x6}
      - {series: 'tensord_open_connections{job="tensord",instance="good"}', values: 13000x5 16000}
    alert_rule_test:
      - alertname: TensordRequestMemoryIsShort
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: tensord, instance: bad}
            exp_annotations: {summary: bad is near --max-inflight-bytes}
      - alertname: TensordConnectionsAreShort
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: tensord, instance: bad}
            exp_annotations: {summary: bad is near --max-connections}

  - name: the cache stays short, or is so for a moment
    interval: 1m
    input_series:
      - {series: 'tensord_waiting_sequences{job="tensord",instance="bad",model="waits"}', values: 2x20}
      - {series: 'tensord_preemptions_total{job="tensord",instance="bad",model="loses"}', values: 0+1x20}
      - {series: 'tensord_waiting_sequences{job="tensord",instance="good",model="m"}', values: 0x12 9x3}
      - {series: 'tensord_preemptions_total{job="tensord",instance="good",model="m"}', values: 4x12 5x3}
    alert_rule_test:
      - alertname: TensordCacheIsShort
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: waits}
            exp_annotations: {summary: waits on bad needs more --kv-cache-bytes}
          - exp_labels: {severity: warning, instance: bad, model: loses}
            exp_annotations: {summary: loses on bad needs more --kv-cache-bytes}

  - name: a tenth of the tokens are slow, or a fiftieth
    interval: 1m
    input_series:
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="bad",le="5"}', values: 0+90x20}
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="bad",le="10"}', values: 0+100x20}
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="good",le="5"}', values: 0+98x20}
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="good",le="10"}', values: 0+100x20}
      - {series: 'tensord_time_to_first_token_seconds_bucket{job="tensord",model="good",le="+Inf"}', values: 0+100x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="bad",le="0.5"}', values: 0+90x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="bad",le="1"}', values: 0+100x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="good",le="0.5"}', values: 0+98x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="good",le="1"}', values: 0+100x20}
      - {series: 'tensord_time_between_tokens_seconds_bucket{job="tensord",model="good",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TensordFirstTokenIsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: Over 5% of the replies of bad take more than 5 s to begin}
      - alertname: TensordTokensAreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: Over 5% of the tokens of bad take more than half a second}

  - name: spans are dropped all the time, or were once
    interval: 1m
    input_series:
      - {series: 'tensord_spans_dropped_total{job="tensord",instance="bad"}', values: 0+8x20}
      - {series: 'tensord_spans_dropped_total{job="tensord",instance="good"}', values: 0x12 512x3}
    alert_rule_test:
      - alertname: TensordSpansAreDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: tensord, instance: bad}
            exp_annotations: {summary: bad has more spans than its collector takes}
