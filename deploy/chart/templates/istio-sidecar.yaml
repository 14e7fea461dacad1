{{- if and .Values.istio.enabled .Values.webhook.enabled }}
{{- $self := list . "sidecar" }}
{{- $cluster := printf "outbound|9191||%s" (include "regogate.sidecarHost" .) }}
# istiod accepts a provider only if it knows its host. The proxies get the cluster from the filter below instead.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  namespace: {{ .Values.istio.rootNamespace | quote }}
spec:
  hosts: [{{ include "regogate.sidecarHost" . }}]
  exportTo: ["."]
  resolution: STATIC
  endpoints:
    - address: 127.0.0.1
  ports:
    - {name: grpc, number: 9191, protocol: GRPC}
---
# Unlike the ServiceEntry's cluster, this one cannot be hidden by a Sidecar object or given TLS by a DestinationRule.
# To each Envoy, 127.0.0.1 is its own pod. A proxy that lacks the cluster denies every request.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  namespace: {{ .Values.istio.rootNamespace | quote }}
spec:
  configPatches:
    - applyTo: CLUSTER
      patch:
        operation: ADD
        value:
          name: {{ quote $cluster }}
          type: STATIC
          connect_timeout: 10s
          load_assignment:
            cluster_name: {{ quote $cluster }}
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: 127.0.0.1, port_value: 9191}
          # As Istio sets them. Envoy's own stop at 1,024 Checks.
          circuit_breakers:
            thresholds:
              - max_connections: 4294967295
                max_pending_requests: 4294967295
                max_requests: 4294967295
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options: {max_concurrent_streams: 1024}
{{- range $label, $name := dict "true" "text" "bytes" "bytes" }}
---
# If this filter stopped matching, the sidecar would deny the requests whose bodies it reads.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  {{- include "regogate.clusterMetadata" (list $ (printf "body-as-%s" $name)) | nindent 2 }}
  namespace: {{ $.Values.istio.rootNamespace | quote }}
spec:
  workloadSelector:
    labels:
      regogate.io/request-body: {{ quote $label }}
  priority: 1
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.ext_authz}
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
            with_request_body:
              max_request_bytes: {{ include "regogate.maxRequestBodyBytes" $ }}
              allow_partial_message: true
              pack_as_bytes: {{ eq $label "bytes" }}
{{- end }}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  {{- include "regogate.clusterMetadata" $self | nindent 2 }}
  namespace: {{ .Values.istio.rootNamespace | quote }}
spec:
  selector:
    matchLabels:
      regogate.io/injected: "true"
  action: CUSTOM
  provider:
    name: {{ .Values.istio.provider | quote }}
  rules:
    {{- toYaml .Values.istio.rules | nindent 4 }}
{{- end }}
