{{- if .Values.webhook.enabled }}
{{- $self := list . "webhook" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
{{- $issues := eq .Values.webhook.certificate.source "self" }}
{{- $gatekeeper := .Values.webhook.admission.gatekeeperConfigMap }}
{{- $roles := dict }}
{{- if $issues }}
{{- $_ := set $roles "Role" "regogate.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
rules:
  # The Secret is created by server-side apply, the one way of creating that a name can restrict.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "regogate.certificateSecret" . | quote }}]
    verbs: [get, create, patch]
{{- end }}
{{- if or $issues $gatekeeper }}
{{- $_ := set $roles "ClusterRole" "regogate.clusterMetadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
rules:
  {{- if $issues }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations{{ if include "regogate.validates" . }}, validatingwebhookconfigurations{{ end }}]
    resourceNames: [{{ .Release.Name }}-webhook]
    verbs: [get, patch]
  {{- end }}
  {{- if $gatekeeper }}
  # For constraints with a namespaceSelector.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- end }}
{{- end }}
{{- range $kind, $metadata := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $self | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Release.Name }}-webhook
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name }}-webhook
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
