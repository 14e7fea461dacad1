"""Objects refused and warned about by an operator's `deny` and `warn` rules, installed with the chart."""

import json

import pytest
from mounts import Mount
from processes import eventually
from release import pod, releasing
from reviewing import Webhook, review

POLICY = """package kubernetes.admission

parameters.labels = {"owner", "team"}

labels = object.get(input.request.object.metadata, "labels", {})

deny[msg] {
  label := parameters.labels[_]
  not labels[label]
  msg := sprintf("label %s is missing", [label])
}

warn[msg] {
  endswith(input.request.object.spec.containers[_].image, ":latest")
  msg := "pin the image"
}

deny[msg] {
  labels.conflict
  msg := hidden
}

hidden = "hidden one" { labels.conflict }

hidden = "hidden two" { labels.conflict }
"""
PODS = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]
OWNED = {"owner": "a", "team": "b"}


def labelled(labels, image="app:1"):
    return pod({"labels": labels}, containers=[{"name": "app", "image": image}])


@pytest.fixture(scope="module")
def release(cluster, spawn_for_module, tmp_path_factory):
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as release:
        cluster.configmap(release.namespace, "rules", {"rules.rego": POLICY})
        admission = {"policyConfigMap": "rules", "rules": PODS, "excludedNamespaces": ["default"]}
        release.install({"webhook": {"admission": admission}})
        release.add_replicas(1)
        yield release


@pytest.fixture(scope="module")
def namespace(cluster, release):
    namespace = cluster.namespace({})
    eventually(lambda: release.create(namespace, pod()).status == 403, "a refusal", pause=0.1)
    return namespace


def test_a_refusal_carries_every_message_and_warning(release, namespace):
    reply = release.create(namespace, labelled({}, "app:latest"))
    assert reply.body["message"].endswith("denied the request: label owner is missing, label team is missing")
    assert (reply.status, reply.warnings) == (403, ['299 - "pin the image"'])


@pytest.mark.parametrize(("image", "warnings"), [("app:1", []), ("app:latest", ['299 - "pin the image"'])])
def test_a_warning_does_not_refuse(release, namespace, image, warnings):
    reply = release.create(namespace, labelled(OWNED, image))
    assert (reply.status, reply.warnings) == (201, warnings)


def test_an_evaluation_error_refuses_and_only_the_log_has_the_cause(release, namespace):
    reply = release.create(namespace, labelled(OWNED | {"conflict": "yes"}))
    assert reply.status == 500
    assert "the admission policy gave no answer" in reply.body["message"]
    assert "hidden" not in json.dumps(reply.body)
    release.replicas[0].process.wait_for_output("eval_conflict_error")


def test_spared_namespaces_are_not_asked_about(cluster, release, namespace):
    for spared in release.namespace, "kube-system", "default":
        cluster.prepare(spared, {})
        assert release.create(spared, pod()).status == 201


def test_an_edit_is_hot_swapped(cluster, release, namespace):
    edited = {"data": {"rules.rego": POLICY.replace("pin the image", "pin it")}}
    cluster.must("PATCH", f"/api/v1/namespaces/{release.namespace}/configmaps/rules", edited)
    release.replicas[0].sync()
    warned = labelled(OWNED, "app:latest")
    eventually(lambda: release.create(namespace, warned).warnings == ['299 - "pin it"'], "the edit", pause=0.1)


MAIN = """package system

main = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

response = {"allowed": false, "status": {"message": concat("; ", data.kubernetes.admission.deny)}}
"""


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("files", "flags", "path", "message"),
    [
        ({"main.rego": MAIN}, [], "/", "label owner is missing; label team is missing"),
        (
            {"more.rego": 'package more\n\ndeny contains {"msg": "no"}\n'},
            ["--admission-package=more,kubernetes.admission"],
            "/validate",
            "label owner is missing, label team is missing, no",
        ),
    ],
    ids=["OPA's main", "packages"],
)
def test_other_layouts_of_a_policy(spawn, tmp_path, version, files, flags, path, message):
    policy = Mount(tmp_path / "policy", {"rules.rego": POLICY, **files}).path
    answer = Webhook(spawn, tmp_path, f"--admission-policy={policy}", *flags).ask(review(pod(), version), path)
    assert answer["apiVersion"] == f"admission.k8s.io/{version}"
    assert (answer["response"]["allowed"], answer["response"]["status"]["message"]) == (False, message)
