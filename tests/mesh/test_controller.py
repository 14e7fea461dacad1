"""Delivery, modes, the lock and `kubectl regogate status`, with real sidecars and Istio's real injector."""

import json

import pytest
from installing import HOME, releasing
from rig.node import until
from workloads import HEAD, ONLY_GET, PROTECTED, UNCHECKED, Namespace, manifest, template

MODE = "regogate.io/mode"
DRY_RUN = {"plugins": {"envoy_ext_authz_grpc": {"path": "istio/authz/allow", "dry-run": True}}}


def set_baseline(release, user):
    rule = f'deny contains "revoked" if input.attributes.request.http.headers.user == "{user}"'
    release.home.apply(manifest("ConfigMap", "company", data={"baseline.rego": f"package baseline\n\n{rule}\n"}))


@pytest.fixture(scope="module")
def release(mesh):
    with releasing(mesh) as installed:
        set_baseline(installed, "nobody")
        installed.install({"baseline": {"configMap": "company"}, "istio": {"uncapturedPorts": [9100]}})
        yield installed


@pytest.fixture(scope="module")
def serving(release, lasting_namespace):
    """A team whose pod gets an edit only if the controller tells its kubelet, and a client outside the mesh."""
    team = lasting_namespace()
    team.policy(ONLY_GET)
    team.deploy("web")
    client = lasting_namespace({}).client()
    team.pod("web").syncs_every_minute = False
    return team, client, f"web.{team.name}"


@pytest.fixture
def team(release, serving):
    team, client, url = serving
    set_baseline(release, "nobody")
    set_mode(team, "enforce")
    team.policy(ONLY_GET)
    team.config({})
    wait(team)
    client.expect_only_get(url)
    return team


def set_mode(team, mode):
    team.kubectl(f"label namespace {team.name} --overwrite {MODE}={mode}")


def status(team, flags=""):
    return team.mesh.shell(f"kubectl regogate status -n {team.name} {flags}", check=False)


def wait(team):
    done = status(team, "--wait --timeout=2m -o json")
    assert done.returncode == 0, done
    assert "1 of 1 pods are current" in done.stderr
    [row] = json.loads(done.stdout)
    return row


def test_each_kind_of_edit_is_in_force_when_status_says_so(release, serving, team):
    _, client, url = serving
    first = wait(team)
    assert first | {"revision": ""} == {
        "namespace": team.name,
        "pod": team.pod("web").name,
        "state": "enforcing",
        "revision": "",
        "current": True,
        "reason": "",
    }

    team.policy(HEAD + 'allow if http.method == "DELETE"\n')
    assert wait(team)["revision"] not in ("", first["revision"])
    assert client.verdicts(url) == [403, 200]

    set_baseline(release, "bob")
    wait(team)
    assert [client.status(url, "-X", "DELETE", "-H", f"user: {user}") for user in ("alice", "bob")] == [200, 403]

    set_mode(team, "audit")
    assert wait(team)["state"] == "audit"
    assert client.status(url, "-H", "user: bob") == 200

    set_mode(team, "enforce")
    team.config(DRY_RUN)
    assert wait(team)["state"] == "dry-run"
    assert [client.status(url, "-H", f"user: {user}") for user in ("alice", "bob")] == [200, 403]

    set_mode(team, "locked")
    assert wait(team)["state"] == "enforcing"
    assert client.verdicts(url) == [403, 200]
    assert team.pod("web").containers["opa-istio"].starts == 1


def test_sidecars_serve_while_the_controller_is_down_and_then_catch_up(mesh, release, serving, team):
    _, client, url = serving
    release.home.kubectl("scale deployment regogate-webhook --replicas=0")
    try:
        until(lambda: not mesh.live_pods(HOME, "regogate"), "the replicas to go")
        set_baseline(release, "carol")
        assert client.verdicts(url) == [200, 403]
        until(lambda: "does not have the latest baseline" in status(team).stdout, "the pod to be behind", pause=0.3)
        until(lambda: "has no ready replica" in status(team).stderr, "the outage to be named", pause=0.3)
        assert status(team, "--wait --timeout=1s").returncode == 1
    finally:
        release.home.kubectl("scale deployment regogate-webhook --replicas=2")
        release.wait()
    wait(team)
    assert client.status(url, "-H", "user: carol") == 403


def test_status_and_the_metrics_name_what_is_broken(mesh, serving, team):
    _, client, _ = serving
    providers = mesh.configuration()["extensionProviders"]
    team.start("out", labels=UNCHECKED | {"sidecar.istio.io/inject": "false"})
    mesh.configure({"extensionProviders": []})
    try:
        done = status(team)
        assert done.returncode == 1
        assert f"{team.name} out unprotected - no opts out with the label" in " ".join(done.stdout.split())
        assert "broken: the provider regogate is missing from the mesh configuration" in done.stdout

        expected = {
            f'regogate_pods{{pod_namespace="{team.name}",state="enforcing",current="true"}} 1',
            f'regogate_pods{{pod_namespace="{team.name}",state="unprotected",current="false"}} 1',
            'regogate_wiring_faults{part="provider"} 1',
            'regogate_wiring_faults{part="authorization_policy"} 0',
        }
        page = f"{mesh.pod(HOME, 'regogate-webhook').ip}:15191/metrics"
        until(lambda: expected <= set(client.run("curl", "-s", page).stdout.splitlines()), "the counts", pause=0.5)
    finally:
        mesh.configure({"extensionProviders": providers})
        team.kubectl("delete pod out --force --grace-period=0")


def refusal(team, **options):
    pod = template("trial", **options)
    trial = json.dumps(manifest("Pod", "trial", pod["spec"], pod["metadata"]))
    return team.kubectl("create --dry-run=server -f-", trial, check=False).stderr


def lock(team):
    set_mode(team, "locked")
    until(lambda: "is locked" in refusal(team, labels=UNCHECKED), "the lock", pause=0.3)


def test_a_lock_refuses_pods_that_would_escape(team):
    def beside_the_app(**container):
        return {"containers": [{"name": "app", "image": "app"}, container]}

    lock(team)
    excluded = "traffic.sidecar.istio.io/excludeInboundPorts"
    for options in [
        {},
        {"annotations": {"sidecar.istio.io/nativeSidecar": "false", "regogate.io/metrics-port": "15192"}},
        {"annotations": {excluded: "9100"}},
        beside_the_app(name="istio-proxy", image="auto", resources={"limits": {"cpu": "1"}}),
    ]:
        assert refusal(team, **options) == "", options
    for options, cause in [
        ({"labels": UNCHECKED}, "opts out"),
        ({"annotations": {"regogate.io/dry-run": "True"}}, "is a dry run"),
        ({"hostNetwork": True}, "uses hostNetwork"),
        (beside_the_app(name="opa-istio", image="app"), "the sidecar's name"),
        ({"initContainers": [{"name": "opa-istio", "image": "app"}]}, "the sidecar's name"),
        ({"labels": {"sidecar.istio.io/inject": "false"}}, "has no Istio proxy"),
        (beside_the_app(name="istio-proxy", image="app"), "sets the image"),
        (beside_the_app(name="istio-validation", image="app", args=["istio-iptables"]), "not as Istio injects it"),
        ({"annotations": {excluded: "80"}}, "takes port 80 out"),
        ({"annotations": {"status.sidecar.istio.io/port": "80"}}, "takes port 80 out"),
        ({"annotations": {"traffic.sidecar.istio.io/includeInboundPorts": "81"}}, "limits Istio's capture"),
        ({"annotations": {"sidecar.istio.io/interceptionMode": "NONE"}}, "captures no port"),
    ]:
        assert cause in refusal(team, **options), options


def test_a_lock_refuses_edits_that_would_escape(team):
    lock(team)
    pod = team.pod("web").name
    annotated = json.dumps({"metadata": {"annotations": {"traffic.sidecar.istio.io/excludeInboundPorts": "80"}}})
    for command, cause in [
        (f"set image pod/{pod} opa-istio=app", "changes the image of opa-istio"),
        (f"patch pod {pod} --type=merge -p '{annotated}'", "takes port 80 out"),
        (f"patch pod {pod} --type=merge --subresource=status -p '{annotated}'", "takes port 80 out"),
        (f"debug {pod} --image=app --profile=netadmin", "NET_ADMIN"),
        (f"debug {pod} --image=app --profile=general --target=opa-istio", "shares the processes of opa-istio"),
    ]:
        assert cause in team.kubectl(command, check=False).stderr, command
    team.kubectl(f"label pod {pod} other=label")

    assert "sets dry-run" in team.config(DRY_RUN, check=False).stderr
    hidden = {"labels": {"regogate.io/policy": "false"}}
    other = manifest("ConfigMap", "other", metadata=hidden, data={"config.yaml": json.dumps(DRY_RUN)})
    assert "sets dry-run" in team.apply(other, check=False).stderr


def test_a_team_cannot_touch_its_copies_but_its_namespace_can_be_deleted(mesh, release):
    team = Namespace(mesh, PROTECTED | {MODE: "locked"})
    for name in ("regogate-baseline", "regogate-mode"):
        until(lambda name=name: mesh.api("GET", f"/api/v1/namespaces/{team.name}/configmaps/{name}"), name)
        assert "only regogate's controller" in team.kubectl(f"delete configmap {name}", check=False).stderr
    team.kubectl(f"delete namespace {team.name} --timeout=2m")
