# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: ordinary denials, bad requests, a drop rule and a delivery under way raise nothing
    interval: 1m
    input_series:
      - {series: 'regogate_decisions_total{job="j", outcome="denied", reason="policy"}', values: 0+100x30}
      - {series: 'regogate_decisions_total{job="j", outcome="denied", reason="request_parse_error"}', values: 0+50x30}
      - {series: 'regogate_decisions_total{job="j", outcome="denied", reason="baseline"}', values: 0+50x30}
      - {series: 'regogate_decision_logs_dropped_total{reason="drop_rule"}', values: 0+50x30}
      - {series: 'regogate_policy_load_failing', values: 0 1 1 0x27}
      - {series: 'regogate_pods{pod_namespace="n", state="audit", current="true"}', values: 9x30}
      - {series: 'regogate_pods{pod_namespace="n", state="enforcing", current="false"}', values: _x14 9 9 _x14}
      - {series: 'regogate_wiring_faults{part="provider"}', values: 0x30}
      - {series: 'regogate_controller_writes_total{outcome="stale"}', values: 0+9x30}
      - {series: 'regogate_controller_watch_errors_total', values: 0x14 1x15}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'regogate_decisions_total{job="j", outcome="allowed", reason="policy"}', values: 0+100x30}
      - {series: 'regogate_decisions_total{job="j", outcome="denied", reason="eval_conflict_error"}', values: 0+5x30}
      - {series: 'regogate_decisions_total{job="j", outcome="cancelled", reason="check_cancelled"}', values: 0+5x30}
      - {series: 'grpc_request_duration_seconds_bucket{handler="check", le="0.1"}', values: 0+90x30}
      - {series: 'grpc_request_duration_seconds_bucket{handler="check", le="1"}', values: 0+100x30}
      - {series: 'grpc_request_duration_seconds_bucket{handler="check", le="+Inf"}', values: 0+100x30}
      - {series: 'regogate_decision_logs_dropped_total{reason="buffer_full"}', values: 0+1x30}
      - {series: 'regogate_connections_refused_total', values: 0+1x30}
      - {series: 'regogate_policy_load_failing', values: 1x30}
      - {series: 'regogate_policy_ready', values: 0x30}
      - {series: 'regogate_dry_run', values: 1x30}
      - {series: 'regogate_policy_failing_test{instance="other", test="t"}', values: 1x30}
      - {series: 'regogate_webhook_reviews_total{outcome="failed"}', values: 0+1x30}
      - {series: 'regogate_pods{instance="a", pod_namespace="n", state="unprotected", current="false"}', values: 1x30}
      - {series: 'regogate_pods{instance="b", pod_namespace="n", state="unprotected", current="false"}', values: 1x30}
      - {series: 'regogate_pods{pod_namespace="m", state="enforcing", current="false"}', values: 1x30}
      - {series: 'regogate_pods{pod_namespace="o", state="unreachable", current="false"}', values: 1x30}
      - {series: 'regogate_wiring_faults{part="provider"}', values: 1x30}
      - {series: 'regogate_controller_writes_total{instance="a", outcome="failed"}', values: 0+1x30}
      - {series: 'regogate_controller_watch_errors_total{instance="b"}', values: 0+6x30}
    promql_expr_test:
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RegogatePolicyFaults", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateHasNoPolicy", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogatePolicyNotLoading", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateChecksCancelled", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateSlowChecks", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateDecisionLogsLost", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateConnectionsRefused", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogatePolicyTestsFailing", alertstate="pending"}', value: 1}
          - {labels: '{alertname="RegogateWebhookFailing", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateDryRun", alertstate="pending"}', value: 1}
          - {labels: '{alertname="RegogatePodsUnprotected", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogatePodsBehind", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogatePodsUnreachable", alertstate="pending"}', value: 1}
          - {labels: '{alertname="RegogateWiringBroken", alertstate="firing"}', value: 1}
          - {labels: '{alertname="RegogateControllerFailing", alertstate="firing"}', value: 2}
