{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    {{- /* Without Istio's CNI plugin, the authorizer's istio-init needs NET_ADMIN. */}}
    pod-security.kubernetes.io/{{ if include "regogate.authorizerIsInMesh" . }}audit{{ else }}enforce{{ end }}: restricted
{{- end }}
