"""The controller and the guards on what it keeps, in a real API server. There is no kubelet: tests/mesh has one."""

import json
import subprocess

import pytest
from api_proxy import ApiProxy
from cluster import direct_environment
from processes import binary, eventually
from release import INJECTED, pod, releasing
from sidecar import metrics

DELIVERED = "regogate.io/delivered"
MODE = "regogate.io/mode"
POLICY = "package istio.authz\nallow := true\n"
VALUES = {"baseline": {"configMap": "company"}}


def rules(user):
    return {"baseline.rego": f'package baseline\ndeny contains "revoked" if input.source_principal == "{user}"\n'}


class Team:
    def __init__(self, release, labels=INJECTED):
        self.release = release
        self.cluster = release.cluster
        self.name = self.cluster.namespace(labels)
        self.path = f"/api/v1/namespaces/{self.name}"

    def data(self, name):
        return self.cluster.call("GET", f"{self.path}/configmaps/{name}").body.get("data")

    def expect(self, name, data):
        eventually(lambda: self.data(name) == data, f"{data} in {name}", 60, 0.05)

    def label(self, key, value):
        return self.cluster.call("PATCH", self.path, {"metadata": {"labels": {key: value}}})

    def edit(self, name, data):
        self.cluster.must("PATCH", f"{self.path}/configmaps/{name}", {"data": data})

    def start(self, **annotations):
        """Returns an injected pod's path, once the controller has seen it."""
        manifest = pod({"annotations": {f"regogate.io/{k.replace('_', '-')}": v for k, v in annotations.items()}})

        def injected():
            created = self.release.create(self.name, manifest).body
            return created.get("metadata", {}).get("labels") and created["metadata"]["name"]

        path = f"{self.path}/pods/{eventually(injected, 'injection', pause=0.1)}"
        self.told(path, None)
        return path

    def delivered(self, path):
        return self.cluster.must("GET", path)["metadata"].get("annotations", {}).get(DELIVERED)

    def told(self, path, before):
        return eventually(lambda: (now := self.delivered(path)) != before and now, "the annotation", 60, 0.05)


@pytest.fixture(scope="module")
def squatted(cluster):
    """Two namespaces with a ConfigMap of the controller's name from before the install. The first is labelled."""
    names = [cluster.namespace(labels) for labels in (INJECTED, {})]
    metadata = {"name": "regogate-mode", "finalizers": ["example.com/kept"]}
    stubborn = {"metadata": metadata, "immutable": True, "data": {"mode": "audit"}}
    for name in names:
        path = f"/api/v1/namespaces/{name}/configmaps"
        eventually(
            lambda path=path: cluster.call("POST", path, stubborn).status == 201, "the last release's guard to go"
        )
    return [f"/api/v1/namespaces/{name}/configmaps/regogate-mode" for name in names]


@pytest.fixture(scope="module")
def release(cluster, squatted, spawn_for_module, tmp_path_factory):
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as installed:
        cluster.configmap(installed.namespace, "company", rules("nobody"))
        installed.install(VALUES)
        installed.add_replicas(2)
        installed.wait_until_validating(installed.wait_until_injecting())
        yield installed


def set_baseline(release, user):
    path = f"/api/v1/namespaces/{release.namespace}/configmaps/company"
    release.cluster.must("PATCH", path, {"data": rules(user)})


def refusal(cluster, method, path, body=None, token=None):
    """Waits for it, since the API server takes a moment to apply a new admission policy or label."""

    def refused():
        options = {"dryRun": ["All"]} if method == "DELETE" else body
        reply = cluster.call(method, f"{path}?dryRun=All", options, token)
        return reply.status >= 400 and reply.body["message"]

    return eventually(refused, f"a refusal of {method} {path}", pause=0.1)


@pytest.fixture
def alone(release, spawn):
    """alone() replaces the replicas with one whose requests go through a proxy, and returns the proxy."""
    proxies = []

    def start():
        release.stop_replicas()
        proxies.append(ApiProxy(release.cluster, release.cluster.token_of(release.namespace, "regogate-webhook")))
        release.add_replicas(1, proxies[-1].kubeconfig(release.namespace))
        return proxies[-1]

    yield start
    release.stop_replicas()
    for proxy in proxies:
        proxy.expire()
        proxy.shutdown()
        proxy.server_close()
    release.add_replicas(2)


def test_copies_follow_the_baseline_and_the_label(release):
    team = Team(release)
    plain = Team(release, {MODE: "audit"})
    for user in ("alice", "bob"):
        set_baseline(release, user)
        team.expect("regogate-baseline", rules(user))
    assert team.data("regogate-mode") is None
    for label, mode in [("audit", "audit"), ("locked", "locked"), (None, "enforce")]:
        team.label(MODE, label)
        team.expect("regogate-mode", {"mode": mode})
    team.label("opa-istio-injection", None)
    for name in ("regogate-baseline", "regogate-mode"):
        team.expect(name, None)
        assert plain.data(name) is None


def test_a_mode_from_before_the_install_does_not_count(cluster, release, squatted):
    labelled, other = squatted
    eventually(lambda: cluster.call("GET", labelled).body.get("data") != {"mode": "audit"}, "its removal", 60, 0.1)
    assert cluster.must("DELETE", other)["data"] == {"mode": "audit"}


def test_only_the_controller_writes_them(cluster, release):
    team = Team(release, INJECTED | {MODE: "audit"})
    configmaps = f"{team.path}/configmaps"
    for name in ("regogate-baseline", "regogate-mode"):
        eventually(lambda name=name: team.data(name), name, pause=0.05)
        for method, path, body in [
            ("PATCH", f"{configmaps}/{name}", {"data": {"more.json": "{}"}}),
            ("PATCH", f"{configmaps}/{name}", {"immutable": True}),
            ("DELETE", f"{configmaps}/{name}", None),
            ("DELETE", configmaps, None),
            ("POST", f"{Team(release, {}).path}/configmaps", {"metadata": {"name": name}}),
        ]:
            assert "only regogate's controller may" in refusal(cluster, method, path, body)
    cluster.must("DELETE", team.path)
    eventually(
        lambda: cluster.call("DELETE", configmaps).status == 200, "what the namespace controller does", pause=0.1
    )


def test_the_controller_can_change_nothing_else(cluster, release):
    team = Team(release)
    path = team.start(cpu_limit="1")
    token = cluster.token_of(release.namespace, "regogate-webhook")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"}
    for patch in [
        {"metadata": {"annotations": {DELIVERED: "1", "other": "1"}}},
        {"metadata": {"annotations": {"regogate.io/cpu-limit": None}}},
        {"metadata": {"annotations": {"regogate.io/cpu-limit": "2"}}},
        {"metadata": {"labels": {"other": "1"}}},
        {"metadata": {"finalizers": ["example.com/kept"]}},
        {"metadata": {"ownerReferences": [owner]}},
        {"spec": {"activeDeadlineSeconds": 1}},
        [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}],
    ]:
        assert "nothing of a pod but the annotation" in refusal(cluster, "PATCH", path, patch, token), patch
    cluster.configmap(release.namespace, "regogate-baseline", {})
    cluster.configmap(team.name, "opa-policy", {"policy.rego": POLICY})
    for method, target, body in [
        ("DELETE", path, None),
        ("PATCH", f"{path}/status", {}),
        ("PATCH", f"{path}/ephemeralcontainers", {}),
        ("POST", f"{team.path}/pods", pod()),
        ("PATCH", team.path, {}),
        ("POST", f"{team.path}/configmaps", {"metadata": {"name": "other"}}),
        ("PATCH", f"{team.path}/configmaps/opa-policy", {}),
        ("PATCH", f"/api/v1/namespaces/{release.namespace}/configmaps/regogate-baseline", {"data": {"a": "b"}}),
    ]:
        assert "forbidden" in refusal(cluster, method, target, body, token), target


def test_an_edit_reaches_only_the_pods_that_mount_it_and_a_restart_writes_nothing(cluster, release, alone):
    set_baseline(release, "carol")
    team = Team(release)
    team.expect("regogate-baseline", rules("carol"))
    for name in ("opa-policy", "own"):
        cluster.configmap(team.name, name, {"policy.rego": POLICY})
    proxy = alone()
    usual = team.start()
    own = team.start(policy_configmap="own")
    before = team.delivered(own)
    team.edit("own", {"data.json": "{}"})
    before = team.told(own, before)
    assert proxy.writes(f"{team.name}/pods").count(usual) == 1

    proxy = alone()
    team.edit("own", {"data.json": '{"a": 1}'})
    team.told(own, before)
    replica = release.replicas[-1]
    eventually(lambda: metrics(replica.port(15191))["regogate_controller_queued_jobs"] == 0, "an empty queue", 60, 0.1)
    assert set(proxy.writes(team.name)) == {own}


def test_what_an_expired_watch_missed_is_delivered(cluster, release, alone):
    proxy = alone()
    set_baseline(release, "dave")
    team = Team(release, INJECTED | {MODE: "audit"})
    cluster.configmap(team.name, "opa-policy", {"policy.rego": POLICY})
    team.expect("regogate-baseline", rules("dave"))
    team.expect("regogate-mode", {"mode": "audit"})
    path = team.start()

    proxy.withhold("configmaps", "namespaces", "pods")
    before = team.delivered(path)
    set_baseline(release, "erin")
    team.label(MODE, "enforce")
    new = f"{team.path}/pods/{release.create(team.name, pod()).body['metadata']['name']}"
    proxy.expire()
    team.expect("regogate-baseline", rules("erin"))
    team.expect("regogate-mode", {"mode": "enforce"})
    team.told(path, before)
    team.told(new, None)


def test_a_replica_that_lags_does_not_bring_back_an_audit(release, alone):
    proxy = alone()
    lagging = release.replicas[-1]
    team = Team(release, INJECTED | {MODE: "audit"})
    team.expect("regogate-mode", {"mode": "audit"})
    proxy.withhold("namespaces")
    release.add_replicas(1)
    asked = proxy.requests.count(("GET", team.path))
    written = proxy.writes(team.name)
    team.label(MODE, "enforce")
    team.expect("regogate-mode", {"mode": "enforce"})
    lagging.process.wait_until(lambda: proxy.requests.count(("GET", team.path)) > asked + 1, "its second try")
    assert [path for path in proxy.writes(team.name)[len(written) :] if path.endswith("regogate-mode")] == []


def test_namespaces_are_guarded_even_while_the_webhook_is_down(cluster, release):
    team = Team(release)
    release.stop_replicas()
    try:
        for metadata, cause in [
            ({"labels": {MODE: "Audit"}}, '"Audit": set it to audit, enforce or locked'),
            ({"labels": {MODE: ""}}, "set it to audit, enforce or locked"),
            ({"labels": {"regogate.io/mod": "locked"}}, "the label regogate.io/mod means nothing"),
            ({"annotations": {MODE: "locked"}}, "the annotation regogate.io/mode means nothing"),
            ({"annotations": {"regogate.io/dry-run": "true"}}, "the annotation regogate.io/dry-run means nothing"),
        ]:
            for path in (team.path, f"{team.path}/status"):
                assert cause in refusal(cluster, "PATCH", path, {"metadata": metadata})
            assert cause in refusal(cluster, "POST", "/api/v1/namespaces", {"metadata": metadata | {"name": "new"}})
        for labels in ({}, INJECTED | {MODE: "locked"}):
            cluster.configmap(cluster.namespace(labels), "settings", {"a": "b"})
    finally:
        release.add_replicas(2)


def test_status_and_the_metrics_name_pods_that_cannot_enforce(cluster, release):
    def status(*arguments):
        command = [binary("kubectl-regogate"), "status", f"--kubeconfig={cluster.admin}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=direct_environment(), check=False)

    team = Team(release)
    assert status("-n", team.name, "-ojson").stdout.strip() == "[]"
    assert status("-n", team.name, "--wait").returncode == 0
    name = team.start().rpartition("/")[2]
    done = status("-n", team.name, "-o", "json", "--wait")
    row = {"state": "unprotected", "revision": "", "current": False, "reason": "has no Istio proxy"}
    assert (done.returncode, json.loads(done.stdout)) == (1, [{"namespace": team.name, "pod": name} | row])
    assert f"{team.name} {name} unprotected - no has no Istio proxy" in " ".join(status("-A").stdout.split())

    unlabelled = status("-n", Team(release, {}).name)
    assert (unlabelled.returncode, "opa-istio-injection=enabled" in unlabelled.stdout) == (1, True)
    missing = status("-n", "missing")
    assert (missing.returncode, '"missing" not found' in missing.stderr) == (2, True)

    release.add_replicas(1)
    series = f'regogate_pods{{pod_namespace="{team.name}",state="unprotected",current="false"}}'
    eventually(lambda: metrics(release.replicas[-1].port(15191)).get(series) == 1, "the count", 60, 0.1)
