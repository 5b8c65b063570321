# For promtool. Each alert has a replica that should raise it, and one that should not.
rule_files: [../../deploy/helm/kerf/files/rules.yml]
evaluation_interval: 1m

tests:
  - name: a replica is down, but another program is not our concern
    interval: 1m
    input_series:
      - {series: 'up{job="kerf", instance="a"}', values: 1x4 0x20}
      - {series: 'kerf_build_info{job="kerf", instance="a", version="1"}', values: 1x4 stale}
      - {series: 'up{job="other", instance="b"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 8m, alertname: KerfDown}
      - eval_time: 20m
        alertname: KerfDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kerf, instance: a}
            exp_annotations: {summary: kerfd at a does not answer.}

  - name: a replica that crashes at every start has never had metrics
    interval: 1m
    input_series:
      - {series: 'up{job="kerf", instance="a", app="kerfd"}', values: 0x10}
      - {series: 'up{job="kerf", instance="b", app="kerfd"}', values: 0 0 0 1x7}
    alert_rule_test:
      - {eval_time: 4m, alertname: KerfDown}
      - eval_time: 10m
        alertname: KerfDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kerf, instance: a, app: kerfd}
            exp_annotations: {summary: kerfd at a does not answer.}

  - name: a replica is still down after two days
    interval: 2m
    input_series:
      - {series: 'up{job="kerf", instance="a"}', values: 1x2 0x1500 1x9}
      - {series: 'kerf_build_info{job="kerf", instance="a"}', values: 1x2 stale}
    alert_rule_test:
      - eval_time: 49h
        alertname: KerfDown
        exp_alerts:
          - exp_labels: {severity: critical, job: kerf, instance: a}
            exp_annotations: {summary: kerfd at a does not answer.}
      - {eval_time: 50h20m, alertname: KerfDown}

  - name: a pod that is no target any more is missed, unless another has replaced it
    interval: 1m
    input_series:
      - {series: 'up{job="short", instance="a", app="kerfd"}', values: 1x200}
      - {series: 'up{job="short", instance="b", app="kerfd"}', values: 1x60 stale}
      - {series: 'up{job="empty", instance="c", app="kerfd"}', values: 1x60 stale}
      - {series: 'up{job="rolled", instance="d", app="kerfd"}', values: 1x60 stale}
      - {series: 'up{job="rolled", instance="e", app="kerfd"}', values: _x58 1x142}
    alert_rule_test:
      - {eval_time: 65m, alertname: KerfReplicaMissing}
      - eval_time: 80m
        alertname: KerfReplicaMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: short}
            exp_annotations: {summary: short has 1 fewer replicas among its targets than usual.}
          - exp_labels: {severity: warning, job: empty}
            exp_annotations: {summary: empty has 1 fewer replicas among its targets than usual.}
      - {eval_time: 200m, alertname: KerfReplicaMissing}
      - {eval_time: 200m, alertname: KerfAbsent}

  - name: no replica is a target
    interval: 1m
    input_series:
      - {series: 'up{job="kerf", instance="a", app="kerfd"}', values: 1x5 stale}
      - {series: 'up{job="other", instance="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: KerfAbsent}
      - eval_time: 26h
        alertname: KerfAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No kerfd is among the targets. Check its pods and the scrape configuration.}

  - name: one restart is an upgrade, three are a fault
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="kerf", instance="a"}', values: 1x3 2x3 3x3 4x9}
      - {series: 'process_start_time_seconds{job="kerf", instance="b"}', values: 1x3 2x17}
      - {series: 'process_start_time_seconds{job="other", instance="c"}', values: 1+1x20}
      - {series: 'kerf_build_info{job="kerf", instance="a"}', values: 1x20}
      - {series: 'kerf_build_info{job="kerf", instance="b"}', values: 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: KerfRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: kerf, instance: a}
            exp_annotations: {summary: kerfd at a keeps restarting. Check its memory limit and its log.}

  - name: a quarantine is heard of, also if it is over by then
    interval: 1m
    input_series:
      - {series: 'kerf_quarantined_graphs{job="kerf", instance="a"}', values: 0 0 1 0x20}
      - {series: 'kerf_quarantined_graphs{job="kerf", instance="b"}', values: 0x23}
    alert_rule_test:
      - eval_time: 8m
        alertname: KerfGraphQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, job: kerf, instance: a}
            exp_annotations: {summary: A graph at a keeps crashing or hanging. The log names it.}
      - {eval_time: 20m, alertname: KerfGraphQuarantined}

  - name: only the server's faults count as failures
    interval: 1m
    input_series:
      - {series: 'kerf_calls_total{job="bad", instance="a", code="OK"}', values: 0+95x20}
      - {series: 'kerf_calls_total{job="bad", instance="a", code="INTERNAL"}', values: 0+5x20}
      - {series: 'kerf_calls_total{job="bad", instance="a", code="RESOURCE_EXHAUSTED"}', values: 7x20}
      - {series: 'kerf_calls_total{job="full", instance="b", code="INTERNAL"}', values: 0x20}
      - {series: 'kerf_calls_total{job="full", instance="b", code="NOT_FOUND"}', values: 0+50x20}
      - {series: 'kerf_calls_total{job="full", instance="b", code="RESOURCE_EXHAUSTED"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: KerfCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: bad}
            exp_annotations: {summary: 5% of the calls to bad fail. The log has their causes.}
      - eval_time: 20m
        alertname: KerfRefusingCalls
        exp_alerts:
          - exp_labels: {severity: warning, job: full, instance: b}
            exp_annotations: {summary: "kerfd at b is at a limit, which its log names."}

  - name: runs should not wait, though compiles may
    interval: 1m
    input_series:
      - {series: 'kerf_queue_duration_seconds_bucket{job="kerf", instance="a", queue="runs", le="0.1"}', values: 0+90x20}
      - {series: 'kerf_queue_duration_seconds_bucket{job="kerf", instance="a", queue="runs", le="1"}', values: 0+100x20}
      - {series: 'kerf_queue_duration_seconds_bucket{job="kerf", instance="a", queue="runs", le="+Inf"}', values: 0+100x20}
      - {series: 'kerf_queue_duration_seconds_bucket{job="kerf", instance="b", queue="compiles", le="1"}', values: 0x20}
      - {series: 'kerf_queue_duration_seconds_bucket{job="kerf", instance="b", queue="compiles", le="+Inf"}', values: 0+9x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: KerfRunsQueueing
        exp_alerts:
          - exp_labels: {severity: warning, job: kerf, instance: a}
            exp_annotations: {summary: "Runs wait for their turn at a. It needs more CPUs, or fewer models."}

  - name: evictions are a fault only if the graphs come back
    interval: 1m
    input_series:
      - {series: 'kerf_graph_evictions_total{job="kerf", instance="a"}', values: 0+20x25}
      - {series: 'kerf_graph_loads_total{job="kerf", instance="a"}', values: 0+20x25}
      - {series: 'kerf_graph_evictions_total{job="kerf", instance="b"}', values: 0+20x25}
      - {series: 'kerf_graph_loads_total{job="kerf", instance="b"}', values: 0x25}
    alert_rule_test:
      - eval_time: 25m
        alertname: KerfCacheThrashing
        exp_alerts:
          - exp_labels: {severity: warning, job: kerf, instance: a}
            exp_annotations: {summary: kerfd at a keeps loading graphs that it has evicted. Raise limits.graph_memory_bytes.}

  - name: a store must not fill up, though a cache may
    interval: 1m
    input_series:
      - {series: 'kerf_stored_bytes{job="kerf", instance="a"}', values: 95x20}
      - {series: 'kerf_stored_limit_bytes{job="kerf", instance="a"}', values: 100x20}
      - {series: 'kerf_bucket_request_duration_seconds_count{job="kerf", instance="a", operation="list"}', values: 0x20}
      - {series: 'kerf_stored_bytes{job="kerf", instance="b"}', values: 95x20}
      - {series: 'kerf_stored_limit_bytes{job="kerf", instance="b"}', values: 100x20}
      - {series: 'kerf_bucket_request_duration_seconds_count{job="kerf", instance="b", operation="list"}', values: 1+6x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: KerfStoreNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: kerf, instance: a}
            exp_annotations: {summary: "The store of a is nearly full. Delete models, or raise limits.store_bytes."}

  - name: an outage of the bucket, but not a hiccup
    interval: 1m
    input_series:
      - {series: 'kerf_bucket_failures_total{job="kerf", instance="a", operation="list"}', values: 0+6x10}
      - {series: 'kerf_bucket_failures_total{job="kerf", instance="b", operation="list"}', values: 0x7 9x3}
    alert_rule_test:
      - eval_time: 9m
        alertname: KerfBucketFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: kerf, instance: a}
            exp_annotations: {summary: "kerfd at a cannot use its bucket, and serves only what it has cached."}
