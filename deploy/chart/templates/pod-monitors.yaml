{{- $monitor := dig "monitoring" "podMonitor" dict .Values.AsMap }}
{{- if $monitor.enabled }}
{{- range $component, $runs := dict "sidecar" .Values.webhook.enabled "webhook" .Values.webhook.enabled "authorizer" .Values.authorizer.enabled }}
{{- if $runs }}
{{- $self := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $metadata := include "regogate.metadata" $self | fromYaml }}
  {{- merge $metadata (dict "labels" ($monitor.labels | default dict)) | toYaml | nindent 2 }}
spec:
  {{- if eq $component "sidecar" }}
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      regogate.io/injected: "true"
  podMetricsEndpoints:
    - port: authz-metrics
  {{- else }}
  selector:
    matchLabels:
      {{- include "regogate.selector" $self | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
