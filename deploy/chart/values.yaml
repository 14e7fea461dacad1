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

baseline:
  # A ConfigMap in the release's namespace, with rules that every sidecar and the authorizer enforce beside
  # their own policy. Create it first: one that expects a baseline and has none denies every request.
  configMap: ""

sidecar:
  # false injects an ordinary container, which Kubernetes before 1.29 needs.
  native: true
  # Mesh-wide values for the regogate.io/ pod annotations, such as `memory-limit: 512Mi`,
  # or `request-body: true` to have Envoy send request bodies to every sidecar.
  defaults: {}
  # Mesh-wide settings, as in config.yaml, such as `decision_logs: {console: true}`. A team's own file is
  # merged over them. Like the next three, they reach a pod when it is created.
  config: {}
  # More variables, volumes and mounts, as in a pod's specification. A Secret or ConfigMap that one names
  # is that of the pod's namespace.
  env: []
  volumes: []
  volumeMounts: []

webhook:
  enabled: true
  replicas: 2
  failurePolicy: Fail
  timeoutSeconds: 10
  servicePort: 443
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
  configMaps:
    # Refuse a policy or configuration that would not load, or that fails its tests. It needs Kubernetes 1.28.
    validate: true
    # For policy ConfigMaps while the webhook is down. Other ConfigMaps always pass.
    failurePolicy: Fail
  # Validating admission by your own rules. It is off until one of the first two is set.
  admission:
    # ConfigMaps in the release's namespace: Rego with `deny` and `warn` rules; Gatekeeper's templates
    # and constraints; and the objects of their `data.inventory`.
    policyConfigMap: ""
    gatekeeperConfigMap: ""
    inventoryConfigMap: ""
    failurePolicy: Fail
    # The release's namespace and Kubernetes' own are always left out.
    excludedNamespaces: []
    # The namespaces that may leave themselves out with the label admission.gatekeeper.sh/ignore.
    # A name may start or end with `*`.
    exemptNamespaces: []
    # The subresources are those that Gatekeeper covers.
    # Under `Fail`, a rule for Nodes could keep a cluster from starting the webhook that it waits for.
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}
      - apiGroups: ["", apps]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources:
          - pods/attach
          - pods/binding
          - pods/ephemeralcontainers
          - pods/eviction
          - pods/exec
          - pods/log
          - pods/portforward
          - pods/proxy
          - pods/resize
          - deployments/scale
          - replicasets/scale
          - replicationcontrollers/scale
          - statefulsets/scale
          - nodes/proxy
          - services/proxy
          - services/status
  # Who may call. With no key named, anyone who reaches the Service may.
  callers:
    # A Secret in the release's namespace, and those of its keys that hold each kind of credential.
    secretName: ""
    clientCAKey: ""
    tokenKey: ""
    basicAuthKey: ""
    # The common or DNS names that a client certificate may have. With none, any will do.
    clientNames: []
  # More flags for `regogate-webhook run`, such as --log-level=debug.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    # Leaves room for two ConfigMap checks, which may take 320Mi each.
    limits: {memory: 1Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# It runs in the webhook's pods. It copies the baseline and the mode to each labelled namespace, and has
# edits delivered in seconds. Before Kubernetes 1.30 it does not run.
controller:
  enabled: true
  # For each replica.
  writesPerSecond: 200

istio:
  # false leaves out every Istio object.
  enabled: true
  # The mesh's root namespace: a policy there applies in all namespaces.
  rootNamespace: istio-system
  # The revision of Istio that injects the authorizer's proxy, if it is not the default one.
  revision: ""
  # The name of the sidecars' entry in meshConfig.extensionProviders.
  provider: regogate
  # Which requests to injected pods are checked. One empty rule means all.
  rules:
    - {}
  # How much of a request's body Envoy sends, where bodies are turned on.
  maxRequestBodyBytes: 524288
  # Inbound ports that a pod may take out of Istio's capture, and still pass a lock and count as protected.
  uncapturedPorts: []

# One shared Deployment, for gateways and ambient waypoints.
authorizer:
  enabled: false
  # The name of its entry in meshConfig.extensionProviders.
  provider: regogate-authorizer
  # ConfigMaps in the release's namespace. The second is optional, and holds config.yaml.
  policyConfigMap: opa-policy
  configConfigMap: ""
  # As those of `sidecar`, which do not apply to the authorizer.
  config: {}
  env: []
  volumes: []
  volumeMounts: []
  # The gateways and waypoints that ask it. No other workload may. Each has:
  #   namespace, name   of a Gateway object
  #   selector          the labels of its pods, for a gateway that has no Gateway object
  #   type              ingress or waypoint. With a selector it is ingress
  #   serviceAccount    of its pods, if it is not the one that Istio gives them
  #   rules             which requests are checked, as in an AuthorizationPolicy. The default is all
  gateways: []
  # true or bytes has the gateways send request bodies. It changes the provider that Helm prints.
  requestBody: false
  # The authorizer joins the mesh, which encrypts Checks. With this it stays outside, and serves TLS itself.
  tls:
    # A Secret in the release's namespace with tls.crt and tls.key, for the Service's full name.
    secretName: ""
    # Require a client certificate from a CA in that Secret's ca.crt. Istio gives a gateway its key only if
    # the gateway may list the Secrets of its namespace, so the chart then grants that.
    mutual: false
    # A Secret in each gateway's namespace, as Istio's DestinationRule takes it: ca.crt, and for
    # `mutual` also tls.crt and tls.key.
    credentialName: ""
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

monitoring:
  podMonitor:
    # PodMonitors for the sidecars, the webhook and the authorizer. They need the Prometheus Operator.
    enabled: false
    # The labels by which your Prometheus selects them.
    labels: {}
