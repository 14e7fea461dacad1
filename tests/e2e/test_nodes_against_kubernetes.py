"""config/nodes in one API server, held against the Node authorizer and NodeRestriction in another."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import running
from mounts import Mount
from node_requests import CONTAINER, NODE_WRITES, NODES, OWN_UID, POD_WRITES, PODS, READS, Request, eviction, mirror
from processes import ROOT, eventually
from reviewing import Webhook, validating

RBAC = "/apis/rbac.authorization.k8s.io/v1"
RESOURCES = ["nodes", "nodes/status", "pods", "pods/status", "pods/eviction", "pods/binding"]


def populate(cluster):
    """RBAC lets nodes write anything, so that admission alone decides. It lets only the group `readers` read."""
    cluster.prepare("default", {})
    for group, verbs in [("system:nodes", ["create", "patch", "delete"]), ("readers", ["get", "list", "watch"])]:
        metadata, rule = {"name": f"test-{verbs[0]}"}, {"apiGroups": [""], "resources": RESOURCES, "verbs": verbs}
        cluster.must("POST", f"{RBAC}/clusterroles", {"metadata": metadata, "rules": [rule]})
        binding = {"roleRef": {"kind": "ClusterRole", **metadata}, "subjects": [{"kind": "Group", "name": group}]}
        cluster.must("POST", f"{RBAC}/clusterrolebindings", {"metadata": metadata, **binding})
    for name in "ab":
        labels = {"node-restriction.kubernetes.io/pool": "public"}
        cluster.must("POST", NODES, {"metadata": {"name": name, "labels": labels}})
    for name, node in [("mine", "a"), ("theirs", "b"), ("pending", "")]:
        cluster.must("POST", PODS, {"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [CONTAINER]}})


def is_allowed(cluster, request, group="system:nodes"):
    uid = cluster.must("GET", f"{NODES}/a")["metadata"]["uid"]
    body = json.loads(json.dumps(request.body).replace(OWN_UID, uid))
    path = request.path if request.method == "GET" else f"{request.path}?dryRun=All"
    headers = {"Impersonate-User": request.user, "Impersonate-Group": group}
    reply = cluster.call(request.method, path, body, headers=headers)
    assert reply.status in (200, 201, 403) and "gave no answer" not in str(reply.body), (request, reply.body)
    return reply.status != 403


def settle(cluster):
    """Waits for the caches of authorization and admission."""
    probes = [eviction(False, "theirs"), eviction(True, "mine"), Request(True, "GET", f"{PODS}/mine"), mirror(True)]
    eventually(lambda: all(is_allowed(cluster, one) == one.allowed for one in probes), "the caches", 60, 0.2)
    eventually(lambda: is_allowed(cluster, Request(True, "GET", NODES, user="anyone"), "readers"), "RBAC", 60, 0.2)


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    flags = ["--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"]
    with running(tmp_path_factory.mktemp("kubernetes"), *flags) as cluster:
        populate(cluster)
        settle(cluster)
        yield cluster


@pytest.fixture(scope="module")
def ours(tmp_path_factory, spawn_for_module):
    folder = tmp_path_factory.mktemp("ours")
    data = Mount(folder / "data", {"objects.yaml": "items: []\n"})
    paths = [ROOT / "config/nodes", data.path]
    flags = [f"--{kind}-policy={path}" for kind in ["admission", "authorization"] for path in paths]
    webhook = Webhook(spawn_for_module, folder, *flags)

    (folder / "ca.crt").write_text(webhook.ca)
    server = {"server": webhook.url("/authorize"), "certificate-authority": str(folder / "ca.crt")}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "regogate", "cluster": server}],
        "contexts": [{"name": "regogate", "context": {"cluster": "regogate"}}],
        "current-context": "regogate",
    }
    (folder / "webhook.kubeconfig").write_text(json.dumps(kubeconfig))
    flags = [
        "--authorization-mode=Webhook,RBAC",
        f"--authorization-webhook-config-file={folder / 'webhook.kubeconfig'}",
        "--authorization-webhook-version=v1",
        "--authorization-webhook-cache-unauthorized-ttl=1ms",
    ]
    resources = ["nodes/*", "pods/*"]
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["*"]}]
    with running(folder, *flags) as cluster, validating(cluster, webhook, "/validate", rules):
        populate(cluster)
        data.swap({"objects.yaml": cluster.run("kubectl", "get", "nodes,pods", "-A", "-o", "yaml")})
        settle(cluster)
        yield cluster


@pytest.mark.parametrize("table", [READS, NODE_WRITES, POD_WRITES], ids=["reads", "node-writes", "pod-writes"])
def test_both_answer_as_the_table_says(kubernetes, ours, table):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda one: (is_allowed(kubernetes, one), is_allowed(ours, one), one), table))
    assert [row for row in answers if not row[0] == row[1] == row[2].allowed] == []


def test_a_denial_beats_rbac_and_no_opinion_leaves_it_to_rbac(ours):
    def status(user):
        attributes = {"verb": "list", "resource": "pods"}
        spec = {"user": user, "groups": ["system:nodes", "readers"], "resourceAttributes": attributes}
        return ours.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"]

    assert status("not-a-node")["allowed"]
    denied = status("system:node:a")
    assert (denied["allowed"], denied["denied"]) == (False, True) and "only its own pods" in denied["reason"]
