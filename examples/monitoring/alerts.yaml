# Prometheus rules over the metrics of queries.yaml.  docs/operations.md says what to do about each.
groups:
  - name: idempotency
    rules:
      - alert: IdempotencyJobParked
        expr: idempotency_parked_jobs > 0
        annotations:
          summary: A job waits for a person, and may have charged a card.

      - alert: IdempotencyJobNotTaken
        expr: idempotency_job_lag_seconds > 60
        for: 5m
        annotations:
          summary: A job is due, and no worker takes it.

      # A job that waits for its next try has a lapsed lease too.
      - alert: IdempotencyLeaseAbandoned
        expr: idempotency_abandoned_leases > idempotency_waiting_jobs
        for: 10m
        annotations:
          summary: A gateway call may have charged with no record.

      - alert: IdempotencyPurgeFailing
        expr: idempotency_purge_failing > 0
        for: 10m
        annotations:
          summary: The last purge failed.

      # Fifteen times the default purge_interval.
      - alert: IdempotencyPurgeBehind
        expr: idempotency_purge_lag_seconds > 15 * 60
        for: 10m
        annotations:
          summary: The purge is off or behind.

      - alert: IdempotencyTableBloating
        expr: |
          idempotency_size_bytes > 100e6
          and idempotency_size_bytes > 1.5 * idempotency_size_bytes offset 1d
          and idempotency_keys <= 1.1 * idempotency_keys offset 1d
        for: 1h
        annotations:
          summary: The tables grow while the keys do not.

      - record: idempotency:requests:rate10m
        expr: |
          sum without (outcome) (rate(idempotency_outcomes_total{
              outcome=~"new|resumed|replay|duplicate|mismatch|in_progress"}[10m]))

      - alert: IdempotencyKeysReused
        expr: |
          rate(idempotency_outcomes_total{outcome="mismatch"}[10m])
          > ignoring (outcome) 0.01 * idempotency:requests:rate10m
        for: 15m
        annotations:
          summary: Over 1% of requests reuse a key for another request.

      - alert: IdempotencyRetriesTooEarly
        expr: |
          rate(idempotency_outcomes_total{outcome="in_progress"}[10m])
          > ignoring (outcome) 0.05 * idempotency:requests:rate10m
        for: 15m
        annotations:
          summary: Over 5% of requests find their key still held.

      # The exporter only logs a query that fails, and then none of the above could fire.
      - alert: IdempotencyMetricsMissing
        expr: absent(idempotency_keys)
        for: 10m
        annotations:
          summary: No exporter reports idem_status().
