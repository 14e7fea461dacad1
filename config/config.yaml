plugins:
  envoy_ext_authz_grpc:
    addr: 127.0.0.1:9191
    path: istio/authz/allow
    dry-run: false
