# Prometheus rules for regogate. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
groups:
  - name: regogate
    rules:
      - alert: RegogatePolicyFaults
        expr: |
          sum by (job, reason) (rate(regogate_decisions_total{outcome="denied", reason!~"policy|request_.*"}[5m]))
            / ignoring (reason) group_left sum by (job) (rate(regogate_decisions_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of requests to {{ $labels.job }} are denied for {{ $labels.reason }}. The log has the cause."
      - alert: RegogateHasNoPolicy
        expr: regogate_policy_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not loaded its bundles, and denies every request."
      - alert: RegogatePolicyNotLoading
        expr: regogate_policy_load_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load the latest policy. See last_error in /v1/status."
      - alert: RegogatePolicyTestsFailing
        expr: count without (test) (regogate_policy_failing_test) unless regogate_policy_load_failing == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves a policy whose tests fail, and will take no new Rego until they pass."
      - alert: RegogateWebhookFailing
        expr: increase(regogate_webhook_reviews_total{outcome="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not answer reviews for {{ $labels.webhook }}. The log has the cause."
      - alert: RegogateChecksCancelled
        expr: |
          sum by (job) (rate(regogate_decisions_total{outcome="cancelled"}[5m]))
            / sum by (job) (rate(regogate_decisions_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Envoy gives up on over 1% of Checks to {{ $labels.job }}. Under failure_mode_allow these may pass."
      - alert: RegogateSlowChecks
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(grpc_request_duration_seconds_bucket{handler="check"}[5m])))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of Checks to {{ $labels.job }} take over 100 ms."
      - alert: RegogateDecisionLogsLost
        expr: increase(regogate_decision_logs_dropped_total{reason!~"drop_rule|rate_limit"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing decision logs: {{ $labels.reason }}."
      - alert: RegogateConnectionsRefused
        expr: increase(regogate_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is closing connections past limits.connections."
      - alert: RegogateDryRun
        expr: regogate_dry_run == 1
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has let every request through for a day: dry-run is on."
