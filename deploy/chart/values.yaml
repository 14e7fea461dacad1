# The image that deploy/Dockerfile builds. It runs the webhook, the sidecars and the authorizer.
image:
  repository: regogate
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in every namespace that runs the image.
  pullSecrets: []

# Adds the release's Namespace to the output, for `helm template | kubectl apply`.
createNamespace: false

clusterDomain: cluster.local

sidecar:
  # false injects an ordinary container, which Kubernetes before 1.29 needs.
  native: true
  # Mesh-wide values for the regogate.io/ pod annotations, such as `memory-limit: 512Mi`.
  defaults: {}

webhook:
  enabled: true
  replicas: 2
  failurePolicy: Fail
  timeoutSeconds: 10
  # A ConfigMap in the release's namespace whose Rego replaces the built-in injection policy.
  policyConfigMap: ""
  certificate:
    # self: the webhook issues and rotates its own. certManager: cert-manager does.
    # secret: you keep tls.crt and tls.key in `secretName`, and give their CA as PEM in `caBundle`.
    source: self
    lifetime: 2160h
    secretName: ""
    caBundle: ""
    # For certManager. Without it the chart makes a CA issuer of its own.
    issuerRef: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

istio:
  # false leaves out every Istio object.
  enabled: true
  # The mesh's root namespace: a policy there applies in all namespaces.
  rootNamespace: istio-system
  # The name of the sidecars' entry in meshConfig.extensionProviders.
  provider: regogate
  # Which requests to injected pods are checked. One empty rule means all.
  rules:
    - {}

# One shared Deployment, for gateways and ambient waypoints.
authorizer:
  enabled: false
  # The name of its entry in meshConfig.extensionProviders.
  provider: regogate-authorizer
  # ConfigMaps in the release's namespace. The second is optional, and holds config.yaml.
  policyConfigMap: opa-policy
  configConfigMap: ""
  # The gateways and waypoints that ask it: a list of {namespace, name}, where name is a Gateway's,
  # or of {namespace, name, selector}, where selector holds the labels of a gateway's pods.
  gateways: []
  autoscaling:
    minReplicas: 2
    maxReplicas: 10
    targetCPUUtilizationPercentage: 70
  resources:
    requests: {cpu: 250m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
