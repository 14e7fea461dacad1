{{- if and .Values.istio.enabled .Values.webhook.enabled }}
{{- $self := list . "sidecar" }}
# One entry for the whole mesh: to each Envoy, 127.0.0.1 is its own pod.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  namespace: {{ .Values.istio.rootNamespace | quote }}
spec:
  hosts: [{{ include "regogate.sidecarHost" . }}]
  exportTo: ["*"]
  resolution: STATIC
  endpoints:
    - address: 127.0.0.1
  ports:
    - {name: grpc, number: 9191, protocol: GRPC}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  namespace: {{ .Values.istio.rootNamespace | quote }}
spec:
  selector:
    matchLabels:
      regogate.io/injected: "true"
  action: CUSTOM
  provider:
    name: {{ .Values.istio.provider | quote }}
  rules:
    {{- toYaml .Values.istio.rules | nindent 4 }}
{{- end }}
