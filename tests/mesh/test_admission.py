"""The chart's admission webhook: subresources, and Gatekeeper's label for namespaces that it leaves out."""

import json

import pytest
from installing import releasing
from rig.node import until
from workloads import manifest, template

IGNORE = "admission.gatekeeper.sh/ignore=yes"
LIMITS = """
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: onecpu}
spec:
  crd: {spec: {names: {kind: OneCpu}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package onecpu
        violation[{"msg": "one CPU at most"}] {
          units.parse(input.review.object.spec.containers[_].resources.limits.cpu) > 1
        }
        violation[{"msg": "three replicas at most"}] {
          input.review.object.spec.replicas > 3
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: OneCpu
metadata: {name: small}
"""


def resources(cpu):
    return {"resources": {"limits": {"cpu": cpu}, "requests": {"cpu": "100m"}}}


def refusal(team, cpu):
    pod = manifest("Pod", "trial", template("trial", container=resources(cpu))["spec"])
    return team.kubectl("create --dry-run=server -f-", json.dumps(pod), check=False).stderr


@pytest.fixture(scope="module")
def release(mesh):
    with releasing(mesh) as installed:
        installed.home.apply(manifest("ConfigMap", "constraints", data={"limits.yaml": LIMITS}))
        admission = {"gatekeeperConfigMap": "constraints", "exemptNamespaces": ["infra-*"]}
        installed.install({"webhook": {"admission": admission}})
        yield installed


def test_a_subresource_does_not_get_past_a_constraint(release, namespace):
    team = namespace({})
    team.deploy("web", container=resources("1"))
    patch = json.dumps({"spec": {"containers": [{"name": "app"} | resources("4")]}})
    resized = team.kubectl(f"patch pod {team.pod('web').name} --subresource=resize -p '{patch}'", check=False)
    assert "[small] one CPU at most" in resized.stderr
    assert "[small] three replicas at most" in team.kubectl("scale deployment web --replicas=4", check=False).stderr


def test_only_an_exempt_namespace_may_leave_itself_out(release, namespace):
    team = namespace({})
    assert "only an exempt namespace" in team.kubectl(f"label namespace {team.name} {IGNORE}", check=False).stderr
    labelled = manifest("Namespace", "sneaky", metadata={"labels": dict([IGNORE.split("=")])})
    assert "only an exempt namespace" in team.apply(labelled, check=False).stderr
    assert "one CPU at most" in refusal(team, "4")

    exempt = namespace({}, "infra-build")
    assert "one CPU at most" in refusal(exempt, "4")
    exempt.kubectl(f"label namespace {exempt.name} {IGNORE}")
    until(lambda: refusal(exempt, "4") == "", "the exemption", pause=0.3)
