"""A one-machine Istio mesh, in network namespaces that have no route out.

Real: etcd, kube-apiserver, kube-controller-manager, kube-proxy, Istio's charts, istiod, its injector, istio-iptables,
pilot-agent and Envoy.

Not real: the kubelet (`pod`, `container`, `volumes`), DNS (a hosts file), images (`images`), and Istio's own build of
Envoy. So Istio's telemetry filters are off, there is no ambient mode, and a Service's port has to name its protocol.
"""
