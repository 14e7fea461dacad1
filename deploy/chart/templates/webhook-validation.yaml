{{- if and .Values.webhook.enabled (include "regogate.validates" .) }}
{{- $webhook := .Values.webhook }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "regogate.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- if $webhook.configMaps.validate }}
  {{- if semverCompare "<1.28-0" .Capabilities.KubeVersion.Version }}
  {{- fail "before Kubernetes 1.28 a webhook cannot select ConfigMaps by name: set webhook.configMaps.validate=false" }}
  {{- end }}
  {{- $name := get .Values.sidecar.defaults "policy-configmap" | default "opa-policy" | toString }}
  # ConfigMaps that are policies by their name or label.
  - name: configmaps.regogate.io
    failurePolicy: {{ $webhook.configMaps.failurePolicy }}
    {{- include "regogate.configMapCheck" . | nindent 4 }}
    matchConditions:
      - name: is-a-policy
        expression: {{ include "regogate.isPolicy" $name | quote }}
  # Others that hold Rego, since a pod's annotation may name any. These pass while the webhook is down.
  - name: rego-configmaps.regogate.io
    failurePolicy: Ignore
    {{- include "regogate.configMapCheck" . | nindent 4 }}
    matchConditions:
      - name: is-not-checked-above
        expression: {{ printf "!(%s)" (include "regogate.isPolicy" $name) | quote }}
      - name: holds-rego
        expression: >-
          has(object.data) && object.data.exists(key, key.endsWith('.rego')) ||
          has(object.binaryData) && object.binaryData.exists(key, key.endsWith('.rego'))
  {{- end }}
  {{- $admission := $webhook.admission }}
  {{- range $name, $path := dict "policy" "/validate" "gatekeeper" "/v1/admit" }}
  {{- if get $admission (printf "%sConfigMap" $name) }}
  - name: {{ $name }}.regogate.io
    {{- include "regogate.calling" (list $ $path) | nindent 4 }}
    failurePolicy: {{ $admission.failurePolicy }}
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    rules: {{ toJson $admission.rules }}
    namespaceSelector:
      {{- include "regogate.sparing" (list $ $admission.excludedNamespaces) | nindent 6 }}
  {{- end }}
  {{- end }}
{{- end }}
