{{- /* The API server applies these itself, so they hold while the webhook is down and block nothing else meanwhile. */}}
{{- if include "regogate.hasAdmissionPolicies" . }}
{{- $hasController := include "regogate.hasController" . }}
{{- $isController := include "regogate.isController" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "regogate.clusterMetadata" (list . "namespaces") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize], operations: [CREATE, UPDATE]}
  variables:
    {{- /* Only what a request adds or changes, so that a namespace that already has it can be managed and deleted. */}}
    {{- range list "labels" "annotations" }}
    - name: {{ . }}
      expression: >-
        !has(object.metadata.{{ . }}) ? [] : object.metadata.{{ . }}.filter(key,
        key.lowerAscii().startsWith('regogate.io/') && !(oldObject != null && has(oldObject.metadata.{{ . }}) &&
        key in oldObject.metadata.{{ . }} && oldObject.metadata.{{ . }}[key] == object.metadata.{{ . }}[key]))
    {{- end }}
    - name: mode
      expression: "'regogate.io/mode' in variables.labels ? string(object.metadata.labels['regogate.io/mode']) : 'enforce'"
  validations:
    - expression: variables.mode in ['audit', 'enforce', 'locked']
      messageExpression: >-
        'the label regogate.io/mode is "' + variables.mode + '": set it to audit, enforce or locked'
    {{- if not $hasController }}
    - expression: variables.mode != 'audit'
      message: regogate.io/mode=audit needs the controller, and the chart has controller.enabled=false
    {{- end }}
    - expression: variables.labels.all(key, key == 'regogate.io/mode')
      messageExpression: >-
        'the label ' + string(variables.labels.filter(key, key != 'regogate.io/mode')[0]) +
        ' means nothing on a namespace: the only one is regogate.io/mode'
    - expression: size(variables.annotations) == 0
      messageExpression: >-
        'the annotation ' + string(variables.annotations[0]) + ' means nothing on a namespace: ' +
        "a namespace's mode is the label regogate.io/mode, and a sidecar's settings are annotations of its pod"
{{- if $hasController }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "regogate.clusterMetadata" (list . "copies") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- /* By name, since a request that a rule matches can fail while its namespace is new to the API server's cache. */}}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], resourceNames: [regogate-baseline, regogate-mode]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [DELETE]}
  matchConditions:
    {{- /* By the object: the request has no name when a whole collection is deleted. */}}
    - name: is-the-controllers-configmap
      expression: >-
        [object, oldObject].exists(found, found != null && has(found.metadata.name) &&
        found.metadata.name in ['regogate-baseline', 'regogate-mode'])
  variables:
    - name: isAtHome
      expression: request.namespace == {{ squote .Release.Namespace }}
    {{- /* It had the name before the chart was installed. */}}
    - name: isForeign
      expression: {{ printf "%s != 'regogate'" (include "regogate.labelOf" (list "oldObject" "app.kubernetes.io/managed-by")) | quote }}
  validations:
    - expression: >-
        variables.isAtHome || {{ $isController }} ||
        request.operation == 'DELETE' && (has(namespaceObject.metadata.deletionTimestamp) || variables.isForeign)
      reason: Forbidden
      message: >-
        only regogate's controller may create, change or delete the ConfigMaps regogate-baseline and regogate-mode:
        they follow the baseline in {{ .Release.Namespace }}, and the namespace's label regogate.io/mode
    {{- /* The baseline itself may have the same name as its copies. */}}
    - expression: {{ printf "!(variables.isAtHome && %s)" $isController | quote }}
      reason: Forbidden
      message: regogate's controller may not change the ConfigMaps of its own namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "regogate.clusterMetadata" (list . "controller") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-the-controllers
      expression: {{ $isController | quote }}
  variables:
    {{- range $name, $object := dict "before" "oldObject" "after" "object" }}
    - name: {{ $name }}
      expression: "has({{ $object }}.metadata.annotations) ? {{ $object }}.metadata.annotations : {}"
    {{- end }}
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        {{- range list "labels" "finalizers" "ownerReferences" "generateName" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        variables.before.all(key, key == 'regogate.io/delivered' || key in variables.after) &&
        variables.after.all(key, key == 'regogate.io/delivered' ||
        key in variables.before && variables.before[key] == variables.after[key])
      reason: Forbidden
      message: regogate's controller may change nothing of a pod but the annotation regogate.io/delivered
{{- end }}
{{- range ternary (list "namespaces") (list "namespaces" "copies" "controller") (empty $hasController) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "regogate.clusterMetadata" (list $ .) | nindent 2 }}
spec:
  policyName: {{ $.Release.Name }}-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
