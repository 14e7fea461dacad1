{{- if .Values.webhook.enabled }}
{{- $self := list . "webhook" }}
{{- $webhook := .Values.webhook }}
{{- $admission := $webhook.admission }}
{{- $callers := $webhook.callers }}
{{- $mounted := ne $webhook.certificate.source "self" }}
{{- /* Each volume is mounted at its name. */}}
{{- $volumes := dict }}
{{- range $name, $configMap := dict "policies" $webhook.policyConfigMap "admission" $admission.policyConfigMap "gatekeeper" $admission.gatekeeperConfigMap "inventory" $admission.inventoryConfigMap }}
{{- if $configMap }}
{{- $_ := set $volumes $name (dict "configMap" (dict "name" $configMap)) }}
{{- end }}
{{- end }}
{{- if $mounted }}
{{- $_ := set $volumes "certs" (dict "secret" (dict "secretName" (include "regogate.certificateSecret" .))) }}
{{- end }}
{{- if or $callers.clientCAKey $callers.tokenKey $callers.basicAuthKey }}
{{- $_ := set $volumes "callers" (dict "secret" (dict "secretName" (required "webhook.callers.secretName is needed" $callers.secretName))) }}
{{- else if $callers.secretName }}
{{- fail "webhook.callers.secretName checks no caller without clientCAKey, tokenKey or basicAuthKey" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "regogate.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "regogate.selector" $self | nindent 8 }}
        # The API server is not in the mesh.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
    spec:
      serviceAccountName: {{ .Release.Name }}-webhook
      automountServiceAccountToken: {{ or (not $mounted) $webhook.configMaps.validate (ne $admission.gatekeeperConfigMap "") (ne (include "regogate.hasController" .) "") }}
      {{- include "regogate.podSettings" $self | nindent 6 }}
      containers:
        - name: webhook
          {{- include "regogate.containerSettings" $self | nindent 10 }}
          command: [regogate-webhook]
          args:
            - run
            - --addr=:8443
            - --metrics-addr=:15191
            - --shutdown-wait-period=5
            {{- if $mounted }}
            - --tls-cert-file=/certs/tls.crt
            - --tls-private-key-file=/certs/tls.key
            {{- else }}
            - --certificate-secret={{ include "regogate.certificateSecret" . }}
            - --certificate-lifetime={{ $webhook.certificate.lifetime }}
            - --mutating-webhook={{ .Release.Name }}-webhook
            - --validating-webhook={{ .Release.Name }}-webhook
            {{- end }}
            - --image={{ include "regogate.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--image-pull-secret=%s" . | quote }}
            {{- end }}
            - --native-sidecar={{ .Values.sidecar.native }}
            {{- range $name, $value := .Values.sidecar.defaults }}
            - {{ printf "--pod-default=%s=%v" $name $value | quote }}
            {{- end }}
            {{- with (.Values.baseline).configMap }}
            - {{ printf "--baseline-configmap=%s" . | quote }}
            {{- end }}
            {{- with .Values.sidecar.config }}
            - {{ printf "--sidecar-config=%s" (include "regogate.argumentJson" .) | quote }}
            {{- end }}
            {{- include "regogate.checkMounts" .Values.sidecar }}
            {{- range $flag, $items := dict "env" .Values.sidecar.env "volume" .Values.sidecar.volumes "volume-mount" .Values.sidecar.volumeMounts }}
            {{- range $items }}
            - {{ printf "--sidecar-%s=%s" $flag (include "regogate.argumentJson" .) | quote }}
            {{- end }}
            {{- end }}
            {{- if and .Values.istio.enabled .Values.authorizer.enabled }}
            {{- range .Values.authorizer.gateways }}
            - {{ printf "--gateway=%s:%s" .namespace (include "regogate.gatewayLabels" .) | quote }}
            {{- end }}
            {{- end }}
            {{- if $webhook.configMaps.validate }}
            - --validate-configmaps
            - --look-up-configmaps
            {{- if .Values.authorizer.enabled }}
            - --authorizer-namespace={{ .Release.Namespace }}
            - {{ printf "--authorizer-policy-configmap=%s" .Values.authorizer.policyConfigMap | quote }}
            {{- with .Values.authorizer.configConfigMap }}
            - {{ printf "--authorizer-config-configmap=%s" . | quote }}
            {{- end }}
            {{- with .Values.authorizer.config }}
            - {{ printf "--authorizer-config=%s" (include "regogate.argumentJson" .) | quote }}
            {{- end }}
            {{- if include "regogate.authorizerBodies" . }}
            - --authorizer-gets-bodies
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if $admission.policyConfigMap }}
            - --admission-policy=/admission
            {{- end }}
            {{- if $admission.gatekeeperConfigMap }}
            - --gatekeeper-policy=/gatekeeper
            - --look-up-namespaces
            {{- end }}
            {{- range $admission.exemptNamespaces }}
            {{- $flag := ternary "-prefix" (ternary "-suffix" "" (hasPrefix "*" .)) (hasSuffix "*" .) }}
            - {{ printf "--exempt-namespace%s=%s" $flag (trimAll "*" .) | quote }}
            {{- end }}
            {{- if $admission.inventoryConfigMap }}
            - --gatekeeper-inventory=/inventory
            {{- end }}
            {{- range $flag, $key := dict "client-ca-file" $callers.clientCAKey "token-file" $callers.tokenKey "basic-auth-file" $callers.basicAuthKey }}
            {{- if $key }}
            - {{ printf "--%s=/callers/%s" $flag $key | quote }}
            {{- end }}
            {{- end }}
            {{- range $callers.clientNames }}
            - {{ printf "--client-name=%s" . | quote }}
            {{- end }}
            {{- include "regogate.controllerArgs" . | nindent 12 }}
            {{- range $webhook.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- if $webhook.policyConfigMap }}
            - /policies
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 15191}
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 2
          # Not /health: a restart cannot help a replica that is waiting for its certificate.
          livenessProbe:
            tcpSocket: {port: https}
          {{- with $volumes }}
          volumeMounts:
            {{- range $name, $_ := . }}
            - {name: {{ $name }}, mountPath: /{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $source := . }}
        - {{ set $source "name" $name | toJson }}
        {{- end }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "regogate.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: {{ $webhook.servicePort }}, targetPort: https}
---
{{ include "regogate.disruptionBudget" $self }}
{{- end }}
