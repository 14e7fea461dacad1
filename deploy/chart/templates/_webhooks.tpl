{{/* The parts that the webhook configurations share. */}}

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
{{- end }}

{{- define "regogate.injectedNamespaces" -}}
namespaceSelector:
  matchLabels:
    opa-istio-injection: enabled
  {{- include "regogate.sparing" (list . list) | nindent 2 }}
{{- end }}

{{/* JSON lists: the ConfigMaps that a sidecar mounts unless it is told otherwise, and those of the authorizer. */}}

{{- define "regogate.sidecarConfigMaps" -}}
{{- $defaults := .Values.sidecar.defaults }}
{{- list (get $defaults "policy-configmap" | default "opa-policy") (get $defaults "config-configmap" | default "opa-istio-config") | toStrings | toJson }}
{{- end }}

{{- define "regogate.authorizerConfigMaps" -}}
{{- list .Values.authorizer.policyConfigMap .Values.authorizer.configConfigMap | compact | toJson }}
{{- end }}

{{/* CEL: the value of a label, or ''. Takes a list: "object" or "oldObject", and the label. */}}
{{- define "regogate.labelOf" -}}
{{- $labels := printf "%s.metadata.labels" (first .) -}}
(has({{ $labels }}) && {{ squote (last .) }} in {{ $labels }} ? {{ $labels }}[{{ squote (last .) }}] : '')
{{- end }}

{{/* CEL: whether a ConfigMap is a policy or a configuration by its name or label. Takes the root context. */}}
{{- define "regogate.isMounted" -}}
{{- $policy := include "regogate.labelOf" (list "object" "regogate.io/policy") }}
{{- $config := include "regogate.labelOf" (list "object" "regogate.io/config") }}
{{- $named := printf "has(object.metadata.name) && object.metadata.name in %s" (include "regogate.sidecarConfigMaps" .) -}}
{{ $policy }} == 'true' || {{ $policy }} != 'false' && ({{ $config }} == 'true' || {{ $named }})
{{- end }}

{{/* CEL: false for the Istio objects that the chart puts outside its own namespace. Takes the root context. */}}
{{- define "regogate.isNotOwnIstioObject" -}}
{{- $own := list }}
{{- range list "ServiceEntry/%s/%s-sidecar" "AuthorizationPolicy/%s/%s-sidecar" "EnvoyFilter/%s/%s-sidecar" "EnvoyFilter/%s/%s-body-as-text" "EnvoyFilter/%s/%s-body-as-bytes" }}
{{- $own = append $own (printf . $.Values.istio.rootNamespace $.Release.Name) }}
{{- end }}
{{- range ternary .Values.authorizer.gateways list .Values.authorizer.enabled }}
{{- $own = append $own (printf "AuthorizationPolicy/%s/%s-authorizer-%s" .namespace $.Release.Name .name) }}
{{- end -}}
!(request.kind.group in ['networking.istio.io', 'security.istio.io'] && has(request.name) && request.kind.kind + '/' + request.namespace + '/' + request.name in {{ toJson $own }})
{{- end }}
