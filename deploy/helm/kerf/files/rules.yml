groups:
  - name: kerf.records
    rules:
      # The targets that are kerfd. One that has never answered is known only by its label. One that has
      # stays known for as long as it is a target, since the record feeds itself.
      - record: job_instance:kerf_replica:known
        expr: |
          group by (job, instance) (
            up{app="kerfd"} or kerf_build_info
            or (up and on (job, instance) last_over_time(job_instance:kerf_replica:known[1d])))
      - record: job:kerf_replicas:count
        expr: count by (job) (job_instance:kerf_replica:known)
      - record: job:kerf_replicas:median2h
        expr: floor(quantile_over_time(0.5, job:kerf_replicas:count[2h]))
      - record: job:kerf_calls:rate5m
        expr: sum by (job) (rate(kerf_calls_total[5m]))
      # Of the codes that are the server's fault.
      - record: job:kerf_call_faults:ratio_rate5m
        expr: |
          sum by (job) (rate(kerf_calls_total{code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
          / job:kerf_calls:rate5m
      - record: job_instance:kerf_run_queue_duration_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(kerf_queue_duration_seconds_bucket{queue="runs"}[5m])))

  - name: kerf.alerts
    rules:
      - alert: KerfDown
        expr: up == 0 and on (job, instance) job_instance:kerf_replica:known
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: kerfd at {{ $labels.instance }} does not answer.

      # By count, since a rollout gives pods new names. After a scale-down it lasts up to an hour.
      - alert: KerfReplicaMissing
        expr: job:kerf_replicas:median2h - (job:kerf_replicas:count or 0 * job:kerf_replicas:median2h) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} fewer replicas among its targets than usual."

      - alert: KerfAbsent
        expr: absent(job:kerf_replicas:count)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No kerfd is among the targets. Check its pods and the scrape configuration.

      - alert: KerfRestarting
        expr: |
          changes(process_start_time_seconds[30m]) >= 3
          and on (job, instance) job_instance:kerf_replica:known
        labels: {severity: warning}
        annotations:
          summary: kerfd at {{ $labels.instance }} keeps restarting. Check its memory limit and its log.

      - alert: KerfCallsFailing
        expr: job:kerf_call_faults:ratio_rate5m > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.job }} fail. The log has their causes."

      # A quarantine is short, and comes back for as long as the runs go on crashing.
      - alert: KerfGraphQuarantined
        expr: max_over_time(kerf_quarantined_graphs[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A graph at {{ $labels.instance }} keeps crashing or hanging. The log names it.

      - alert: KerfRefusingCalls
        expr: sum by (job, instance) (rate(kerf_calls_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: kerfd at {{ $labels.instance }} is at a limit, which its log names.

      - alert: KerfRunsQueueing
        expr: job_instance:kerf_run_queue_duration_seconds:p99_rate5m > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs wait for their turn at {{ $labels.instance }}. It needs more CPUs, or fewer models.

      - alert: KerfCacheThrashing
        expr: rate(kerf_graph_evictions_total[5m]) > 0.1 and rate(kerf_graph_loads_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: kerfd at {{ $labels.instance }} keeps loading graphs that it has evicted. Raise limits.graph_memory_bytes.

      # A cache of a bucket is meant to fill up.
      - alert: KerfStoreNearlyFull
        expr: |
          kerf_stored_bytes / kerf_stored_limit_bytes > 0.9
          unless on (job, instance) kerf_bucket_request_duration_seconds_count > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.instance }} is nearly full. Delete models, or raise limits.store_bytes.

      - alert: KerfBucketFailing
        expr: sum by (job, instance) (rate(kerf_bucket_failures_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: kerfd at {{ $labels.instance }} cannot use its bucket, and serves only what it has cached.
