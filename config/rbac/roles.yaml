# A sample. Replace it with: kubectl get clusterroles,clusterrolebindings,roles,rolebindings -A -o yaml
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: orders-read
      labels: {example.com/aggregate-to-shop: "true"}
    rules:
      - {nonResourceURLs: [/orders, /orders/*], verbs: [get]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: orders-write
      labels: {example.com/aggregate-to-shop: "true"}
    rules:
      - {nonResourceURLs: [/orders], verbs: [post]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: shop
    aggregationRule:
      clusterRoleSelectors:
        - matchLabels: {example.com/aggregate-to-shop: "true"}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: shop
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop}
    subjects:
      - {kind: ServiceAccount, namespace: shop, name: frontend}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: reports
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: orders-read}
    subjects:
      - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:reports"}
