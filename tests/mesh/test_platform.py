"""docs/platform.md followed as it is written, and the chart's mesh-wide settings in real pods."""

import base64
import hmac
import json

import pytest
from installing import blocks, follow, releasing
from rig.node import until
from workloads import HEAD, MESHED, logged, manifest, template

PAGE = "platform.md"
SIGNED = HEAD + "allow if io.jwt.verify_hs256(http.headers.token, opa.runtime().env.SECRET_hmac)\n"


@pytest.fixture
def release(mesh):
    with releasing(mesh) as installed:
        installed.install({"webhook": {"replicas": 1}})
        yield installed


@pytest.fixture
def early_release(mesh):
    """Not yet installed. By its name, its injector has its turn before Istio's."""
    with releasing(mesh, "authz") as release:
        yield release


def token(key):
    def encode(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=")

    signed = encode(b'{"alg":"HS256"}') + b"." + encode(b"{}")
    return (signed + b"." + encode(hmac.digest(key, signed, "sha256"))).decode()


def test_the_page_leads_from_audit_to_locked_and_through_a_revocation_and_a_rollback(mesh, release, namespace):
    publish, audit, enforce, lock, revoke, roll_back = blocks(PAGE, "sh")
    rules, policy = blocks(PAGE, "rego")
    (mesh.folder / "baseline").mkdir()
    (mesh.folder / "baseline/rules.rego").write_text(rules)
    (mesh.folder / "baseline/data.yaml").write_text(blocks(PAGE, "yaml")[0])
    (mesh.folder / "policy.rego").write_text(policy)
    mesh.shell("git init && git config user.name test && git config user.email test@example.test")
    orders = namespace(MESHED, "orders")
    orders.deploy("web")
    partner = namespace(MESHED, "partners").client()

    def statuses():
        return [*partner.verdicts("web.orders"), partner.status("web.orders/debug")]

    follow(mesh, publish)
    release.wait()
    follow(mesh, audit)
    until(lambda: len(mesh.live_pods("orders", "web")) == 1, "the pod with no sidecar to go")
    web = orders.pod("web")
    web.syncs_every_minute = False
    until(
        lambda: statuses() == [200, 200, 200] and "/debug" in web.containers["opa-istio"].output(),
        "the new pod",
        pause=0.3,
    )
    line = logged(web, "the baseline says")
    assert json.loads(blocks(PAGE, "console")[0].splitlines()[1]).items() <= line.items()
    assert logged(web, '"baseline": ["the debug pages are closed"]')["dry_run"] is True

    follow(mesh, enforce)
    until(lambda: statuses() == [200, 403, 403], "enforcement", pause=0.3)
    follow(mesh, lock)
    logged(web, "The mode is locked")

    # The team holds nothing back with a policy that does not load.
    orders.policy("broken", metadata={"labels": {"regogate.io/policy": "false"}})
    logged(web, "The new policy did not load")
    *edit, wait = revoke.splitlines()
    follow(mesh, "\n".join(edit))
    partner.expect(403, "web.orders")
    logged(web, '"baseline": ["the caller is revoked"]')
    orders.policy(policy)
    follow(mesh, wait)

    other = namespace(MESHED).client()
    other.expect(200, "web.orders")
    (mesh.folder / "baseline/rules.rego").write_text(rules + 'deny contains "too much" if is_read\n')
    follow(mesh, "\n".join(['git commit -m "Deny too much" baseline', *roll_back.splitlines()[1:]]))
    assert other.status("web.orders") == 403
    follow(mesh, roll_back)
    other.expect(200, "web.orders")
    assert partner.status("web.orders") == 403
    assert web.containers["opa-istio"].starts == 1


def test_mesh_wide_settings_and_a_pods_secret_reach_the_sidecar_and_the_authorizer(
    mesh, early_release, namespace, store
):
    release = early_release
    release.home.apply(manifest("ConfigMap", "library", data={"a.rego": "package baseline\n\ndeny := set()\n"}))
    release.home.policy(HEAD)
    settings = {
        "config": store.reporting("${CLUSTER}"),
        "env": [{"name": "CLUSTER", "value": "east"}],
        "volumes": [{"name": "company", "configMap": {"name": "kube-root-ca.crt"}}],
        "volumeMounts": [{"name": "company", "mountPath": "/company", "readOnly": True}],
    }
    settings["config"]["decision_logs"]["reporting"] = {"min_delay_seconds": 1, "max_delay_seconds": 1}
    authorizer = {"enabled": True, "autoscaling": {"minReplicas": 1}} | settings
    release.install(
        {
            "webhook": {"replicas": 1},
            "baseline": {"configMap": "library"},
            "sidecar": settings,
            "authorizer": authorizer,
        }
    )
    team = namespace()
    team.apply(manifest("Secret", "keys", stringData={"hmac": "a key of this team"}))
    team.policy(SIGNED)
    team.config({"services": {"own": {"url": "http://own"}}, "decision_logs": {"console": True}})
    team.deploy("web", annotations={"regogate.io/secret": "keys"})
    client = team.client()
    client.expect(200, "web/signed", "-H", f"token: {token(b'a key of this team')}")
    client.expect(403, "web/forged", "-H", f"token: {token(b'another key')}")
    until(lambda: {"/signed", "/forged"} <= set(store.decisions("east")), "the uploads", pause=0.3)
    web = team.pod("web")
    assert logged(web, "Decision Log")["labels"]["test"] == "east"

    sidecar = web.containers["opa-istio"]
    assert sidecar.run("cat", "/secrets/hmac").stdout == "a key of this team"
    shared = release.home.pod("authz-authorizer")
    for container in sidecar, shared.containers["authorizer"]:
        assert "BEGIN CERTIFICATE" in container.run("cat", "/company/ca.crt").stdout
    assert "DENIED" in shared.containers["authorizer"].run("regogate", "ask", "GET", "/shared").stdout
    until(lambda: "/shared" in store.decisions("east"), "the authorizer's upload", pause=0.3)
    logged(shared, "Baseline loaded", "authorizer")

    for volume in ("regogate-baseline", "regogate-mode"):
        own = {"sidecar.istio.io/userVolume": json.dumps({volume: {"configMap": {"name": "mine"}}})}
        pod = template("escape", annotations=own)
        refusal = team.apply(manifest("Pod", "escape", pod["spec"], pod["metadata"]), check=False).stderr
        assert f"volume {volume} must be the whole ConfigMap" in refusal
