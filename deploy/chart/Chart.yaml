apiVersion: v2
name: regogate
description: Rego authorization for an Istio mesh, as an injected sidecar or a shared service
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
