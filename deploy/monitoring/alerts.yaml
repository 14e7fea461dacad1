# Prometheus rules for regogate. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
groups:
  - name: regogate
    rules:
      - alert: RegogatePolicyFaults
        expr: |
          sum by (job, reason) (rate(regogate_decisions_total{outcome="denied", reason!~"policy|baseline|request_.*"}[5m]))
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
      # Every replica of the controller counts every pod, so these take the largest count and not the sum.
      - alert: RegogatePodsUnprotected
        expr: max by (pod_namespace) (regogate_pods{state="unprotected"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests to some pods go unchecked. See kubectl regogate status -n {{ $labels.pod_namespace }}."
      - alert: RegogatePodsBehind
        expr: max by (pod_namespace) (regogate_pods{current="false", state!~"unprotected|unreachable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some pods enforce an old policy. See kubectl regogate status -n {{ $labels.pod_namespace }}."
      - alert: RegogatePodsUnreachable
        expr: max by (pod_namespace) (regogate_pods{state="unreachable"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Some sidecars in {{ $labels.pod_namespace }} have not started, or do not answer the controller."
      - alert: RegogateWiringBroken
        expr: max by (part) (regogate_wiring_faults) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The installation's {{ $labels.part }} is missing or wrong. See kubectl regogate status -A."
      - alert: RegogateControllerFailing
        expr: |
          max by (job, instance) (increase(regogate_controller_writes_total{outcome="failed"}[5m])) > 0
            or max by (job, instance) (increase(regogate_controller_watch_errors_total[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver edits. The log has the cause."
