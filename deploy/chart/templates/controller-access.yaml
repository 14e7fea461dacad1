{{- if include "regogate.hasController" . }}
{{- $self := list . "controller" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # A pod may name any ConfigMap as its policy.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # They are created by server-side apply, the one way of creating that a name can restrict.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [regogate-baseline, regogate-mode]
    verbs: [create, patch, update, delete]
  # The admission policy of this role's name lets a patch change one annotation, and nothing else.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # To tell whether an upgrade has outdated this replica.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name }}-webhook]
    verbs: [list, watch]
  {{- if .Values.istio.enabled }}
  # To report broken wiring.
  - apiGroups: [networking.istio.io]
    resources: [serviceentries, envoyfilters]
    resourceNames: [{{ .Release.Name }}-sidecar]
    verbs: [get]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies]
    resourceNames:
      - {{ .Release.Name }}-sidecar
      {{- range ternary .Values.authorizer.gateways list .Values.authorizer.enabled }}
      - {{ $.Release.Name }}-authorizer-{{ .name }}
      {{- end }}
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-controller
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-webhook
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
