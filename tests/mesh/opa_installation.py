"""An OPA-Envoy installation in the shape that its Istio guide leaves: an injector that is OPA, and hand-made wiring."""

import base64

from certificates import self_signed
from workloads import ONLY_GET, manifest

PROVIDER = "opa-ext-authz-grpc"
HOST = "opa-ext-authz-grpc.local"
SIDECAR_IMAGE = "openpolicyagent/opa:latest-istio"
INJECT = """package istio

inject := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"allowed": true,
		"uid": input.request.uid,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	},
}

patch := [
	{"op": "add", "path": "/spec/containers/-", "value": sidecar},
	{"op": "add", "path": "/spec/volumes/-", "value": volume("opa-istio-config")},
	{"op": "add", "path": "/spec/volumes/-", "value": volume("opa-policy")},
]

volume(name) := {"name": name, "configMap": {"name": name}}

sidecar := {
	"name": "opa-istio",
	"image": "IMAGE",
	"args": [
		"run",
		"--server",
		"--skip-version-check",
		"--config-file=/config/config.yaml",
		"--addr=localhost:8181",
		"--diagnostic-addr=0.0.0.0:8282",
		"--shutdown-wait-period=7",
		"/policy/policy.rego",
	],
	"volumeMounts": [
		{"name": "opa-istio-config", "mountPath": "/config"},
		{"name": "opa-policy", "mountPath": "/policy"},
	],
	"readinessProbe": {"httpGet": {"path": "/health?plugins", "port": 8282}},
}
"""


def injection_policy(image):
    return manifest("ConfigMap", "inject-policy", data={"inject.rego": INJECT.replace("IMAGE", image)})


def install_injector(home):
    certificate = self_signed(f"admission-controller.{home.name}.svc")
    container = {
        "name": "opa",
        "image": "openpolicyagent/opa:latest",
        "args": [
            "run",
            "--server",
            "--skip-version-check",
            "--tls-cert-file=/certs/tls.crt",
            "--tls-private-key-file=/certs/tls.key",
            "--addr=0.0.0.0:8443",
            "/policies/inject.rego",
        ],
        "readinessProbe": {"httpGet": {"path": "/health?plugins", "port": 8443, "scheme": "HTTPS"}},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("certs", "policies")],
    }
    volumes = [
        {"name": "certs", "secret": {"secretName": "server-cert"}},
        {"name": "policies", "configMap": {"name": "inject-policy"}},
    ]
    webhook = {
        "name": "istio.openpolicyagent.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"opa-istio-injection": "enabled"}},
        "clientConfig": {
            "caBundle": base64.b64encode(certificate["tls.crt"].encode()).decode(),
            "service": {"namespace": home.name, "name": "admission-controller", "port": 8443},
        },
    }
    webhook["clientConfig"]["service"]["path"] = "/v0/data/istio/inject"
    home.apply(injection_policy(SIDECAR_IMAGE), manifest("Secret", "server-cert", stringData=certificate))
    home.deploy("admission-controller", {"https": 8443}, container=container, volumes=volumes)
    home.kubectl("rollout status deployment --timeout=3m")
    registration = {"apiVersion": "admissionregistration.k8s.io/v1", "webhooks": [webhook]}
    home.apply(manifest("MutatingWebhookConfiguration", "opa-istio-admission-controller", **registration))


def provider(service):
    return {"extensionProviders": [{"name": PROVIDER, "envoyExtAuthzGrpc": {"service": service, "port": 9191}}]}


def protect(team):
    entry = {
        "hosts": [HOST],
        "exportTo": ["."],
        "resolution": "STATIC",
        "endpoints": [{"address": "127.0.0.1"}],
        "ports": [{"name": "grpc", "number": 9191, "protocol": "GRPC"}],
    }
    # The injector runs after Istio's, so the sidecar's probe goes through Envoy.
    rules = [{"to": [{"operation": {"notPaths": ["/health"]}}]}]
    team.apply(
        manifest("ServiceEntry", "opa", entry),
        manifest("AuthorizationPolicy", "opa", {"action": "CUSTOM", "provider": {"name": PROVIDER}, "rules": rules}),
    )
    team.policy(ONLY_GET)
    team.config({"plugins": {"envoy_ext_authz_grpc": {"addr": ":9191", "path": "istio/authz/allow"}}})
