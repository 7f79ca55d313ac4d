# What to do about each is in docs/operations.md.
groups:
  - name: goalguard
    rules:
      - alert: GoalguardNoGateway
        expr: absent(up{job="goalguard-gateway"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped. Goals run out their allowances and pause.
      - alert: GoalguardNoWorker
        expr: absent(up{job="goalguard-worker"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker can be scraped. Goals run out their allowances and pause.
      - alert: GoalguardGatesUnanswered
        expr: goalguard_gateway_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The probe of {{ $labels.instance }} gets no answer. Run goalguard doctor.
      - alert: GoalguardWritesFailing
        expr: increase(goalguard_gateway_write_failures_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Kafka keeps refusing the records of {{ $labels.instance }}.
      - alert: GoalguardPartDown
        expr: up{job=~"goalguard-(gateway|worker)"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the token that Prometheus sends."
      - alert: GoalguardPartMissing
        # A container or pod that has stopped leaves service discovery, so it has no `up` that could be 0.
        expr: |
          count by (job) (up{job=~"goalguard-(gateway|worker)"})
            < floor(quantile_over_time(0.5, count by (job) (up{job=~"goalguard-(gateway|worker)"})[1d:1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has only {{ $value }} running, which is fewer than for most of the last day."
      - alert: GoalguardPartRestarting
        expr: changes(process_start_time_seconds{job=~"goalguard-(gateway|worker)"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. The last line of its log says why."
      - alert: GoalguardWorkerNotReady
        expr: goalguard_worker_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: GoalguardWorkersBehind
        expr: sum by (topic) (goalguard_worker_lag_records) > 5000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers are {{ $value }} records behind on {{ $labels.topic }}.
      - alert: GoalguardGatesSlow
        # A call gate stays open on purpose while a budget is held, so only round gates count.
        expr: histogram_quantile(0.99, sum by (le) (rate(goalguard_gateway_gate_seconds_bucket{kind="round"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One round in a hundred waits over a second for its decision.
      - alert: GoalguardDeadLetters
        expr: sum by (topic) (increase(goalguard_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records of {{ $labels.topic }} were skipped. The dead-letters topic has the cause.
      - alert: GoalguardAlertsUndelivered
        expr: sum(increase(goalguard_alert_deliveries_total{outcome!="delivered"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Budget and block alerts are not getting through. Run goalguard alerts test.
      - alert: GoalguardBudgetNearlySpent
        expr: max by (budget, scope, unit) (goalguard_budget_spent / goalguard_budget_limit) >= 0.9
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.budget }}/{{ $labels.scope }} has spent {{ $value | humanizePercentage }} of its {{ $labels.unit }}."
