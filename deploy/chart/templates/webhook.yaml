{{- if .Values.webhook.enabled }}
{{- $self := list . "webhook" }}
{{- $webhook := .Values.webhook }}
{{- $mounted := ne $webhook.certificate.source "self" }}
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
      automountServiceAccountToken: {{ not $mounted }}
      {{- include "regogate.podSettings" $self | nindent 6 }}
      containers:
        - name: webhook
          {{- include "regogate.containerSettings" $self | nindent 10 }}
          command: [regogate-webhook]
          args:
            - run
            - --addr=:8443
            - --shutdown-wait-period=5
            {{- if $mounted }}
            - --tls-cert-file=/certs/tls.crt
            - --tls-private-key-file=/certs/tls.key
            {{- else }}
            - --certificate-secret={{ include "regogate.certificateSecret" . }}
            - --certificate-lifetime={{ $webhook.certificate.lifetime }}
            - --mutating-webhook={{ .Release.Name }}-webhook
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
            {{- if $webhook.policyConfigMap }}
            - /policies
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 2
          # Not /health: a restart cannot help a replica that is waiting for its certificate.
          livenessProbe:
            tcpSocket: {port: https}
          {{- if or $mounted $webhook.policyConfigMap }}
          volumeMounts:
            {{- if $mounted }}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- end }}
            {{- if $webhook.policyConfigMap }}
            - {name: policies, mountPath: /policies, readOnly: true}
            {{- end }}
      volumes:
        {{- if $mounted }}
        - name: certs
          secret: {secretName: {{ include "regogate.certificateSecret" . | quote }}}
        {{- end }}
        {{- with $webhook.policyConfigMap }}
        - name: policies
          configMap: {name: {{ quote . }}}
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
    - {name: https, port: 443, targetPort: https}
---
{{ include "regogate.disruptionBudget" $self }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  {{- if eq $webhook.certificate.source "certManager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Release.Name }}-webhook
  {{- end }}
webhooks:
  - name: inject.regogate.io
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    failurePolicy: {{ $webhook.failurePolicy }}
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: {{ .Release.Name }}-webhook
        namespace: {{ .Release.Namespace | quote }}
        path: /v0/data/istio/inject
      {{- if eq $webhook.certificate.source "secret" }}
      caBundle: {{ required "webhook.certificate.caBundle is needed when the source is secret" $webhook.certificate.caBundle | b64enc }}
      {{- end }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    namespaceSelector:
      matchLabels:
        opa-istio-injection: enabled
      matchExpressions:
        # Even when labelled, these must be able to start pods while the webhook is down.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list .Release.Namespace "kube-system" "kube-public" "kube-node-lease" | uniq | toJson }}
    objectSelector:
      matchExpressions:
        - {key: opa-istio-injection, operator: NotIn, values: [disabled]}
{{- end }}
