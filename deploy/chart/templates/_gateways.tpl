{{/* What the chart knows of the authorizer and its gateways. */}}

{{/* Empty unless the authorizer has an Istio proxy. */}}
{{- define "regogate.authorizerIsInMesh" -}}
{{- if and .Values.authorizer.enabled .Values.istio.enabled (not .Values.authorizer.tls.secretName) }}true{{ end }}
{{- end }}

{{/* "true", "bytes" or empty. */}}
{{- define "regogate.authorizerBodies" -}}
{{- $setting := .Values.authorizer.requestBody | default false | toString }}
{{- if ne $setting "false" }}{{ $setting }}{{ end }}
{{- end }}

{{/* The templates below take one entry of authorizer.gateways. */}}

{{/* "ingress", "waypoint", or empty for a Gateway object that could be either. */}}
{{- define "regogate.gatewayType" -}}
{{- if and .selector (eq (.type | default "") "waypoint") }}
{{- fail (printf "the waypoint %s/%s cannot have a selector: name its Gateway object" .namespace .name) }}
{{- end }}
{{- .type | default (ternary "" "ingress" (empty .selector)) }}
{{- end }}

{{/* Its service account, or empty where that takes a guess between an ingress gateway's and a waypoint's. */}}
{{- define "regogate.gatewayAccount" -}}
{{- if .serviceAccount }}{{ .serviceAccount }}
{{- else if or .selector (eq (.type | default "") "waypoint") }}{{ .name }}
{{- else if .type }}{{ .name }}-istio
{{- end }}
{{- end }}

{{/* A JSON list of the service accounts that it may run under: the one given, or else those that Istio would choose. */}}
{{- define "regogate.gatewayAccounts" -}}
{{- $accounts := list (include "regogate.gatewayAccount" .) | compact | default (list .name (printf "%s-istio" .name)) }}
{{- if and .selector (not .serviceAccount) }}
{{- /* Istio's gateway chart and istioctl name the account after these labels. */}}
{{- range pick .selector "istio" "app" | values | sortAlpha }}
{{- $full := printf "istio-%s" (trimPrefix "istio-" .) }}
{{- $accounts = concat $accounts (list . $full (printf "%s-service-account" $full)) }}
{{- end }}
{{- end }}
{{- $accounts | uniq | toJson }}
{{- end }}

{{/* The labels of its pods, as KEY=VALUE,... */}}
{{- define "regogate.gatewayLabels" -}}
{{- $pairs := list }}
{{- range $key, $value := .selector | default (dict "gateway.networking.k8s.io/gateway-name" .name) }}
{{- $pairs = append $pairs (printf "%s=%s" $key $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}
