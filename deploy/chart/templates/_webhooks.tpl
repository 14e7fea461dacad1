{{/* The parts that the webhook configurations share. */}}

{{/* Empty unless there is a ValidatingWebhookConfiguration. */}}
{{- define "regogate.validates" -}}
{{- with .Values.webhook }}
{{- if or .configMaps.validate .admission.policyConfigMap .admission.gatekeeperConfigMap }}true{{ end }}
{{- end }}
{{- end }}

{{- define "regogate.configurationMetadata" -}}
{{ include "regogate.clusterMetadata" (list . "webhook") }}
{{- if eq .Values.webhook.certificate.source "certManager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Release.Name }}-webhook
{{- end }}
{{- end }}

{{/* Takes a list: the root context and a path. */}}
{{- define "regogate.calling" -}}
{{- $root := first . }}
{{- $webhook := $root.Values.webhook -}}
admissionReviewVersions: [v1, v1beta1]
sideEffects: None
clientConfig:
  service:
    name: {{ $root.Release.Name }}-webhook
    namespace: {{ $root.Release.Namespace | quote }}
    port: {{ $webhook.servicePort }}
    path: {{ last . }}
  {{- if eq $webhook.certificate.source "secret" }}
  caBundle: {{ required "webhook.certificate.caBundle is needed when the source is secret" $webhook.certificate.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/*
Leaves out the namespaces that must be able to start pods while the webhook is down.
Takes a list: the root context and more such namespaces.
*/}}
{{- define "regogate.sparing" -}}
matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ concat (list (first .).Release.Namespace "kube-system" "kube-public" "kube-node-lease") (last .) | uniq | toJson }}
{{- end }}

{{- define "regogate.configMapCheck" -}}
{{ include "regogate.calling" (list . "/validate-configmap") }}
{{- /* A check may wait 10 s for its turn, and then take 10 s. */}}
timeoutSeconds: 25
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
namespaceSelector:
  matchLabels:
    opa-istio-injection: enabled
  {{- include "regogate.sparing" (list . list) | nindent 2 }}
{{- end }}

{{/* CEL. Takes the name of the usual policy ConfigMap. */}}
{{- define "regogate.isPolicy" -}}
{{- $labelled := "has(object.metadata.labels) && 'regogate.io/policy' in object.metadata.labels && object.metadata.labels['regogate.io/policy']" -}}
{{ $labelled }} == 'true' || object.metadata.name == {{ squote . }} && !({{ $labelled }} == 'false')
{{- end }}
