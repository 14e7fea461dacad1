# The extension provider for a default installation, as values for Istio's istiod chart.
# The list replaces the mesh's own: add to it any providers that the mesh already has.
meshConfig:
  extensionProviders:
    - name: regogate
      envoyExtAuthzGrpc:
        service: istio-system/regogate-sidecar.local
        port: 9191
        timeout: 10s
