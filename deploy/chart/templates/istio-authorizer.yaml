{{- if and .Values.istio.enabled .Values.authorizer.enabled }}
{{- $authorizer := .Values.authorizer }}
{{- range $authorizer.gateways }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: {{ $.Release.Name }}-authorizer-{{ .name }}
  namespace: {{ quote .namespace }}
spec:
  {{- if .selector }}
  selector:
    matchLabels: {{ toJson .selector }}
  {{- else }}
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: {{ quote .name }}}
  {{- end }}
  action: CUSTOM
  provider:
    name: {{ quote $authorizer.provider }}
  rules:
    - {}
{{- end }}
{{- end }}
