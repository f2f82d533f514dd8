groups:
  # Every replica shows the whole ledger's counters, so replicas are merged with max, never summed.
  - name: taskcost-rates
    rules:
      - record: ledger:taskcost_spend_usd:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_spend_usd_total[10m]) - rate(taskcost_reversed_spend_usd_total[10m])
          )
      - record: ledger:taskcost_calls:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_calls_total[10m]) - rate(taskcost_reversed_calls_total[10m])
          )
      - record: ledger:taskcost_inexact_calls:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_inexact_calls_total[10m]) - rate(taskcost_reversed_inexact_calls_total[10m])
          )
      - record: ledger:taskcost_tokens:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_tokens_total[10m]) - rate(taskcost_reversed_tokens_total[10m])
          )
      - record: ledger:taskcost_tasks:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_tasks_total[10m]) - rate(taskcost_reversed_tasks_total[10m])
          )
      - record: ledger:taskcost_outcomes:rate10m
        expr: |
          max without (instance, pod) (
            rate(taskcost_outcomes_total[10m]) - rate(taskcost_reversed_outcomes_total[10m])
          )
      - record: ledger:taskcost_budget_trips:rate10m
        expr: max without (instance, pod) (rate(taskcost_budget_trips_total[10m]))

  # The thresholds are starting points.
  - name: taskcost-cost
    rules:
      - alert: TaskcostCostPerSuccessRose
        expr: |
          max by (job) (taskcost_window_usd_per_success) > 1.25 * max by (job) (taskcost_window_usd_per_success offset 7d)
          and max by (job) (taskcost_window_successes) >= 100
          and max by (job) (taskcost_window_provisional) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A successful task costs over a quarter more than a week ago.
      - alert: TaskcostSuccessRateFell
        expr: |
          max by (job) (taskcost_window_success_rate) < max by (job) (taskcost_window_success_rate offset 7d) - 0.1
          and max by (job) (taskcost_window_tasks) >= 100
          and max by (job) (taskcost_window_provisional) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The success rate is over ten points below that of a week ago. Check that outcomes still arrive.
      - alert: TaskcostSpendSurged
        expr: |
          sum by (job) (ledger:taskcost_spend_usd:rate10m) * 3600 > 10
          and sum by (job) (ledger:taskcost_spend_usd:rate10m)
            > 5 * sum by (job) (avg_over_time(ledger:taskcost_spend_usd:rate10m[1d] offset 1h))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Spend is over $10 an hour, and over five times the last day's mean.
      - alert: TaskcostBudgetsTrip
        expr: |
          sum by (job) (ledger:taskcost_budget_trips:rate10m) > 0.1 * sum by (job) (ledger:taskcost_tasks:rate10m)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Budgets stop more than one task in ten.
      - alert: TaskcostCallsUnpriced
        expr: |
          sum by (job, model) (ledger:taskcost_inexact_calls:rate10m{source="unpriced"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.model }} have no price, so the figures are too low. Add it to --prices.
      - alert: TaskcostSpendUnattributed
        expr: |
          max by (job) (taskcost_window_unattributed_usd) > 1 + 0.1 * max by (job) (taskcost_window_usd)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Spend outside any task is over a tenth of the spend in tasks.

  - name: taskcost-processor
    rules:
      - alert: TaskcostDown
        expr: |
          up{job="taskcost"} == 0 or absent(up{job="taskcost"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The processor does not answer its scrape.
      - alert: TaskcostLedgerFailing
        expr: |
          taskcost_processor_ledger_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The processor cannot read its ledger. See its log.
      - alert: TaskcostSendersTurnedAway
        expr: |
          sum by (job, result) (rate(taskcost_processor_requests_total{result=~"unavailable|denied"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests keep ending as {{ $labels.result }}.
      - alert: TaskcostSpansRefused
        expr: |
          increase(taskcost_processor_refused_spans_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Spans were refused, so their spend is missing. The sender was told why.
      - alert: TaskcostForwardingBehind
        expr: |
          max by (job) (taskcost_forward_queue_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Traces and rollups have waited over 15 minutes for the backend.
      - alert: TaskcostTracesDropped
        expr: |
          increase(taskcost_processor_forwarded_requests_total{result!="sent"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests for the trace backend were dropped as {{ $labels.result }}. The ledger is whole.
