"""Gateways that ask the shared authorizer."""

import json

import pytest
from certificates import self_signed
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest, CheckResponse
from installing import HOME, releasing
from rig.images import istio_source
from rig.node import until
from workloads import HEAD, MESHED, ONLY_GET, log_lines, logged, manifest

POLICY = (
    ONLY_GET
    + """
allow if {
	http.method == "PUT"
	not blocked
}

blocked if input.source_principal == "spiffe://cluster.local/ns/shop/sa/mallory"
"""
)
AUTHORIZER = f"regogate-authorizer.{HOME}.svc.cluster.local"
INGRESS = {
    "namespace": "edge",
    "name": "ingress",
    "selector": {"istio": "ingress"},
    "rules": [{"to": [{"operation": {"notMethods": ["OPTIONS"]}}]}],
}
# A Gateway API gateway, whose type is not given.
PUBLIC = {"namespace": "edge", "name": "public"}
WAYPOINT = {"namespace": "edge", "name": "waypoint", "type": "waypoint"}


def values(**authorizer):
    defaults = {"enabled": True, "gateways": [INGRESS, PUBLIC, WAYPOINT], "autoscaling": {"minReplicas": 1}}
    return {"authorizer": defaults | {"configConfigMap": "config"} | authorizer}


@pytest.fixture(scope="module")
def release(mesh, edge):
    with releasing(mesh) as installed:
        installed.home.policy(POLICY)
        installed.home.apply(manifest("ConfigMap", "config", data={"config.yaml": "decision_logs: {console: true}"}))
        installed.install(values())
        yield installed


@pytest.fixture(scope="module")
def edge(mesh, lasting_namespace):
    """It is labelled for injection, and its own policy allows nothing."""
    return lasting_namespace(name="edge")


@pytest.fixture(scope="module")
def outside(mesh, edge, release, lasting_namespace):
    """A client outside the mesh, once both gateways lead to a backend."""
    edge.policy(HEAD)
    backend = lasting_namespace(MESHED)
    backend.deploy("web")
    chart = istio_source() / "manifests/charts/gateway"
    settings = "--set service.type=ClusterIP,autoscaling.enabled=false,rbac.enabled=false"
    mesh.shell(f"helm install ingress {chart} -n edge {settings}")
    server = {"port": {"number": 80, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]}
    route = {"route": [{"destination": {"host": f"web.{backend.name}.svc.cluster.local"}}]}
    gateway_api = {"apiVersion": "gateway.networking.k8s.io/v1"}
    listener = {"name": "http", "port": 80, "protocol": "HTTP", "allowedRoutes": {"namespaces": {"from": "All"}}}
    edge.apply(
        manifest("Gateway", "ingress", {"selector": INGRESS["selector"], "servers": [server]}),
        manifest("VirtualService", "web", {"hosts": ["*"], "gateways": ["ingress"], "http": [route]}),
        manifest("Gateway", "public", {"gatewayClassName": "istio", "listeners": [listener]}, **gateway_api),
    )
    rules = [{"backendRefs": [{"name": "web", "port": 80}]}]
    parents = [{"name": "public", "namespace": "edge"}]
    backend.apply(manifest("HTTPRoute", "web", {"parentRefs": parents, "rules": rules}, **gateway_api))
    client = lasting_namespace({}).client()
    for gateway in ("ingress.edge", "public-istio.edge"):
        client.expect_only_get(gateway)
    return client


def send_check(client, method, headers=None):
    request = CheckRequest(attributes={"request": {"http": {"method": method, "path": "/", "headers": headers}}})
    return client.call(f"{AUTHORIZER}:9191", "envoy.service.auth.v3.Authorization/Check", request.SerializeToString())


def allows(client, method, headers=None):
    """None if the authorizer does not answer."""
    reply, _ = send_check(client, method, headers)
    return None if reply is None else CheckResponse.FromString(reply).status.code == 0


def test_a_gateway_in_a_labelled_namespace_asks_only_the_authorizer(edge, outside):
    for gateway in ("ingress", "public-istio"):
        assert "opa-istio" not in edge.pod(gateway).containers
        assert outside.verdicts(f"{gateway}.edge") == [200, 403]


def test_a_gateways_own_rules_exempt_preflights(outside):
    assert [outside.status(f"{name}.edge", "-X", "OPTIONS") for name in ("ingress", "public-istio")] == [200, 403]


def test_checks_are_encrypted_and_only_listed_gateways_may_send_them(release, edge, outside):
    proxy = release.home.pod("regogate-authorizer").containers["istio-proxy"]
    dump = proxy.run("curl", "-s", "localhost:15000/config_dump?resource=dynamic_listeners").stdout
    listeners = {entry["name"]: entry["active_state"]["listener"] for entry in json.loads(dump)["configs"]}
    chains = [c for c in listeners["virtualInbound"]["filter_chains"] if c["name"] == "0.0.0.0_9191"]
    assert chains
    assert all(chain["transport_socket"]["typed_config"]["require_client_certificate"] for chain in chains)

    assert allows(outside, "GET") is None
    assert "RBAC: access denied" in send_check(edge.client("neighbour"), "GET")[1]
    assert outside.status(f"{release.home.pod('regogate-authorizer').ip}:15191/metrics") == 200


def test_a_missing_principal_is_anonymous_only_at_a_known_ingress(release, outside):
    assert [outside.status(f"{name}.edge", "-X", "PUT") for name in ("ingress", "public-istio")] == [200, 403]
    line = logged(release.home.pod("regogate-authorizer"), "principal_not_sent", "authorizer")
    assert "type" in json.dumps(line)


def test_a_waypoint_names_the_caller_in_a_header_that_no_other_gateway_can_use(release, edge, outside):
    """There is no ambient mode here, so a pod with the waypoint's identity sends the Checks that it would."""

    def header(account):
        identities = f"By=spiffe://cluster.local/ns/edge/sa/waypoint;URI=spiffe://cluster.local/ns/shop/sa/{account}"
        return {"x-forwarded-client-cert": identities}

    edge.apply(manifest("ServiceAccount", "waypoint"))
    waypoint = edge.client("waypoint", serviceAccountName="waypoint")
    until(lambda: allows(waypoint, "GET"), "the authorizer's answer", pause=0.3)
    assert [allows(waypoint, "PUT", header(name)) for name in ("alice", "mallory")] == [True, False]
    assert allows(waypoint, "PUT") is False

    other = edge.client("other", serviceAccountName="public-istio")
    until(lambda: allows(other, "GET"), "the authorizer's answer", pause=0.3)
    assert allows(other, "PUT", header("alice")) is False
    events = log_lines(release.home.pod("regogate-authorizer"), "authorizer")
    assert "spiffe://cluster.local/ns/shop/sa/alice" in [e.get("input", {}).get("source_principal") for e in events]


def test_the_authorizers_configmaps_are_checked_at_apply(release, outside):
    config = manifest("ConfigMap", "config", data={"config.yaml": "plugins: {envoy_ext_authz_grpc: {dry-run: true}}"})
    assert "data.envoy.authz.allow is not defined" in release.home.apply(config, check=False).stderr
    assert "rego_parse_error" in release.home.policy(POLICY + "allow if {", check=False).stderr


def test_gateways_send_bodies_when_the_chart_says_so(release, outside):
    policy = POLICY + "allow if input.parsed_body.amount < 1000\n"
    assert "authorizer.requestBody" in release.home.policy(policy).stderr
    release.install(values(requestBody=True))
    until(lambda: outside.post_json("ingress.edge", {"amount": 5}) == 200, "the body to be read", pause=0.3)
    assert outside.post_json("ingress.edge", {"amount": 99999}) == 403


def test_its_own_mutual_tls_works_for_a_gateway_that_could_not_list_secrets(release, edge, outside):
    def may_list_secrets():
        return edge.kubectl("auth can-i list secrets --as=system:serviceaccount:edge:ingress", check=False).stdout

    assert may_list_secrets() == "no\n"
    server = self_signed(AUTHORIZER)
    client = self_signed()
    release.home.apply(manifest("Secret", "tls", stringData=server | {"ca.crt": client["tls.crt"]}))
    edge.apply(manifest("Secret", "authorizer", stringData=client | {"ca.crt": server["tls.crt"]}))
    release.install(values(tls={"secretName": "tls", "mutual": True, "credentialName": "authorizer"}))
    assert "istio-proxy" not in release.home.pod("regogate-authorizer").containers
    assert may_list_secrets() == "yes\n"
    outside.expect_only_get("ingress.edge")
