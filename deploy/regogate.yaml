# Rendered from deploy/chart by deploy/render. Change the chart, not this file.
---
# Source: regogate/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "regogate-system"
  labels:
    pod-security.kubernetes.io/enforce: restricted

---
# Source: regogate/templates/webhook.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: regogate
      app.kubernetes.io/instance: "regogate"
      app.kubernetes.io/component: webhook

---
# Source: regogate/templates/webhook-access.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
---
# Source: regogate/templates/controller-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regogate-controller
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # A pod may name any ConfigMap as its policy.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # They are created by server-side apply, the one way of creating that a name can restrict.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [regogate-baseline, regogate-mode]
    verbs: [create, patch, update, delete]
  # The admission policy of this role's name lets a patch change one annotation, and nothing else.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  # To tell whether an upgrade has outdated this replica.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [regogate-webhook]
    verbs: [list, watch]
  # To report broken wiring.
  - apiGroups: [networking.istio.io]
    resources: [serviceentries, envoyfilters]
    resourceNames: [regogate-sidecar]
    verbs: [get]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies]
    resourceNames:
      - regogate-sidecar
    verbs: [get]
---
# Source: regogate/templates/webhook-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [regogate-webhook]
    verbs: [get, patch]
  # To check a policy together with its configuration.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["opa-policy","opa-istio-config"]
    verbs: [get]
---
# Source: regogate/templates/controller-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regogate-controller
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: regogate-controller
subjects:
  - kind: ServiceAccount
    name: regogate-webhook
    namespace: "regogate-system"

---
# Source: regogate/templates/webhook-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: regogate-webhook
subjects:
  - kind: ServiceAccount
    name: regogate-webhook
    namespace: "regogate-system"
---
# Source: regogate/templates/webhook-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
rules:
  # The Secret is created by server-side apply, the one way of creating that a name can restrict.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["regogate-webhook-self"]
    verbs: [get, create, patch]
---
# Source: regogate/templates/webhook-access.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: regogate-webhook
subjects:
  - kind: ServiceAccount
    name: regogate-webhook
    namespace: "regogate-system"

---
# Source: regogate/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
spec:
  selector:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: regogate/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
  namespace: "regogate-system"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: regogate
      app.kubernetes.io/instance: "regogate"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: regogate
        app.kubernetes.io/instance: "regogate"
        app.kubernetes.io/component: webhook
        # The API server is not in the mesh.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
    spec:
      serviceAccountName: regogate-webhook
      automountServiceAccountToken: true
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: regogate
              app.kubernetes.io/instance: "regogate"
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "regogate:0.2.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          command: [regogate-webhook]
          args:
            - run
            - --addr=:8443
            - --metrics-addr=:15191
            - --shutdown-wait-period=5
            - --certificate-secret=regogate-webhook-self
            - --certificate-lifetime=2160h
            - --mutating-webhook=regogate-webhook
            - --validating-webhook=regogate-webhook
            - --image=regogate:0.2.0
            - --image-pull-policy=IfNotPresent
            - --native-sidecar=true
            - --validate-configmaps
            - --look-up-configmaps
            - "--installation={\"gateways\":[],\"istio\":{\"providers\":[{\"name\":\"regogate\",\"service\":\"istio-system/regogate-sidecar.local\"}],\"rootNamespace\":\"istio-system\"},\"namespace\":\"regogate-system\",\"release\":\"regogate\"}"
            - --controller
            - --controller-writes-per-second=200
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 15191}
          readinessProbe:
            httpGet: {path: /health, port: https, scheme: HTTPS}
            periodSeconds: 2
          # Not /health: a restart cannot help a replica that is waiting for its certificate.
          livenessProbe:
            tcpSocket: {port: https}
---
# Source: regogate/templates/webhook-injection.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    regogate.io/installation: '{"gateways":[],"istio":{"providers":[{"name":"regogate","service":"istio-system/regogate-sidecar.local"}],"rootNamespace":"istio-system"},"namespace":"regogate-system","release":"regogate"}'
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: regogate
    app.kubernetes.io/name: regogate
  name: regogate-webhook
webhooks:
  # It changes nothing. Webhooks are called in order, so it sees a pod's own containers before one is injected.
  - name: lock-containers.regogate.io
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /lock/before-injection
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: Never
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        regogate.io/mode: locked
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["regogate-system","kube-system","kube-public","kube-node-lease"]
  - name: inject.regogate.io
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /v0/data/istio/inject
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        opa-istio-injection: enabled
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["regogate-system","kube-system","kube-public","kube-node-lease"]
    objectSelector:
      matchExpressions:
        - {key: opa-istio-injection, operator: NotIn, values: [disabled]}

---
# Source: regogate/templates/webhook-validation.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: regogate-webhook
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: webhook
webhooks:
  # ConfigMaps that are policies or configurations by their name or label.
  - name: configmaps.regogate.io
    failurePolicy: Fail
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /validate-configmap
    timeoutSeconds: 25
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        opa-istio-injection: enabled
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["regogate-system","kube-system","kube-public","kube-node-lease"]
    matchConditions:
      - name: is-mounted
        expression: "(has(object.metadata.labels) && 'regogate.io/policy' in object.metadata.labels ? object.metadata.labels['regogate.io/policy'] : '') == 'true' || (has(object.metadata.labels) && 'regogate.io/policy' in object.metadata.labels ? object.metadata.labels['regogate.io/policy'] : '') != 'false' && ((has(object.metadata.labels) && 'regogate.io/config' in object.metadata.labels ? object.metadata.labels['regogate.io/config'] : '') == 'true' || has(object.metadata.name) && object.metadata.name in [\"opa-policy\",\"opa-istio-config\"])"
  # Others that hold Rego, since a pod's annotation may name any. These pass while the webhook is down.
  - name: rego-configmaps.regogate.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /validate-configmap
    timeoutSeconds: 25
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchLabels:
        opa-istio-injection: enabled
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["regogate-system","kube-system","kube-public","kube-node-lease"]
    matchConditions:
      - name: is-not-checked-above
        expression: "!((has(object.metadata.labels) && 'regogate.io/policy' in object.metadata.labels ? object.metadata.labels['regogate.io/policy'] : '') == 'true' || (has(object.metadata.labels) && 'regogate.io/policy' in object.metadata.labels ? object.metadata.labels['regogate.io/policy'] : '') != 'false' && ((has(object.metadata.labels) && 'regogate.io/config' in object.metadata.labels ? object.metadata.labels['regogate.io/config'] : '') == 'true' || has(object.metadata.name) && object.metadata.name in [\"opa-policy\",\"opa-istio-config\"]))"
      - name: is-not-the-controllers
        expression: "!(request.userInfo.username == 'system:serviceaccount:regogate-system:regogate-webhook')"
      - name: holds-rego
        expression: >-
          has(object.data) && object.data.exists(key, key.endsWith('.rego')) ||
          has(object.binaryData) && object.binaryData.exists(key, key.endsWith('.rego'))
  # In every namespace, or taking the namespace's label off first would get around it.
  - name: injected-label.regogate.io
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /validate-pod
    failurePolicy: Fail
    timeoutSeconds: 10
    objectSelector:
      matchLabels:
        regogate.io/injected: "true"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        # An update of the status can change labels too.
        resources: [pods, pods/status]
    matchConditions:
      - name: changes-a-guarded-label
        expression: "(has(object.metadata.labels) && 'regogate.io/injected' in object.metadata.labels ? object.metadata.labels['regogate.io/injected'] : '') != 'true' || (has(object.metadata.labels) && 'regogate.io/request-body' in object.metadata.labels ? object.metadata.labels['regogate.io/request-body'] : '') != (has(oldObject.metadata.labels) && 'regogate.io/request-body' in oldObject.metadata.labels ? oldObject.metadata.labels['regogate.io/request-body'] : '')"
  - name: lock.regogate.io
    admissionReviewVersions: [v1, v1beta1]
    sideEffects: None
    clientConfig:
      service:
        name: regogate-webhook
        namespace: "regogate-system"
        port: 443
        path: /lock
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchLabels:
        regogate.io/mode: locked
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["regogate-system","kube-system","kube-public","kube-node-lease"]
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps, pods, pods/ephemeralcontainers, pods/status]
    # The rest, such as a kubelet's reports and the removal of finalizers, passes while the webhook is down.
    matchConditions:
      - name: is-not-the-controllers
        expression: "!(request.userInfo.username == 'system:serviceaccount:regogate-system:regogate-webhook')"
      - name: could-escape
        expression: >-
          request.kind.kind == 'ConfigMap' ?
          has(object.metadata.name) && object.metadata.name == 'regogate-mode' ||
          has(object.data) && 'config.yaml' in object.data || has(object.binaryData) && 'config.yaml' in object.binaryData :
          oldObject == null || object.spec != oldObject.spec ||
          (has(object.metadata.labels) ? object.metadata.labels : {}) != (has(oldObject.metadata.labels) ? oldObject.metadata.labels : {}) ||
          (has(object.metadata.annotations) ? object.metadata.annotations : {}) != (has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {})

---
# Source: regogate/templates/istio-sidecar.yaml
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: regogate-sidecar
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: sidecar
  namespace: "istio-system"
spec:
  selector:
    matchLabels:
      regogate.io/injected: "true"
  action: CUSTOM
  provider:
    name: "regogate"
  rules:
    - {}

---
# Source: regogate/templates/istio-sidecar.yaml
# Unlike the ServiceEntry's cluster, this one cannot be hidden by a Sidecar object or given TLS by a DestinationRule.
# To each Envoy, 127.0.0.1 is its own pod. A proxy that lacks the cluster denies every request.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: regogate-sidecar
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: sidecar
  namespace: "istio-system"
spec:
  configPatches:
    - applyTo: CLUSTER
      patch:
        operation: ADD
        value:
          name: "outbound|9191||regogate-sidecar.local"
          type: STATIC
          connect_timeout: 10s
          load_assignment:
            cluster_name: "outbound|9191||regogate-sidecar.local"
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
---
# Source: regogate/templates/istio-sidecar.yaml
# If this filter stopped matching, the sidecar would deny the requests whose bodies it reads.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: regogate-body-as-bytes
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: body-as-bytes
  namespace: "istio-system"
spec:
  workloadSelector:
    labels:
      regogate.io/request-body: "bytes"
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
              max_request_bytes: 524288
              allow_partial_message: true
              pack_as_bytes: true
---
# Source: regogate/templates/istio-sidecar.yaml
# If this filter stopped matching, the sidecar would deny the requests whose bodies it reads.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: regogate-body-as-text
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: body-as-text
  namespace: "istio-system"
spec:
  workloadSelector:
    labels:
      regogate.io/request-body: "true"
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
              max_request_bytes: 524288
              allow_partial_message: true
              pack_as_bytes: false
---
# Source: regogate/templates/istio-sidecar.yaml
# istiod accepts a provider only if it knows its host. The proxies get the cluster from the filter below instead.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: regogate-sidecar
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: sidecar
  namespace: "istio-system"
spec:
  hosts: [regogate-sidecar.local]
  exportTo: ["."]
  resolution: STATIC
  endpoints:
    - address: 127.0.0.1
  ports:
    - {name: grpc, number: 9191, protocol: GRPC}
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: regogate-namespaces
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize], operations: [CREATE, UPDATE]}
  variables:
    - name: labels
      expression: >-
        !has(object.metadata.labels) ? [] : object.metadata.labels.filter(key,
        key.lowerAscii().startsWith('regogate.io/') && !(oldObject != null && has(oldObject.metadata.labels) &&
        key in oldObject.metadata.labels && oldObject.metadata.labels[key] == object.metadata.labels[key]))
    - name: annotations
      expression: >-
        !has(object.metadata.annotations) ? [] : object.metadata.annotations.filter(key,
        key.lowerAscii().startsWith('regogate.io/') && !(oldObject != null && has(oldObject.metadata.annotations) &&
        key in oldObject.metadata.annotations && oldObject.metadata.annotations[key] == object.metadata.annotations[key]))
    - name: mode
      expression: "'regogate.io/mode' in variables.labels ? string(object.metadata.labels['regogate.io/mode']) : 'enforce'"
  validations:
    - expression: variables.mode in ['audit', 'enforce', 'locked']
      messageExpression: >-
        'the label regogate.io/mode is "' + variables.mode + '": set it to audit, enforce or locked'
    - expression: variables.labels.all(key, key == 'regogate.io/mode')
      messageExpression: >-
        'the label ' + string(variables.labels.filter(key, key != 'regogate.io/mode')[0]) +
        ' means nothing on a namespace: the only one is regogate.io/mode'
    - expression: size(variables.annotations) == 0
      messageExpression: >-
        'the annotation ' + string(variables.annotations[0]) + ' means nothing on a namespace: ' +
        "a namespace's mode is the label regogate.io/mode, and a sidecar's settings are annotations of its pod"
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: regogate-copies
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: copies
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], resourceNames: [regogate-baseline, regogate-mode]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [DELETE]}
  matchConditions:
    - name: is-the-controllers-configmap
      expression: >-
        [object, oldObject].exists(found, found != null && has(found.metadata.name) &&
        found.metadata.name in ['regogate-baseline', 'regogate-mode'])
  variables:
    - name: isAtHome
      expression: request.namespace == 'regogate-system'
    - name: isForeign
      expression: "(has(oldObject.metadata.labels) && 'app.kubernetes.io/managed-by' in oldObject.metadata.labels ? oldObject.metadata.labels['app.kubernetes.io/managed-by'] : '') != 'regogate'"
  validations:
    - expression: >-
        variables.isAtHome || request.userInfo.username == 'system:serviceaccount:regogate-system:regogate-webhook' ||
        request.operation == 'DELETE' && (has(namespaceObject.metadata.deletionTimestamp) || variables.isForeign)
      reason: Forbidden
      message: >-
        only regogate's controller may create, change or delete the ConfigMaps regogate-baseline and regogate-mode:
        they follow the baseline in regogate-system, and the namespace's label regogate.io/mode
    - expression: "!(variables.isAtHome && request.userInfo.username == 'system:serviceaccount:regogate-system:regogate-webhook')"
      reason: Forbidden
      message: regogate's controller may not change the ConfigMaps of its own namespace
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: regogate-controller
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-the-controllers
      expression: "request.userInfo.username == 'system:serviceaccount:regogate-system:regogate-webhook'"
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key == 'regogate.io/delivered' || key in variables.after) &&
        variables.after.all(key, key == 'regogate.io/delivered' ||
        key in variables.before && variables.before[key] == variables.after[key])
      reason: Forbidden
      message: regogate's controller may change nothing of a pod but the annotation regogate.io/delivered
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: regogate-namespaces
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: namespaces
spec:
  policyName: regogate-namespaces
  validationActions: [Deny]
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: regogate-copies
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: copies
spec:
  policyName: regogate-copies
  validationActions: [Deny]
---
# Source: regogate/templates/guards.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: regogate-controller
  labels:
    app.kubernetes.io/name: regogate
    app.kubernetes.io/instance: "regogate"
    app.kubernetes.io/component: controller
spec:
  policyName: regogate-controller
  validationActions: [Deny]
