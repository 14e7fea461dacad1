"""The whole chain: what the API server stored is run as it stands, and decides real requests behind Envoy."""

import re
import signal
import socket
import time

import grpc
import pytest
from certificates import self_signed
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest, CheckResponse
from kubelet import Container
from processes import ROOT, accepts, eventually, http_status
from release import pod, releasing
from sidecar import CHECK, Envoy, application

POLICY = re.search(r"```rego\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)[1]
ISTIO_DRAIN_SECONDS = 5


@pytest.fixture
def release(cluster, spawn, tmp_path):
    with releasing(cluster, spawn, tmp_path) as release:
        yield release


@pytest.fixture
def behind_envoy(spawn, tmp_path):
    with application() as port:
        yield lambda container: Envoy(spawn, tmp_path, container.port(9191), port)


@pytest.fixture
def inject(cluster, release, spawn, tmp_path):
    """Creates ConfigMaps and a pod, and starts the pod's sidecar."""

    def inject(configmaps, values=None, annotations=None, ready=True):
        release.install(values or {})
        release.add_replicas(1)
        namespace = release.wait_until_injecting()
        release.wait_until_validating(namespace)
        for name, data in configmaps.items():
            cluster.configmap(namespace, name, data)
        stored = release.create(namespace, pod({"annotations": annotations})).body
        sidecar = Container(cluster, namespace, stored, "opa-istio", tmp_path / "pod")
        assert not sidecar.passes("startupProbe")
        sidecar.start(spawn).wait_until(lambda: sidecar.passes("startupProbe"), "the startup probe")
        assert sidecar.passes("readinessProbe") == ready
        assert sidecar.passes("livenessProbe")
        return sidecar

    return inject


def statuses(envoy):
    return [envoy.request(method, "/").status for method in ("GET", "DELETE")]


def test_a_namespace_needs_only_a_policy(inject, behind_envoy):
    sidecar = inject({"opa-policy": {"policy.rego": POLICY}})
    assert sidecar.spec["restartPolicy"] == "Always"
    assert statuses(behind_envoy(sidecar)) == [200, 403]


def test_an_ordinary_container_serves_while_envoy_drains(inject, behind_envoy):
    sidecar = inject({"opa-policy": {"policy.rego": POLICY}}, {"sidecar": {"native": False}})
    assert "restartPolicy" not in sidecar.spec
    envoy = behind_envoy(sidecar)
    assert statuses(envoy) == [200, 403]

    sidecar.process.popen.send_signal(signal.SIGTERM)
    drained = time.monotonic() + ISTIO_DRAIN_SECONDS
    while time.monotonic() < drained:
        assert statuses(envoy) == [200, 403]
        time.sleep(0.1)
    assert not sidecar.passes("readinessProbe")
    assert sidecar.process.popen.wait(30) == 0


def test_edits_and_a_later_configuration_reach_the_running_sidecar(cluster, inject, behind_envoy):
    sidecar = inject({"opa-policy": {"policy.rego": POLICY}})
    envoy = behind_envoy(sidecar)
    path = f"/api/v1/namespaces/{sidecar.namespace}/configmaps/opa-policy"
    cluster.must("PATCH", path, {"data": {"policy.rego": POLICY.replace("GET", "DELETE")}})
    sidecar.sync()
    eventually(lambda: statuses(envoy) == [403, 200], "the edited policy")
    config = "plugins: {envoy_ext_authz_grpc: {path: istio/authz/allow, dry-run: true}}"
    cluster.configmap(sidecar.namespace, "opa-istio-config", {"config.yaml": config})
    sidecar.sync()
    eventually(lambda: statuses(envoy) == [200, 200], "the new configuration")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("plugins:\n  envoy_ext_authz_grpc:\n    addr: 127.0.0.1:0\n    path: shop/allow\n", [403, 200]),
        ("plugins:\n  envoy.ext_authz.grpc:\n    addr: 127.0.0.1:0\n    query: data.shop.allow\n", [403, 200]),
        ("decision_logs: {console: true}", [200, 403]),
    ],
    ids=["path", "older spelling", "no plugin"],
)
def test_a_configuration_may_choose_the_decision_but_not_the_address(inject, behind_envoy, config, expected):
    policies = {"policy.rego": POLICY, "shop.rego": POLICY.replace("istio.authz", "shop").replace("GET", "DELETE")}
    sidecar = inject({"opa-policy": policies, "opa-istio-config": {"config.yaml": config}})
    assert statuses(behind_envoy(sidecar)) == expected


def test_envoy_may_start_while_the_sidecar_waits_for_a_bundle(inject, behind_envoy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        config = f"services: {{main: {{url: '{url}'}}}}\nbundles: {{authz: {{service: main}}}}"
        configmaps = {"opa-policy": {"policy.rego": POLICY}, "opa-istio-config": {"config.yaml": config}}
        assert 200 not in statuses(behind_envoy(inject(configmaps, ready=False)))


def test_annotations_reach_the_sidecar(inject, behind_envoy):
    options = {"regogate.io/policy-configmap": "mine", "regogate.io/dry-run": "true", "regogate.io/http-port": "8282"}
    sidecar = inject({"mine": {"policy.rego": POLICY}}, annotations=options)
    assert statuses(behind_envoy(sidecar)) == [200, 200]
    assert accepts(sidecar.port(8282))


def start_authorizer(cluster, release, spawn, **values):
    cluster.configmap(release.namespace, "opa-policy", {"policy.rego": POLICY})
    release.install({"webhook": {"enabled": False}, "authorizer": {"enabled": True, **values}})
    authorizer = release.container("authorizer")
    health = f"http://127.0.0.1:{authorizer.port(8181)}{authorizer.spec['readinessProbe']['httpGet']['path']}"
    authorizer.start(spawn).wait_until(lambda: http_status(health) == 200, "the readiness probe")
    return authorizer


def test_the_shared_authorizer_decides(cluster, release, spawn, behind_envoy):
    cluster.configmap(release.namespace, "config", {"config.yaml": "decision_logs: {console: true}"})
    authorizer = start_authorizer(cluster, release, spawn, configConfigMap="config")
    assert statuses(behind_envoy(authorizer)) == [200, 403]
    authorizer.process.wait_for_output("Decision Log")


def test_the_shared_authorizer_serves_tls_to_known_clients(cluster, release, spawn):
    name = f"regogate-authorizer.{release.namespace}.svc.cluster.local"
    server, client = self_signed(name), self_signed()
    secret = {"metadata": {"name": "tls"}, "stringData": server | {"ca.crt": client["tls.crt"]}}
    cluster.must("POST", f"/api/v1/namespaces/{release.namespace}/secrets", secret)
    port = start_authorizer(cluster, release, spawn, tls={"secretName": "tls", "mutual": True}).port(9191)

    def check(method, *identity):
        credentials = grpc.ssl_channel_credentials(*(pem.encode() for pem in (server["tls.crt"], *identity)))
        options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", name)]
        request = CheckRequest(attributes={"request": {"http": {"method": method, "path": "/"}}})
        with grpc.secure_channel(f"127.0.0.1:{port}", credentials, options) as channel:
            return CheckResponse.FromString(channel.unary_unary(CHECK)(request.SerializeToString(), 30))

    identity = client["tls.key"], client["tls.crt"]
    assert [check(method, *identity).status.code for method in ("GET", "DELETE")] == [0, 7]
    with pytest.raises(grpc.RpcError):
        check("GET")
