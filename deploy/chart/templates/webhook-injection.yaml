{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "regogate.configurationMetadata" . | nindent 2 }}
webhooks:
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
