# Envoy on 127.0.0.1:8000, asking regogate on 9191 about each request for an application on 8080.
static_resources:
  listeners:
    - name: ingress
      address:
        socket_address: {address: 127.0.0.1, port_value: 8000}
      # With the default of 1 MiB, hundreds of uploads at once can hold a worker up for longer than a Check's timeout.
      # It must be at least max_request_bytes below, while that allows a partial message.
      per_connection_buffer_limit_bytes: 65536
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                route_config:
                  virtual_hosts:
                    - name: application
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: application}
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      failure_mode_allow: false
                      # The policy sees the first 64 KiB. Of a longer body, input.truncated_body is true.
                      with_request_body: {max_request_bytes: 65536, allow_partial_message: true, pack_as_bytes: true}
                      grpc_service:
                        envoy_grpc: {cluster_name: regogate}
                        timeout: 2s
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: regogate
      # By default Envoy fails every Check past 1,024 at once without asking, which failure_mode_allow would let through.
      circuit_breakers:
        thresholds:
          - {max_connections: 4294967295, max_pending_requests: 4294967295, max_requests: 4294967295}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            # regogate takes any number. Past this one Envoy opens a further connection, which another core can serve.
            http2_protocol_options: {max_concurrent_streams: 1024}
      load_assignment:
        cluster_name: regogate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9191}
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}
