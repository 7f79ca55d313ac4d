# promtool test rules infra/prometheus/alerts.test.yml
# Each case states every alert that fires, so a rule that fires out of turn fails too.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet, through one restart, is quiet
    interval: 1m
    input_series:
      - &gateway {series: 'up{job="goalguard-gateway",instance="g"}', values: 1x20}
      - &worker {series: 'up{job="goalguard-worker",instance="w"}', values: 1x20}
      - {series: 'process_start_time_seconds{job="goalguard-worker",instance="w"}', values: 1x9 2x10}
      - {series: 'goalguard_gateway_ready{instance="g"}', values: 1x9 0 1x9}
      - {series: 'goalguard_worker_ready{instance="w"}', values: 1x9 0 1x9}
      - {series: 'goalguard_gateway_write_failures_total{instance="g"}', values: 0x9 3x10}
      - {series: 'goalguard_worker_lag_records{topic="events",partition="0"}', values: 20x9 9000 20x9}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="1.0"}', values: 0+100x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="5.0"}', values: 0+100x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="+Inf"}', values: 0+100x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="call",le="1.0"}', values: 0x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="call",le="5.0"}', values: 0+50x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="call",le="+Inf"}', values: 0+50x20}
      - {series: 'goalguard_dead_letters_total{topic="events"}', values: 4x20}
      - {series: 'goalguard_alert_deliveries_total{outcome="delivered"}', values: 0+1x20}
      - {series: 'goalguard_budget_spent{budget="daily",scope="web",unit="usd"}', values: 179x20}
      - &limit {series: 'goalguard_budget_limit{budget="daily",scope="web",unit="usd"}', values: 200x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: the gateway is down, and the workers have left service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="goalguard-gateway",instance="g"}', values: 0x20}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="GoalguardNoGateway"}', value: 1}
          - {labels: '{alertname="GoalguardNoWorker"}', value: 1}
          - {labels: '{alertname="GoalguardPartDown"}', value: 1}

  - name: one worker of two has stopped, and so has left service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="goalguard-gateway",instance="g"}', values: 1x60}
      - {series: 'up{job="goalguard-worker",instance="w"}', values: 1x60}
      - {series: 'up{job="goalguard-worker",instance="stopped"}', values: 1x40 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 47m
        exp_samples:
          - {labels: '{alertname="GoalguardPartMissing"}', value: 1}

  - name: a rolling upgrade, in which the old worker and the new overlap, is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="goalguard-gateway",instance="g"}', values: 1x60}
      - {series: 'up{job="goalguard-worker",instance="old"}', values: 1x40 stale}
      - {series: 'up{job="goalguard-worker",instance="new"}', values: _x38 1x22}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: Kafka is down
    interval: 1m
    input_series:
      - *gateway
      - *worker
      - {series: 'goalguard_gateway_ready{instance="g"}', values: 0x20}
      - {series: 'goalguard_worker_ready{instance="w"}', values: 0x20}
      - {series: 'goalguard_gateway_write_failures_total{instance="g"}', values: 0+10x20}
      - {series: 'process_start_time_seconds{job="goalguard-worker",instance="w"}', values: 0+60x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="GoalguardGatesUnanswered"}', value: 1}
          - {labels: '{alertname="GoalguardWritesFailing"}', value: 1}
          - {labels: '{alertname="GoalguardWorkerNotReady"}', value: 1}
          - {labels: '{alertname="GoalguardPartRestarting"}', value: 1}

  - name: too few workers
    interval: 1m
    input_series:
      - *gateway
      - *worker
      - {series: 'goalguard_worker_lag_records{topic="events",partition="0"}', values: 3000x20}
      - {series: 'goalguard_worker_lag_records{topic="events",partition="1"}', values: 3000x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="1.0"}', values: 0+95x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="5.0"}', values: 0+100x20}
      - {series: 'goalguard_gateway_gate_seconds_bucket{kind="round",le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GoalguardWorkersBehind"}', value: 1}
          - {labels: '{alertname="GoalguardGatesSlow"}', value: 1}

  - name: a bad record, a dead webhook and a budget at 95%
    interval: 1m
    input_series:
      - *gateway
      - *worker
      - *limit
      - {series: 'goalguard_budget_spent{budget="daily",scope="web",unit="usd"}', values: 190x20}
      - {series: 'goalguard_dead_letters_total{topic="events"}', values: 0x4 1x15}
      - {series: 'goalguard_alert_deliveries_total{outcome="failed"}', values: 0x4 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="GoalguardDeadLetters"}', value: 1}
          - {labels: '{alertname="GoalguardAlertsUndelivered"}', value: 1}
          - {labels: '{alertname="GoalguardBudgetNearlySpent"}', value: 1}
    alert_rule_test:
      - alertname: GoalguardBudgetNearlySpent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, budget: daily, scope: web, unit: usd}
            exp_annotations: {summary: daily/web has spent 95% of its usd.}
