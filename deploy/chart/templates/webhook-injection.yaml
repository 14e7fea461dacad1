{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- $metadata := include "regogate.configurationMetadata" . | fromYaml }}
  {{- merge $metadata (dict "annotations" (dict "regogate.io/installation" (include "regogate.installation" .))) | toYaml | nindent 2 }}
webhooks:
  # It changes nothing. Webhooks are called in order, so it sees a pod's own containers before one is injected.
  - name: lock-containers.regogate.io
    {{- include "regogate.calling" (list . "/lock/before-injection") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    reinvocationPolicy: Never
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    {{- include "regogate.lockedNamespaces" . | nindent 4 }}
  - name: inject.regogate.io
    {{- include "regogate.calling" (list . "/v0/data/istio/inject") | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    {{- include "regogate.injectedNamespaces" . | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: opa-istio-injection, operator: NotIn, values: [disabled]}
{{- end }}
