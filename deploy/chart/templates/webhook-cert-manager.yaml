{{- $certificate := .Values.webhook.certificate }}
{{- if and .Values.webhook.enabled (eq $certificate.source "certManager") }}
{{- $name := printf "%s-webhook" .Release.Name }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "regogate.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ include "regogate.certificateSecret" . | quote }}
  duration: {{ $certificate.lifetime }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $certificate.issuerRef | default (dict "name" (printf "%s-ca" $name)) | toJson }}
{{- if not $certificate.issuerRef }}
---
# A lasting CA, so that caBundle stays right while the kubelet is still delivering a renewed certificate.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "regogate.metadata" (list . "webhook-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "regogate.metadata" (list . "webhook-ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "regogate.metadata" (list . "webhook-root") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
