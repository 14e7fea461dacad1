{{- if and .Values.istio.enabled .Values.authorizer.enabled }}
{{- $authorizer := .Values.authorizer }}
{{- if $authorizer.tls.secretName }}
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  {{- include "regogate.metadata" (list . "authorizer") | nindent 2 }}
spec:
  host: {{ include "regogate.authorizerHost" . }}
  trafficPolicy:
    tls:
      mode: {{ ternary "MUTUAL" "SIMPLE" $authorizer.tls.mutual }}
      credentialName: {{ required "authorizer.tls.credentialName is needed for Istio" $authorizer.tls.credentialName | quote }}
      sni: {{ include "regogate.authorizerHost" . }}
      subjectAltNames: [{{ include "regogate.authorizerHost" . }}]
{{- end }}
{{- range $authorizer.gateways }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: {{ $.Release.Name }}-authorizer-{{ .name }}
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
  rules:
    - {}
{{- end }}
{{- end }}
