"""The baseline and the mesh-wide settings, from the chart's values to `kubectl apply` and to running containers."""

import json

import pytest
from kubelet import Container
from processes import eventually, http_status
from release import INJECTED, pod, releasing
from sidecar import Envoy, application
from test_baseline import RULES, STAFF, baseline

POLICY = STAFF.replace("envoy.authz", "istio.authz")
RENAMED = RULES.replace("is_staff", "is_employee")
LABELS = {"price": "$$ $(POD_NAME)"}
CONFIG = {"labels": LABELS, "services": {"logs": {"url": "http://127.0.0.1:1"}}, "decision_logs": {"console": True}}


@pytest.fixture(scope="module")
def release(cluster, spawn_for_module, tmp_path_factory):
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as release:
        cluster.configmap(release.namespace, "company", baseline())
        cluster.configmap(release.namespace, "opa-policy", {"policy.rego": POLICY})
        authorizer = {"enabled": True, "config": CONFIG}
        release.install({"baseline": {"configMap": "company"}, "sidecar": {"config": CONFIG}, "authorizer": authorizer})
        release.add_replicas(1)
        release.wait_until_validating(release.wait_until_injecting())
        eventually(lambda: edit(release, {"rules.rego": "broken"}).status == 400, "the baseline's check", pause=0.1)
        yield release


@pytest.fixture
def namespace(cluster):
    """Policies that call this baseline must not stay labelled, where they would stand in the way of another test's."""
    made = []

    def make(labels):
        made.append(cluster.namespace(labels))
        return made[-1]

    yield make
    for name in made:
        cluster.prepare(name, dict.fromkeys(INJECTED))


def edit(release, data, **annotations):
    """A trial of an edit of the baseline."""
    metadata = {"annotations": {f"regogate.io/{name.replace('_', '-')}": on for name, on in annotations.items()}}
    path = f"/api/v1/namespaces/{release.namespace}/configmaps/company?dryRun=All"
    return release.cluster.call("PATCH", path, {"data": data, "metadata": metadata})


def apply(cluster, namespace, data, name="opa-policy", **metadata):
    path = f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All"
    return cluster.call("POST", path, {"metadata": {"name": name, **metadata}, "data": data})


def test_a_team_may_call_the_baseline_and_define_nothing_under_it(cluster, release):
    team = cluster.namespace(INJECTED)
    release.wait_until_validating(team)
    reply = apply(cluster, team, {"rules.rego": POLICY})
    assert (reply.status, reply.warnings) == (201, []), reply.body
    for data, cause in [
        ({"a.rego": "package baseline.more"}, "a.rego: package baseline.more is reserved"),
        ({"a.yaml": "baseline: {revoked: []}"}, "data.baseline: it is reserved"),
        ({"a.rego": "package a\n\nb if data.baseline.is_stuff(1)"}, "undefined function data.baseline.is_stuff"),
    ]:
        assert cause in apply(cluster, team, {"policy.rego": POLICY} | data).body["message"]


def test_a_teams_configuration_is_checked_over_the_mesh_wide_one(cluster, release):
    team = cluster.namespace(INJECTED)
    release.wait_until_validating(team)

    def status(service):
        config = {"services": [{"name": "own", "url": "http://127.0.0.1:1"}], "decision_logs": {"service": service}}
        return apply(cluster, team, {"config.yaml": json.dumps(config)}, "opa-istio-config").status

    assert [status(name) for name in ("logs", "own", "other")] == [201, 201, 400]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"rules.rego": RULES + "deny contains {"}, "rego_parse_error"),
        ({"rules.rego": RULES.replace("deny", "denny")}, "data.baseline.deny is not defined"),
        ({"more.rego": "package istio.authz\n\nallow := true"}, "package istio.authz is not `baseline` or under it"),
        ({"data.json": '{"revoked": ["mallory",]}'}, "baseline/data.json"),
        ({"rules.rego": RULES + 'test_carol if is_staff("carol")'}, "data.baseline.test_carol failed"),
    ],
    ids=["syntax", "no deny", "a team's package", "data", "test"],
)
def test_a_bad_baseline_is_refused(release, data, cause):
    message = edit(release, data).body["message"]
    assert "the baseline would not load" in message
    assert cause in message


def test_an_edit_that_breaks_policies_is_refused_with_their_namespaces(cluster, release, namespace):
    usual, named, unconcerned, broken, unlabelled = (namespace({}) for _ in range(5))
    for team, name, policy in [
        (usual, "opa-policy", POLICY),
        (named, "orders", POLICY),
        (unconcerned, "opa-policy", "package istio.authz\n\nallow if count(data.baseline.staff) > 0"),
        (broken, "opa-policy", POLICY + "allow if {"),
        (unlabelled, "opa-policy", POLICY),
    ]:
        cluster.configmap(team, name, {"policy.rego": policy})
    # More than one page of them comes before `orders`.
    for number in range(30):
        cluster.configmap(named, f"application-{number}", {"a": "b"})
    for team in (usual, named, unconcerned, broken):
        cluster.prepare(team, INJECTED)

    message = edit(release, {"rules.rego": RENAMED}).body["message"]
    assert f"{named}/orders: policy.rego:5: rego_type_error: undefined function data.baseline.is_staff" in message
    everyone = [usual, named, release.namespace, unconcerned, broken, unlabelled]
    assert [team in message for team in everyone] == [True, True, True, False, False, False]

    forced = edit(release, {"rules.rego": RENAMED}, allow_breaking_policies="true")
    assert (forced.status, usual in "".join(forced.warnings)) == (200, True)
    # The teams' tests name Bob.
    for data in [baseline(revoked=["bob"], staff=["alice"]), {"rules.rego": RULES + "is_guest(_) := false"}]:
        reply = edit(release, data)
        assert (reply.status, reply.warnings) == (200, []), reply.body


def test_the_authorizer_enforces_it_with_its_mesh_wide_configuration(release, spawn, tmp_path):
    authorizer = release.container("authorizer")
    health = f"http://127.0.0.1:{authorizer.port(8181)}/health"
    authorizer.start(spawn).wait_until(lambda: http_status(health) == 200, "readiness")
    assert_enforces(authorizer, spawn, tmp_path)


def test_so_does_an_injected_sidecar(cluster, release, namespace, spawn, tmp_path):
    team = namespace(INJECTED)
    release.wait_until_validating(team)
    cluster.configmap(team, "opa-policy", {"policy.rego": POLICY})
    stored = release.create(team, pod({"annotations": {"regogate.io/dry-run": "true"}})).body
    sidecar = Container(cluster, team, stored, "opa-istio", tmp_path / "pod")
    # The controller's copy may not be there yet.
    sidecar.mounts["/baseline"][0].swap(baseline())
    sidecar.start(spawn).wait_until(lambda: sidecar.passes("readinessProbe"), "readiness")
    assert_enforces(sidecar, spawn, tmp_path)


def assert_enforces(container, spawn, tmp_path):
    with application() as port:
        envoy = Envoy(spawn, tmp_path, container.port(9191), port)
        assert [envoy.request("GET", path, {"x-user": "bob"}).status for path in ("/", "/debug")] == [200, 403]
    container.process.wait_for_output('"baseline":["the debug pages are closed"]')
    assert LABELS["price"] in container.process.output()
    # The kubelet would have changed it there.
    assert not any("$" in argument for argument in container.spec["args"])
