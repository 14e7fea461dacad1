{{/* What the chart knows of the controller. Each takes the root context. */}}

{{/* Empty before Kubernetes 1.30, which has no ValidatingAdmissionPolicy. */}}
{{- define "regogate.hasAdmissionPolicies" -}}
{{- if and .Values.webhook.enabled (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/* Empty unless it runs. It never runs without the policies that confine it. */}}
{{- define "regogate.hasController" -}}
{{- if and (include "regogate.hasAdmissionPolicies" .) (dig "controller" "enabled" true .Values.AsMap) }}true
{{- else if and .Values.webhook.enabled (.Values.baseline).configMap }}
{{- fail "baseline.configMap needs the controller: Kubernetes 1.30 or later, and controller.enabled" }}
{{- end }}
{{- end }}

{{/* CEL: whether the controller makes the request. */}}
{{- define "regogate.isController" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-webhook'
{{- end }}

{{/* A matchCondition that leaves out the controller's writes, which the chart's admission policies confine. */}}
{{- define "regogate.sparingTheController" -}}
{{- if include "regogate.hasController" . -}}
- name: is-not-the-controllers
  expression: {{ printf "!(%s)" (include "regogate.isController" .) | quote }}
{{- end }}
{{- end }}

{{- define "regogate.lockedNamespaces" -}}
namespaceSelector:
  matchLabels:
    regogate.io/mode: locked
  {{- include "regogate.sparing" (list . list) | nindent 2 }}
{{- end }}

{{/* JSON, for the lock, the controller and `kubectl regogate`. */}}
{{- define "regogate.installation" -}}
{{- $installation := dict "release" .Release.Name "namespace" .Release.Namespace }}
{{- with (.Values.baseline).configMap }}
{{- $_ := set $installation "baseline" . }}
{{- end }}
{{- if not (include "regogate.hasController" .) }}
{{- $_ := set $installation "lacksController" true }}
{{- end }}
{{- with .Values.istio.uncapturedPorts }}
{{- $_ := set $installation "uncapturedPorts" . }}
{{- end }}
{{- if .Values.istio.enabled }}
{{- $providers := list }}
{{- range (include "regogate.extensionProviders" . | fromYaml).extensionProviders }}
{{- $providers = append $providers (dict "name" .name "service" .envoyExtAuthzGrpc.service) }}
{{- end }}
{{- $_ := set $installation "istio" (dict "rootNamespace" .Values.istio.rootNamespace "providers" $providers) }}
{{- $gateways := list }}
{{- range ternary .Values.authorizer.gateways list .Values.authorizer.enabled }}
{{- $labels := .selector | default (dict "gateway.networking.k8s.io/gateway-name" .name) }}
{{- $gateways = append $gateways (dict "namespace" .namespace "name" .name "labels" $labels) }}
{{- end }}
{{- $_ := set $installation "gateways" $gateways }}
{{- end }}
{{- toJson $installation }}
{{- end }}

{{- define "regogate.controllerArgs" -}}
- {{ printf "--installation=%s" (include "regogate.installation" .) | quote }}
{{- if include "regogate.hasController" . }}
- --controller
- --controller-writes-per-second={{ dig "controller" "writesPerSecond" 200 .Values.AsMap }}
{{- end }}
{{- end }}
