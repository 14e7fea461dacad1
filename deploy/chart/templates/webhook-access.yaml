{{- if .Values.webhook.enabled }}
{{- $self := list . "webhook" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
{{- $issues := eq .Values.webhook.certificate.source "self" }}
{{- $gatekeeper := .Values.webhook.admission.gatekeeperConfigMap }}
{{- $validates := .Values.webhook.configMaps.validate }}
{{- $validatesAuthorizer := and $validates .Values.authorizer.enabled }}
{{- $validatesBaseline := and $validates (.Values.baseline).configMap }}
{{- $roles := dict }}
{{- if or $issues $validatesAuthorizer $validatesBaseline }}
{{- $_ := set $roles "Role" "regogate.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
rules:
  {{- if $issues }}
  # The Secret is created by server-side apply, the one way of creating that a name can restrict.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "regogate.certificateSecret" . | quote }}]
    verbs: [get, create, patch]
  {{- end }}
  {{- if $validatesAuthorizer }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "regogate.authorizerConfigMaps" . }}
    verbs: [get]
  {{- end }}
  {{- if $validatesBaseline }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Values.baseline.configMap | quote }}]
    verbs: [get]
  {{- end }}
{{- end }}
{{- if or $issues $gatekeeper $validates }}
{{- $_ := set $roles "ClusterRole" "regogate.clusterMetadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
rules:
  {{- if $issues }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name }}-webhook]
    verbs: [get, patch]
  {{- end }}
  {{- if $validates }}
  # To check a policy together with its configuration.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "regogate.sidecarConfigMaps" . }}
    verbs: [get]
  {{- end }}
  {{- if $validatesBaseline }}
  # To check an edit of the baseline with every team's policy.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [list]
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
