"""The path from Envoy to its sidecar, under the Istio settings that meshes commonly have."""

import json

import pytest
from bundling import build
from rig.node import until
from workloads import HEAD, MESHED, ONLY_GET, STRICT, Namespace, Store, logged, manifest

CLUSTER = "outbound|9191||regogate-sidecar.local"
SERVING = b"\x08\x01"
PERMISSION_DENIED = 7
MUTUAL = {"host": "*.local", "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}}}


@pytest.fixture(scope="module")
def team(release, lasting_namespace):
    made = lasting_namespace()
    made.policy(ONLY_GET)
    made.apply(manifest("PeerAuthentication", "strict", STRICT))
    made.deploy("web")
    return made


@pytest.fixture(scope="module")
def client(team):
    made = team.client()
    made.expect_only_get("web")
    return made


@pytest.fixture
def root(mesh):
    """Istio's root namespace. What a test adds to it is named `test`."""
    found = Namespace(mesh, None, "istio-system")
    yield found
    found.kubectl("delete destinationrules,sidecars --field-selector=metadata.name=test")


@pytest.fixture
def bundles(tmp_path):
    return {"authz": build(tmp_path, "first", files={"policy.rego": ONLY_GET})}


def clusters(pod):
    dump = pod.containers["istio-proxy"].run(
        "curl", "-s", "localhost:15000/config_dump?resource=dynamic_active_clusters"
    )
    return {entry["cluster"]["name"]: entry["cluster"] for entry in json.loads(dump.stdout)["configs"]}


def test_a_sidecar_object_that_lists_only_its_own_namespace(team, client, root):
    root.apply(manifest("Sidecar", "test", {"egress": [{"hosts": ["./*"]}]}))
    web = team.pod("web")
    until(lambda: not any("istio-system" in name for name in clusters(web)), "the narrower scope", pause=0.3)
    assert client.verdicts("web") == [200, 403]


def test_a_mesh_wide_destination_rule_with_mutual_tls(team, client, root):
    root.apply(manifest("DestinationRule", "test", MUTUAL))
    web = team.pod("web")
    own = f"outbound|80||web.{team.name}.svc.cluster.local"
    until(lambda: "transport_socket" in clusters(web)[own], "the rule to apply", pause=0.3)
    assert client.verdicts("web") == [200, 403]


def test_missing_wiring_denies(team, client, root, release):
    root.kubectl("delete envoyfilter regogate-sidecar")
    try:
        until(lambda: CLUSTER not in clusters(team.pod("web")), "the cluster to go", pause=0.3)
        assert client.verdicts("web") == [403, 403]
    finally:
        release.install()
    client.expect_only_get("web")


def test_the_label_cannot_be_taken_off_a_running_pod(mesh, team, client):
    pod = team.pod("web").name
    without_label = json.dumps({"metadata": {"labels": {"regogate.io/injected": None}}})
    mesh.shell(f"kubectl label namespace {team.name} opa-istio-injection-")
    try:
        for command in [
            f"label pod {pod} regogate.io/injected-",
            f"label pod {pod} --overwrite regogate.io/injected=false",
            f"patch pod {pod} --subresource=status --type=merge -p '{without_label}'",
        ]:
            assert "the label regogate.io/injected must stay" in team.kubectl(command, check=False).stderr
    finally:
        mesh.shell(f"kubectl label namespace {team.name} opa-istio-injection=enabled")
    team.kubectl(f"label pod {pod} other=label")
    assert client.verdicts("web") == [200, 403]


def test_a_scraper_outside_the_mesh_gets_metrics_and_nothing_else(mesh, team, client, namespace):
    outside = namespace({}).client()
    web = team.pod("web")
    assert "regogate_policy_ready 1" in outside.run("curl", "-s", f"{web.ip}:15191/metrics").stdout
    assert outside.status(f"{web.ip}:15191/v1/data") == 404
    assert [outside.status(f"{web.ip}:{place}") for place in ("8181/v1/data", "80")] == [0, 0]
    assert web.main[0].run("curl", "-sf", "localhost:8181/v1/data").returncode == 0

    webhooks = mesh.live_pods("regogate-system", "regogate-webhook")
    pages = [outside.run("curl", "-s", f"{pod.ip}:15191/metrics").stdout for pod in webhooks]
    series = 'regogate_webhook_reviews_total{webhook="injection",outcome="allowed"} '
    assert sum(int(page.split(series)[1].split()[0]) for page in pages) > 0


def test_a_grpc_backend_is_checked_by_its_method(release, namespace):
    team = namespace()
    team.policy(HEAD + 'allow if input.parsed_path == ["grpc.health.v1.Health", "Check"]\n')
    # Another regogate is the backend, for the gRPC health service that it has.
    flags = "--server --addr=:8000 --set=plugins.envoy_ext_authz_grpc.addr=:9000"
    serve = f"echo 'package envoy.authz allow := true' >/tmp/p.rego; exec regogate run {flags} /tmp/p.rego"
    team.deploy("backend", {"grpc": 9000}, container={"image": "regogate", "command": ["sh", "-c", serve]})
    client = team.client()
    until(lambda: client.call("backend:9000", "grpc.health.v1.Health/Check")[0] == SERVING, "an answer", pause=0.3)
    assert f"grpc-status: {PERMISSION_DENIED}" in client.call("backend:9000", "grpc.health.v1.Health/Watch")[1]


@pytest.mark.parametrize("proxy", ["true", "false"], ids=["native", "ordinary"])
def test_bundles_come_from_a_server_in_the_mesh_under_strict_mtls(release, namespace, bundles, proxy):
    store = Store(namespace(MESHED), bundles)
    team = namespace()
    team.config({"services": {"store": {"url": f"http://{store.host}"}}, "bundles": {"authz": {"service": "store"}}})
    team.apply(manifest("ConfigMap", "opa-policy"))
    team.deploy("web", annotations={"sidecar.istio.io/nativeSidecar": proxy})
    team.client().expect_only_get("web")


def test_under_registry_only_an_outside_bundle_server_needs_a_service_entry(release, namespace, bundles):
    outside = Store(namespace({}), bundles).pod.ip
    team = namespace()
    scope = {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}, "egress": [{"hosts": ["./*"]}]}
    team.apply(manifest("Sidecar", "default", scope))
    bundle = {"service": "outside", "polling": {"min_delay_seconds": 1, "max_delay_seconds": 2}}
    team.config({"services": {"outside": {"url": f"http://{outside}"}}, "bundles": {"authz": bundle}})
    team.apply(manifest("ConfigMap", "opa-policy"))
    team.deploy("web")
    [web] = until(lambda: team.mesh.live_pods(team.name, "web"), "the pod")
    assert "HTTP 502" in logged(web, "Bundle load failed")["err"]
    assert not web.ready

    ports = [{"name": "tcp", "number": 80, "protocol": "TCP"}]
    team.apply(manifest("ServiceEntry", "bundles", {"hosts": ["bundles.test"], "addresses": [outside], "ports": ports}))
    team.client().expect_only_get("web")
