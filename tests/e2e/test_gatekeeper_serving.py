"""Gatekeeper's templates and constraints, installed with the chart and asked by a real API server."""

import json

import pytest
from processes import eventually
from release import pod, releasing

TEMPLATE = """
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: forbiddenlabel}
spec:
  crd:
    spec:
      names: {kind: ForbiddenLabel}
      validation:
        openAPIV3Schema: {type: object, properties: {label: {type: string}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package forbiddenlabel

        value := input.review.object.metadata.labels[input.parameters.label]

        violation[{"msg": msg}] {
          not data.inventory.cluster.v1.Node[value]
          msg := sprintf("has %s", [name])
        }

        name = input.parameters.label { value }

        name = "hidden" { value == "conflict" }
"""
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "known"}}
PODS = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]


def constraint(label, action, **match):
    spec = {"enforcementAction": action, "match": match, "parameters": {"label": label}}
    kind = {"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "ForbiddenLabel"}
    return json.dumps({**kind, "metadata": {"name": f"no-{label}"}, "spec": spec})


@pytest.fixture(scope="module")
def release(cluster, spawn_for_module, tmp_path_factory):
    constraints = [
        constraint("a", "deny"),
        constraint("b", "warn"),
        constraint("c", "dryrun"),
        constraint("d", "deny", namespaceSelector={"matchLabels": {"strict": "yes"}}),
    ]
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as release:
        cluster.configmap(release.namespace, "rules", {"all.yaml": "\n---\n".join([TEMPLATE, *constraints])})
        cluster.configmap(release.namespace, "objects", {"nodes.json": json.dumps(NODE)})
        admission = {"gatekeeperConfigMap": "rules", "inventoryConfigMap": "objects", "rules": PODS}
        release.install({"webhook": {"admission": admission}})
        release.add_replicas(1)
        yield release


@pytest.fixture
def namespace(cluster, release):
    namespace = cluster.namespace({})
    eventually(lambda: release.create(namespace, pod({"labels": {"a": "x"}})).status == 403, "a refusal", pause=0.1)
    return namespace


def test_each_action(release, namespace):
    refused = release.create(namespace, pod({"labels": {"a": "x", "b": "x"}}))
    assert refused.body["message"].endswith("denied the request: [no-a] has a")
    warned = release.create(namespace, pod({"labels": {"a": "known", "b": "x", "c": "x"}}))
    assert (warned.status, warned.warnings) == (201, ['299 - "[no-b] has b"'])
    release.replicas[0].process.wait_for_output("[no-c] has c")


def test_a_namespaces_new_label_counts_at_once(cluster, release, namespace):
    assert release.create(namespace, pod({"labels": {"d": "x"}})).status == 201
    cluster.prepare(namespace, {"strict": "yes"})
    assert release.create(namespace, pod({"labels": {"d": "x"}})).body["message"].endswith("[no-d] has d")


def test_an_evaluation_error_counts_as_a_violation_and_only_the_log_has_the_cause(release, namespace):
    reply = release.create(namespace, pod({"labels": {"a": "conflict"}}))
    assert (reply.status, "[no-a] the Gatekeeper policy gave no answer" in reply.body["message"]) == (403, True)
    assert "eval_conflict_error" not in reply.body["message"]
    release.replicas[0].process.wait_for_output("eval_conflict_error")
