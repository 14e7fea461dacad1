{{- if and .Values.istio.enabled .Values.authorizer.enabled }}
{{- $self := list . "authorizer" }}
{{- $authorizer := .Values.authorizer }}
{{- if $authorizer.tls.secretName }}
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  host: {{ include "regogate.authorizerHost" . }}
  trafficPolicy:
    tls:
      mode: {{ ternary "MUTUAL" "SIMPLE" $authorizer.tls.mutual }}
      credentialName: {{ required "authorizer.tls.credentialName is needed for Istio" $authorizer.tls.credentialName | quote }}
      sni: {{ include "regogate.authorizerHost" . }}
      subjectAltNames: [{{ include "regogate.authorizerHost" . }}]
{{- else }}
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  {{- include "regogate.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "regogate.selector" $self | nindent 6 }}
  mtls: {mode: STRICT}
{{- /* To Istio, cluster.local stands for the mesh's own trust domain. */}}
{{- $principals := list }}
{{- range $gateway := $authorizer.gateways }}
{{- range include "regogate.gatewayAccounts" . | fromJsonArray }}
{{- $principals = append $principals (printf "cluster.local/ns/%s/sa/%s" $gateway.namespace .) }}
{{- end }}
{{- end }}
{{- /* The first gets past a mesh that allows nothing. The second holds in one that allows everything. */}}
{{- range $action, $field := dict "ALLOW" "principals" "DENY" "notPrincipals" }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  {{- include "regogate.metadata" (list $ (printf "%s-authorizer-callers" (lower $action))) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "regogate.selector" $self | nindent 6 }}
  action: {{ $action }}
  {{- if $principals }}
  rules:
    - from:
        - source:
            {{ $field }}: {{ toJson (uniq $principals) }}
  {{- else if eq $action "DENY" }}
  rules:
    - {}
  {{- end }}
{{- end }}
{{- end }}
{{- range $authorizer.gateways }}
{{- $name := printf "%s-authorizer-%s" $.Release.Name .name }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
spec:
  {{- if .selector }}
  selector:
    matchLabels: {{ toJson .selector }}
  {{- else }}
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: {{ quote .name }}}
  {{- end }}
  action: CUSTOM
  provider:
    name: {{ quote $authorizer.provider }}
  rules: {{ .rules | default (list dict) | toJson }}
{{- $account := include "regogate.gatewayAccount" . }}
{{- if and $authorizer.tls.mutual $account }}
---
# istiod gives a proxy the key in a Secret only if the proxy's service account may do this.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote .namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .namespace }}}
{{- end }}
{{- end }}
{{- end }}
