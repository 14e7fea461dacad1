{{- define "regogate.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The templates below take a list: the root context and a component, "webhook" or "authorizer". */}}

{{- define "regogate.selector" -}}
app.kubernetes.io/name: regogate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "regogate.clusterMetadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels:
  {{- include "regogate.selector" . | nindent 2 }}
{{- end }}

{{- define "regogate.metadata" -}}
{{ include "regogate.clusterMetadata" . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "regogate.podSettings" -}}
{{- $root := first . }}
{{- $values := get $root.Values (last .) -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "regogate.selector" . | nindent 8 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick $values "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "regogate.containerSettings" -}}
{{- $root := first . -}}
image: {{ include "regogate.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources:
  {{- toYaml (get $root.Values (last .)).resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "regogate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "regogate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "regogate.selector" . | nindent 6 }}
{{- end }}

{{/* Takes the values of `sidecar` or `authorizer`. A mount with no volume would keep every pod from being created. */}}
{{- define "regogate.checkMounts" -}}
{{- $names := list }}
{{- range .volumes }}
{{- $names = append $names .name }}
{{- end }}
{{- range .volumeMounts }}
{{- if not (has .name $names) }}
{{- fail (printf "volumeMounts names %s, which is not one of the volumes beside it" .name) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes any value, and gives JSON for a container's arguments, in which the kubelet would change `$$` and `$(`. */}}
{{- define "regogate.argumentJson" -}}
{{ toJson . | replace "$$" "\\u0024\\u0024" | replace "$(" "\\u0024(" }}
{{- end }}

{{/* The rest take the root context. */}}

{{- define "regogate.certificateSecret" -}}
{{- $certificate := .Values.webhook.certificate }}
{{- if eq $certificate.source "secret" }}
{{- required "webhook.certificate.secretName is needed when the source is secret" $certificate.secretName }}
{{- else }}
{{- $certificate.secretName | default (printf "%s-webhook-%s" .Release.Name (kebabcase $certificate.source)) }}
{{- end }}
{{- end }}

{{- define "regogate.sidecarHost" -}}
{{ .Release.Name }}-sidecar.local
{{- end }}

{{- define "regogate.authorizerHost" -}}
{{ .Release.Name }}-authorizer.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out the defaults of values that the last release lacked. */}}
{{- define "regogate.maxRequestBodyBytes" -}}
{{ .Values.istio.maxRequestBodyBytes | default 524288 | int }}
{{- end }}

{{/* What Istio's mesh configuration must hold. Istio has no object for it. */}}
{{- define "regogate.extensionProviders" -}}
extensionProviders:
  {{- if .Values.webhook.enabled }}
  - name: {{ .Values.istio.provider }}
    envoyExtAuthzGrpc:
      service: {{ .Values.istio.rootNamespace }}/{{ include "regogate.sidecarHost" . }}
      port: 9191
      timeout: 10s
  {{- end }}
  {{- if .Values.authorizer.enabled }}
  - name: {{ .Values.authorizer.provider }}
    envoyExtAuthzGrpc:
      service: {{ .Release.Namespace }}/{{ include "regogate.authorizerHost" . }}
      port: 9191
      timeout: 10s
      {{- with include "regogate.authorizerBodies" . }}
      includeRequestBodyInCheck:
        maxRequestBytes: {{ include "regogate.maxRequestBodyBytes" $ }}
        allowPartialMessage: true
        packAsBytes: {{ eq . "bytes" }}
      {{- end }}
  {{- end }}
{{- end }}
