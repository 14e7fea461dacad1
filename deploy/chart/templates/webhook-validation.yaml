{{- if .Values.webhook.enabled }}
{{- $webhook := .Values.webhook }}
{{- $admission := $webhook.admission }}
{{- $hasConditions := semverCompare ">=1.28-0" .Capabilities.KubeVersion.Version }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "regogate.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- if $webhook.configMaps.validate }}
  {{- if not $hasConditions }}
  {{- fail "before Kubernetes 1.28 a webhook cannot select ConfigMaps by name: set webhook.configMaps.validate=false" }}
  {{- end }}
  # ConfigMaps that are policies or configurations by their name or label.
  - name: configmaps.regogate.io
    failurePolicy: {{ $webhook.configMaps.failurePolicy }}
    {{- include "regogate.configMapCheck" . | nindent 4 }}
    {{- include "regogate.injectedNamespaces" . | nindent 4 }}
    matchConditions:
      - name: is-mounted
        expression: {{ include "regogate.isMounted" . | quote }}
  # Others that hold Rego, since a pod's annotation may name any. These pass while the webhook is down.
  - name: rego-configmaps.regogate.io
    failurePolicy: Ignore
    {{- include "regogate.configMapCheck" . | nindent 4 }}
    {{- include "regogate.injectedNamespaces" . | nindent 4 }}
    matchConditions:
      - name: is-not-checked-above
        expression: {{ printf "!(%s)" (include "regogate.isMounted" .) | quote }}
      {{- include "regogate.sparingTheController" . | nindent 6 }}
      - name: holds-rego
        expression: >-
          has(object.data) && object.data.exists(key, key.endsWith('.rego')) ||
          has(object.binaryData) && object.binaryData.exists(key, key.endsWith('.rego'))
  {{- if .Values.authorizer.enabled }}
  # These pass while the webhook is down, since they are often applied together with the release itself.
  - name: authorizer-configmaps.regogate.io
    failurePolicy: Ignore
    {{- include "regogate.configMapCheck" . | nindent 4 }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    matchConditions:
      - name: is-mounted
        expression: {{ printf "has(object.metadata.name) && object.metadata.name in %s" (include "regogate.authorizerConfigMaps" .) | quote }}
  {{- end }}
  {{- with (.Values.baseline).configMap }}
  # It passes while the webhook is down, since it is often applied together with the release itself.
  - name: baseline.regogate.io
    failurePolicy: Ignore
    {{- include "regogate.configMapCheck" $ | nindent 4 }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
    matchConditions:
      - name: is-the-baseline
        expression: {{ printf "has(object.metadata.name) && object.metadata.name == %s" (toJson .) | quote }}
  {{- end }}
  {{- end }}
  # In every namespace, or taking the namespace's label off first would get around it.
  - name: injected-label.regogate.io
    {{- include "regogate.calling" (list . "/validate-pod") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    objectSelector:
      matchLabels:
        regogate.io/injected: "true"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        {{- if $hasConditions }}
        # An update of the status can change labels too.
        resources: [pods, pods/status]
    matchConditions:
      - name: changes-a-guarded-label
        {{- $injected := include "regogate.labelOf" (list "object" "regogate.io/injected") }}
        {{- $body := include "regogate.labelOf" (list "object" "regogate.io/request-body") }}
        {{- $oldBody := include "regogate.labelOf" (list "oldObject" "regogate.io/request-body") }}
        expression: {{ printf "%s != 'true' || %s != %s" $injected $body $oldBody | quote }}
        {{- else }}
        resources: [pods]
        {{- end }}
  - name: lock.regogate.io
    {{- include "regogate.calling" (list . "/lock") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    {{- include "regogate.lockedNamespaces" . | nindent 4 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps, pods, pods/ephemeralcontainers{{ if $hasConditions }}, pods/status{{ end }}]
    {{- if $hasConditions }}
    # The rest, such as a kubelet's reports and the removal of finalizers, passes while the webhook is down.
    matchConditions:
      {{- include "regogate.sparingTheController" . | nindent 6 }}
      - name: could-escape
        expression: >-
          request.kind.kind == 'ConfigMap' ?
          has(object.metadata.name) && object.metadata.name == 'regogate-mode' ||
          has(object.data) && 'config.yaml' in object.data || has(object.binaryData) && 'config.yaml' in object.binaryData :
          oldObject == null || object.spec != oldObject.spec
          {{- range list "labels" "annotations" }} ||
          (has(object.metadata.{{ . }}) ? object.metadata.{{ . }} : {}) != (has(oldObject.metadata.{{ . }}) ? oldObject.metadata.{{ . }} : {})
          {{- end }}
    {{- end }}
  {{- range $name, $path := dict "policy" "/validate" "gatekeeper" "/v1/admit" }}
  {{- if get $admission (printf "%sConfigMap" $name) }}
  - name: {{ $name }}.regogate.io
    {{- include "regogate.calling" (list $ $path) | nindent 4 }}
    failurePolicy: {{ $admission.failurePolicy }}
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    rules: {{ toJson $admission.rules }}
    namespaceSelector:
      {{- include "regogate.sparing" (list $ $admission.excludedNamespaces) | nindent 6 }}
        - {key: admission.gatekeeper.sh/ignore, operator: DoesNotExist}
    {{- if or (and $hasConditions $.Values.istio.enabled) (include "regogate.hasController" $) }}
    matchConditions:
      {{- include "regogate.sparingTheController" $ | nindent 6 }}
      {{- if $.Values.istio.enabled }}
      # Helm creates these after this configuration, and before the webhook can answer.
      - name: is-not-the-releases-own
        expression: {{ include "regogate.isNotOwnIstioObject" $ | quote }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- end }}
  {{- if or $admission.policyConfigMap $admission.gatekeeperConfigMap }}
  - name: ignore-label.regogate.io
    {{- include "regogate.calling" (list . "/v1/admitlabel") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: {{ $webhook.timeoutSeconds }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: admission.gatekeeper.sh/ignore, operator: Exists}
    namespaceSelector:
      {{- include "regogate.sparing" (list . $admission.excludedNamespaces) | nindent 6 }}
  {{- end }}
{{- end }}
