"""Pods created through a real API server, with the chart installed and its webhook running."""

import subprocess

import pytest
from credentials import b64
from mounts import Mount
from processes import ROOT, eventually, tool
from release import CONFIGURATION, INJECTED, container_names, pod, releasing
from reviewing import Webhook

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
LEVELS = pytest.mark.parametrize("level", [{}, RESTRICTED], ids=["privileged", "restricted"])
CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
PROXY_INJECTOR = """package istio

patch := [{"op": "add", "path": "/spec/containers/-", "value": {"name": "istio-proxy", "image": "proxy"}}]

inject := {"response": {"allowed": true, "patch": base64.encode(json.marshal(patch))}}
"""


def container(name, **fields):
    return {"name": name, "image": name, "securityContext": CONFINED, **fields}


def confined(metadata=None, **spec):
    return pod(metadata, **{"containers": [container("app")], **spec})


PODS = {
    "bare": confined(),
    "named": confined({"name": "named", "labels": {"app": "a"}, "annotations": {"note": "b"}}),
    "volumes": confined(volumes=[{"name": "tmp", "emptyDir": {}}]),
    "token": confined(automountServiceAccountToken=True),
    "init": confined(initContainers=[container("migrate"), container("istio-proxy", restartPolicy="Always")]),
    "job": confined(restartPolicy="Never"),
}


@pytest.fixture(scope="module")
def release(cluster, spawn_for_module, tmp_path_factory):
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as release:
        release.install(
            {
                "image": {"repository": "example.test/regogate", "tag": "7"},
                "webhook": {"extraArgs": ["--log-level=debug"]},
            }
        )
        release.add_replicas(2)
        yield release


@pytest.fixture(scope="module")
def labelled(release):
    return release.wait_until_injecting()


def stored(release, namespace, manifest):
    reply = release.create(namespace, manifest)
    assert reply.status == 201, reply.body
    return reply.body


def reviewed(release, *marks):
    lines = (line for replica in release.replicas for line in replica.process.output().splitlines())
    return any(all(mark in line for mark in marks) for line in lines)


def test_the_policys_own_tests_pass_in_opa_and_regogate(regogate):
    for program in tool("opa"), regogate:
        subprocess.run([program, "test", ROOT / "config/injector"], check=True)


@pytest.mark.parametrize("kind", PODS)
@LEVELS
def test_only_labelled_namespaces_get_a_sidecar_and_nothing_else_changes(cluster, release, labelled, level, kind):
    plain = stored(release, cluster.namespace(level), PODS[kind])
    injected = stored(release, cluster.namespace(level | INJECTED), PODS[kind])

    # Right after Istio's proxy where that is a native sidecar, and otherwise first.
    position = 2 if kind == "init" else 0
    names = container_names(plain)
    assert container_names(injected) == [*names[:position], "opa-istio", *names[position:]]
    assert injected["metadata"]["labels"] == plain["metadata"].get("labels", {}) | {"regogate.io/injected": "true"}
    assert injected["metadata"].get("annotations") == plain["metadata"].get("annotations")
    sidecar = injected["spec"]["initContainers"].pop(position)
    assert (sidecar["image"], sidecar["restartPolicy"]) == ("example.test/regogate:7", "Always")
    assert "--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:9191" in sidecar["args"]
    added = ["regogate-mode", "opa-istio-config", "opa-policy"]
    assert [injected["spec"]["volumes"].pop()["name"] for _ in added] == added
    if kind != "token":  # Its volume's name is random.
        assert {field: value for field, value in injected["spec"].items() if value != []} == plain["spec"]


def test_the_restricted_level_is_really_enforced(cluster, release, labelled):
    assert "violates PodSecurity" in release.create(cluster.namespace(RESTRICTED | INJECTED), pod()).body["message"]


@LEVELS
def test_a_copy_of_an_injected_pod_gets_no_second_sidecar(cluster, release, labelled, level):
    namespace = cluster.namespace(level | INJECTED)
    first = stored(release, namespace, confined())
    second = stored(release, namespace, pod(**first["spec"]))
    assert second["spec"] == first["spec"]
    assert second["metadata"]["labels"] == {"regogate.io/injected": "true"}


@LEVELS
def test_an_opted_out_pod_is_left_alone(cluster, release, labelled, level):
    opted_out = confined({"labels": {"opa-istio-injection": "disabled"}})
    assert container_names(stored(release, cluster.namespace(level | INJECTED), opted_out)) == ["app"]


def test_a_pod_cannot_opt_in_by_itself(cluster, release, labelled):
    assert container_names(stored(release, cluster.namespace({}), pod({"labels": INJECTED}))) == ["app"]


def test_a_host_network_pod_is_left_alone_with_a_warning(release, labelled):
    reply = release.create(labelled, pod(hostNetwork=True))
    assert container_names(reply.body) == ["app"]
    assert "hostNetwork" in reply.warnings[0]


def test_annotations_choose_policy_resources_and_dry_run(release, labelled):
    options = {"policy-configmap": "orders", "cpu-limit": "500m", "memory-request": "1Gi", "dry-run": "true"}
    spec = stored(release, labelled, pod({"annotations": {f"regogate.io/{k}": v for k, v in options.items()}}))["spec"]
    assert spec["volumes"][0]["configMap"]["name"] == "orders"
    assert spec["initContainers"][0]["resources"] == {
        "requests": {"cpu": "10m", "memory": "1Gi"},
        "limits": {"cpu": "500m", "memory": "1Gi"},
    }
    assert "--set=plugins.envoy_ext_authz_grpc.dry-run=true" in spec["initContainers"][0]["args"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod({"annotations": {"regogate.io/memory-limit": "128MB"}}), 'regogate.io/memory-limit is "128MB": set it'),
        (pod({"annotations": {"regogate.io/dryrun": "true"}}), "regogate.io/dryrun is unknown: use one of"),
        (pod(volumes=[{"name": "opa-policy", "emptyDir": {}}]), "rename the pod's volume"),
        (pod(containers=[container("app", ports=[{"containerPort": 9191}])]), "container app uses port 9191"),
    ],
)
def test_a_refusal_says_what_to_change(cluster, release, labelled, manifest, message):
    stored(release, cluster.namespace({}), manifest)
    reply = release.create(labelled, manifest)
    assert reply.status == 400
    assert message in reply.body["message"]


def test_the_api_server_may_ask_in_v1beta1(release, labelled):
    def asked_in_v1beta1():
        assert "opa-istio" in container_names(stored(release, labelled, pod()))
        return reviewed(release, '"version":"admission.k8s.io/v1beta1"')

    release.configure("admissionReviewVersions", ["v1beta1"])
    eventually(asked_in_v1beta1, "a review in v1beta1", pause=0.1)
    release.configure("admissionReviewVersions", ["v1", "v1beta1"])


def test_a_second_invocation_adds_nothing(cluster, release, labelled, spawn, tmp_path):
    """A later webhook changes the pod, as Istio's does, and so the API server asks ours again."""
    policy = Mount(tmp_path / "policy", {"inject.rego": PROXY_INJECTOR}).path
    later, namespace = Webhook(spawn, tmp_path, policy), cluster.namespace(INJECTED)
    entry = cluster.must("GET", CONFIGURATION)["webhooks"][0] | {
        "clientConfig": {"url": later.url("/v0/data/istio/inject"), "caBundle": b64(later.ca)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "reinvocationPolicy": "Never",
    }
    configurations = CONFIGURATION.rpartition("/")[0]
    cluster.must("POST", configurations, {"metadata": {"name": "z-later"}, "webhooks": [entry]})
    eventually(lambda: "istio-proxy" in container_names(stored(release, namespace, pod())), "the proxy", pause=0.1)
    assert container_names(stored(release, namespace, pod())) == ["opa-istio", "app", "istio-proxy"]
    cluster.must("DELETE", f"{configurations}/z-later")
    eventually(lambda: reviewed(release, f'"namespace":"{namespace}"', '"patched":false'), "a second review")


def test_the_service_account_can_touch_only_its_own_objects(cluster, release):
    token = cluster.token_of(release.namespace, "regogate-webhook")
    secrets = f"/api/v1/namespaces/{release.namespace}/secrets"
    configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    assert cluster.call("GET", f"{secrets}/regogate-webhook-self", token=token).status == 200
    for method, path, body in [
        ("GET", secrets, None),
        ("GET", f"{secrets}/other", None),
        ("POST", secrets, {"metadata": {"name": "other"}}),
        ("PATCH", f"{configurations}/other", {}),
        ("DELETE", f"{configurations}/regogate-webhook", None),
        ("GET", "/api/v1/secrets", None),
    ]:
        assert cluster.call(method, path, body, token).status == 403, (method, path)


def test_with_the_webhook_down_only_protected_pods_are_refused(cluster, release, labelled):
    for namespace in release.namespace, "kube-system":
        cluster.prepare(namespace, INJECTED)
    release.service.ready = []
    for replica in release.replicas:
        replica.process.stop()
    eventually(lambda: release.create(labelled, pod()).status == 500, "a refusal")
    for namespace in release.namespace, "kube-system", cluster.namespace({}):
        assert container_names(stored(release, namespace, pod())) == ["app"]
    stored(release, labelled, pod({"labels": {"opa-istio-injection": "disabled"}}))
    release.add_replicas(1)
    assert "opa-istio" in container_names(stored(release, labelled, pod()))
