{{- if .Values.authorizer.enabled }}
{{- $self := list . "authorizer" }}
{{- $authorizer := .Values.authorizer }}
{{- $tls := $authorizer.tls }}
{{- $inMesh := include "regogate.authorizerIsInMesh" . }}
{{- $accounts := dict "ingress" list "waypoint" list "" list }}
{{- range $gateway := $authorizer.gateways }}
{{- $type := include "regogate.gatewayType" . }}
{{- range include "regogate.gatewayAccounts" . | fromJsonArray }}
{{- $_ := set $accounts $type (append (get $accounts $type) (printf "%s/%s" $gateway.namespace .)) }}
{{- end }}
{{- end }}
{{- if and (or $tls.mutual $tls.credentialName) (not $tls.secretName) }}
{{- fail "authorizer.tls.secretName is needed" }}
{{- end }}
{{- include "regogate.checkMounts" $authorizer }}
{{- $baseline := (.Values.baseline).configMap }}
{{- $decision := dict "plugins" (dict "envoy_ext_authz_grpc" (dict "path" "istio/authz/allow")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "regogate.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "regogate.selector" $self | nindent 8 }}
        opa-istio-injection: disabled
        {{- if $tls.secretName }}
        sidecar.istio.io/inject: "false"
        {{- else if $inMesh }}
        sidecar.istio.io/inject: "true"
        {{- with .Values.istio.revision }}
        istio.io/rev: {{ quote . }}
        {{- end }}
      annotations:
        traffic.sidecar.istio.io/excludeInboundPorts: "15191"
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "regogate.podSettings" $self | nindent 6 }}
      containers:
        - name: authorizer
          {{- include "regogate.containerSettings" $self | nindent 10 }}
          args:
            - run
            - --server
            - --addr=:8181
            - --diagnostic-addr=:15191
            - --set=plugins.envoy_ext_authz_grpc.addr=:9191
            - --shutdown-wait-period=10
            {{- if include "regogate.authorizerBodies" . }}
            - --set=plugins.envoy_ext_authz_grpc.envoy-sends-bodies=true
            {{- end }}
            {{- /* A waypoint sends no principal. Only the mesh can tell the authorizer which gateway is asking. */}}
            {{- if or $accounts.waypoint (get $accounts "") }}
            - --set=source_principal.required=true
            {{- range $setting, $gateways := dict "optional_from" $accounts.ingress "forwarded_by" $accounts.waypoint }}
            {{- if and $gateways $inMesh }}
            - {{ printf "--set=source_principal.%s={%s}" $setting (join "," $gateways) | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if $authorizer.configConfigMap }}
            - --config-file=/config/config.yaml
            {{- end }}
            - {{ printf "--default-config=%s" (mergeOverwrite $decision ($authorizer.config | default dict) | include "regogate.argumentJson") | quote }}
            {{- if $baseline }}
            - --baseline=/baseline
            {{- end }}
            {{- if $tls.secretName }}
            - --set=plugins.envoy_ext_authz_grpc.tls-cert-file=/certs/tls.crt
            - --set=plugins.envoy_ext_authz_grpc.tls-private-key-file=/certs/tls.key
            {{- end }}
            {{- if $tls.mutual }}
            - --set=plugins.envoy_ext_authz_grpc.tls-ca-cert-file=/certs/ca.crt
            {{- end }}
            - --set=denials.decision_id_header=true
            - /policy
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- range $authorizer.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9191}
            - {name: http, containerPort: 8181}
            - {name: metrics, containerPort: 15191}
          {{- if $inMesh }}
          # The port of Istio's proxy. A pod that got none must not start to take Checks in clear text.
          startupProbe:
            httpGet: {path: /healthz/ready, port: 15021}
            periodSeconds: 1
            failureThreshold: 300
          {{- end }}
          readinessProbe:
            httpGet: {path: "/health?plugins&bundles", port: http}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: http}
          volumeMounts:
            - {name: policy, mountPath: /policy, readOnly: true}
            {{- if $authorizer.configConfigMap }}
            - {name: config, mountPath: /config, readOnly: true}
            {{- end }}
            {{- if $tls.secretName }}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- end }}
            {{- if $baseline }}
            - {name: baseline, mountPath: /baseline, readOnly: true}
            {{- end }}
            {{- range $authorizer.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: policy
          configMap: {name: {{ quote $authorizer.policyConfigMap }}}
        {{- with $authorizer.configConfigMap }}
        - name: config
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with $tls.secretName }}
        - name: certs
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $baseline }}
        - name: baseline
          configMap: {name: {{ quote . }}, optional: true}
        {{- end }}
        {{- range $authorizer.volumes }}
        - {{ toJson . }}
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
    - {name: grpc, port: 9191, targetPort: grpc, appProtocol: grpc}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-authorizer}
  minReplicas: {{ $authorizer.autoscaling.minReplicas }}
  maxReplicas: {{ $authorizer.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $authorizer.autoscaling.targetCPUUtilizationPercentage }}}
---
{{ include "regogate.disruptionBudget" $self }}
{{- end }}
