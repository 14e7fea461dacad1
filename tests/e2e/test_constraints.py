"""The shipped Gatekeeper template and admission sample, deciding for a real API server."""

import contextlib
import subprocess

import pytest
import yaml
from mounts import Mount
from processes import ROOT, eventually
from reviewing import Webhook, validating

SHIPPED = ROOT / "config/gatekeeper"
TEMPLATE = (SHIPPED / "required-labels.yaml").read_text()
NAMED = {"app.kubernetes.io/name": "web"}
UNIQUE_HOSTS = """
apiVersion: templates.gatekeeper.sh/v1beta1
kind: ConstraintTemplate
metadata: {name: unique}
spec:
  crd: {spec: {names: {kind: Unique}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      libs: ["package lib.hosts\\nof(pod) = pod.metadata.labels.host"]
      rego: |
        package unique
        import data.lib.hosts
        violation[{"msg": msg}] {
          other := data.inventory.namespace[_].v1.Pod[name]
          hosts.of(other) == hosts.of(input.review.object)
          msg := sprintf("%s has that host", [name])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: Unique
metadata: {name: hosts}
"""


def requiring(label, action, **match):
    spec = {"enforcementAction": action, "match": match, "parameters": {"labels": [{"key": label}]}}
    head = {"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "RequiredLabels"}
    return {**head, "metadata": {"name": label}, "spec": spec}


def pod(labels, name="web", image="registry.example.com/web:1"):
    return {"metadata": {"name": name, "labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}}


def try_pod(cluster, namespace, *arguments, **options):
    return cluster.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod(*arguments, **options))


def refusal(reply):
    assert reply.status == 403, reply.body
    return reply.body["message"].partition("denied the request: ")[2]


@pytest.fixture
def scope(request):
    """Labels for this test's namespaces, to which its webhook is limited."""
    return {"test": request.node.name[:60].strip("_")}


@pytest.fixture
def serve(cluster, spawn, tmp_path, scope):
    with contextlib.ExitStack() as registrations:

        def start(path, *flags, env=None):
            webhook = Webhook(spawn, tmp_path, *flags, env=env)
            rules = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["*"]}]
            registration = validating(cluster, webhook, path, rules, namespaceSelector={"matchLabels": scope})
            registrations.enter_context(registration)
            return webhook

        yield start


def wait_for_refusals(cluster, namespace, labels):
    eventually(lambda: "denied the request" in str(try_pod(cluster, namespace, labels).body), "a refusal", pause=0.1)


def test_the_shipped_constraint_refuses_pods_without_a_name(cluster, serve, scope):
    namespace = cluster.namespace(scope)
    pods = f"/api/v1/namespaces/{namespace}/pods"
    cluster.must("POST", pods, pod({}, name="older"))
    serve("/v1/admit", f"--gatekeeper-policy={SHIPPED}")
    wait_for_refusals(cluster, namespace, {})

    missing = "[pods-have-a-name] the label app.kubernetes.io/name is missing"
    assert refusal(try_pod(cluster, namespace, {})) == missing
    cluster.must("POST", pods, pod(NAMED))
    assert refusal(cluster.call("PATCH", f"{pods}/web", {"metadata": {"labels": None}})) == missing
    cluster.must("DELETE", f"{pods}/older")


def test_actions_selectors_and_a_swap(cluster, serve, scope, tmp_path):
    prod, lab = cluster.namespace({**scope, "env": "prod"}), cluster.namespace(scope)
    constraints = [
        requiring("owner", "deny", namespaceSelector={"matchLabels": {"env": "prod"}}),
        requiring("backup", "deny", name="db-*", labelSelector={"matchLabels": {"tier": "gold"}}),
        requiring("team", "warn", namespaces=["test-*"], excludedNamespaces=[prod]),
        requiring("cost", "dryrun"),
    ]
    mount = Mount(tmp_path / "policies", {"t.yaml": TEMPLATE, "c.yaml": yaml.safe_dump_all(constraints)})
    flags = [f"--gatekeeper-policy={mount.path}", "--look-up-namespaces"]
    webhook = serve("/v1/admit", *flags, env={"KUBECONFIG": str(cluster.admin)})
    wait_for_refusals(cluster, prod, {})

    both = "[backup] the label backup is missing\n[owner] the label owner is missing"
    assert refusal(try_pod(cluster, prod, {"tier": "gold"}, name="db-1")) == both
    quiet, warned = try_pod(cluster, prod, {"owner": "a", "tier": "gold"}), try_pod(cluster, lab, {}, name="db-1")
    assert (quiet.status, quiet.warnings) == (201, [])
    assert (warned.status, warned.warnings) == (201, ['299 - "[team] the label team is missing"'])
    webhook.process.wait_for_output("the label cost is missing")

    cluster.prepare(lab, {"env": "prod"})
    wait_for_refusals(cluster, lab, {})

    mount.swap({"t.yaml": TEMPLATE, "c.yaml": "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\n"})
    webhook.process.wait_for_output("a Kyverno policy is not supported")
    assert refusal(try_pod(cluster, prod, {})) == "[owner] the label owner is missing"
    mount.swap({"t.yaml": TEMPLATE, "c.yaml": yaml.safe_dump(requiring("owner", "warn"))})
    eventually(lambda: try_pod(cluster, prod, {}).status == 201, "the new constraint", pause=0.1)


def test_an_inventory_from_kubectl_is_read_and_followed(cluster, serve, scope, tmp_path):
    namespace = cluster.namespace(scope)
    cluster.must("POST", f"/api/v1/namespaces/{namespace}/pods", pod({"host": "a"}, name="first"))

    def listed():
        return {"pods.yaml": cluster.run("kubectl", "get", "pods", "-n", namespace, "-o", "yaml")}

    policies, inventory = Mount(tmp_path / "policies", {"u.yaml": UNIQUE_HOSTS}), Mount(tmp_path / "data", listed())
    serve("/v1/admit", f"--gatekeeper-policy={policies.path}", f"--gatekeeper-inventory={inventory.path}")
    wait_for_refusals(cluster, namespace, {"host": "a"})
    assert refusal(try_pod(cluster, namespace, {"host": "a"})) == "[hosts] first has that host"

    cluster.must("POST", f"/api/v1/namespaces/{namespace}/pods", pod({"host": "b"}, name="second"))
    inventory.swap(listed())
    wait_for_refusals(cluster, namespace, {"host": "b"})


def test_the_admission_sample_refuses_and_warns(cluster, serve, scope):
    namespace = cluster.namespace(scope)
    # The node policy shares the sample's package.
    serve("/validate", *(f"--admission-policy={ROOT / 'config' / folder}" for folder in ["admission", "nodes"]))
    wait_for_refusals(cluster, namespace, {})

    message = refusal(try_pod(cluster, namespace, {}, image="other.test/web:1"))
    assert "needs the label app.kubernetes.io/name" in message and "not from an approved registry" in message
    warned = try_pod(cluster, namespace, NAMED, image="registry.example.com/web")
    assert warned.status == 201 and "pin registry.example.com/web" in warned.warnings[0]
    assert try_pod(cluster, namespace, NAMED).warnings == []


def test_verify_ends_with_its_counts_and_exit_code(regogate_webhook, tmp_path):
    def verify(*paths):
        done = subprocess.run([regogate_webhook, "verify", *paths], capture_output=True, text=True, check=False)
        return done.returncode, done.stdout.splitlines()[-1]

    assert verify(SHIPPED / "suite.yaml") == (0, "5 passed, 0 failed")
    for name in ["required-labels.yaml", "pods-have-a-name.yaml", "cases"]:
        (tmp_path / name).symlink_to(SHIPPED / name)
    (tmp_path / "suite.yaml").write_text((SHIPPED / "suite.yaml").read_text().replace("must match", "other words"))
    assert verify(SHIPPED / "suite.yaml", tmp_path / "suite.yaml") == (1, "9 passed, 1 failed")
