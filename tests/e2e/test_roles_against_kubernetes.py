"""config/rbac, held against an API server's access reviews, with kube-controller-manager aggregating."""

import json
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from cluster import direct_environment, running
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest
from generated_roles import API, NAMESPACES, Generator, named
from processes import ROOT, eventually, tool
from sidecar import Sidecar

RBAC = f"/apis/{API}/v1"
LIBRARY = ROOT / "config/rbac"
QUESTIONS = 1000
ASKING = """package asking

result.answers := [answer(question) | some question in input.questions]

result.rules := data.kubernetes.aggregation.rules

result.faults := data.kubernetes.validity.faults

answer(question) if data.kubernetes.roles.allows(question) else := false
"""


def create(cluster, item):
    namespace = item["metadata"]["namespace"]
    cluster.must("POST", f"{RBAC}{f'/namespaces/{namespace}' if namespace else ''}/{item['kind'].lower()}s", item)


def kubernetes_allows(cluster, question):
    review = cluster.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": question})
    return review["status"]["allowed"]


def as_set(rules):
    return {json.dumps(rule, sort_keys=True) for rule in rules or []}


def cluster_roles(cluster, selector):
    forms = {"In": "{0} in ({1})", "NotIn": "{0} notin ({1})", "Exists": "{0}", "DoesNotExist": "!{0}"}
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", []):
        terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values", []))))
    return cluster.must("GET", f"{RBAC}/clusterroles?labelSelector={quote(','.join(terms))}")["items"]


def rules_by_role(cluster):
    return {role["metadata"]["name"]: as_set(role["rules"]) for role in cluster_roles(cluster, {})}


def is_aggregated(cluster):
    """Whether the controller has nothing left to do. The API server does the selecting."""
    rules = rules_by_role(cluster)
    for role in cluster_roles(cluster, {}):
        if selectors := role.get("aggregationRule", {}).get("clusterRoleSelectors"):
            name = role["metadata"]["name"]
            sources = {one["metadata"]["name"] for selector in selectors for one in cluster_roles(cluster, selector)}
            if rules[name] != set().union(*(rules[source] for source in sources - {name})):
                return False
    return True


def aggregate(cluster, spawn):
    flags = ["--controllers=clusterrole-aggregation-controller", "--leader-elect=false", "--secure-port=0"]
    command = [tool("kube-controller-manager"), f"--kubeconfig={cluster.admin}", *flags]
    controller = spawn(command, env=direct_environment())
    controller.wait_until(lambda: is_aggregated(cluster), "aggregation", 180)
    controller.stop()

    # The authorizer's caches are filled in order, so one that has a new object has all the others.
    for kind, namespace in [("ClusterRole", None), ("Role", "shop")]:
        user = str(uuid.uuid4())
        create(cluster, named(kind, user, namespace, rules=[{"verbs": ["x"], "apiGroups": [""], "resources": ["x"]}]))
        fields = {"roleRef": {"kind": kind, "name": user}, "subjects": [{"kind": "User", "name": user}]}
        create(cluster, named(f"{kind}Binding", user, namespace, **fields))
        question = {"user": user, "resourceAttributes": {"verb": "x", "resource": "x", "namespace": "shop"}}
        eventually(lambda question=question: kubernetes_allows(cluster, question), "the authorizer")


@pytest.fixture
def own_cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("roles")) as cluster:
        yield cluster


def test_the_library_agrees_with_access_reviews(own_cluster, regogate, spawn, tmp_path):
    cluster, generator = own_cluster, Generator(8)
    for namespace in NAMESPACES:
        cluster.must("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    for item in generator.objects():
        create(cluster, item)
    questions = [generator.question() for _ in range(QUESTIONS)]
    (tmp_path / "input.json").write_text(json.dumps({"questions": questions}))
    (tmp_path / "asking.rego").write_text(ASKING)

    def compare():
        # The library gets the roles before the controller does: empty, written by hand, or out of date.
        kinds = "clusterroles,clusterrolebindings,roles,rolebindings"
        (tmp_path / "roles.yaml").write_text(cluster.run("kubectl", "get", kinds, "-A", "-o", "yaml"))
        files = [LIBRARY / f"{name}.rego" for name in ["loaded", "aggregation", "roles", "validity"]]
        files += [tmp_path / "roles.yaml", tmp_path / "asking.rego"]
        command = [regogate, "eval", "-fraw", "-i", tmp_path / "input.json", *(f"--data={file}" for file in files)]
        ours = json.loads(subprocess.run([*command, "data.asking.result"], stdout=subprocess.PIPE, check=True).stdout)
        assert ours["faults"] == []
        assert not is_aggregated(cluster)

        before = rules_by_role(cluster)
        aggregate(cluster, spawn)
        after = rules_by_role(cluster)
        assert {name: as_set(rules) for name, rules in ours["rules"].items()} == {name: after[name] for name in before}
        with ThreadPoolExecutor(8) as pool:
            theirs = list(pool.map(lambda question: kubernetes_allows(cluster, question), questions))
        assert [row for row in zip(ours["answers"], theirs, questions, strict=True) if row[0] != row[1]] == []
        print(f"{sum(theirs)} of {QUESTIONS} are allowed")
        assert 0.1 < sum(theirs) / QUESTIONS < 0.9, "the questions must not all have one answer"
        return sum(theirs)

    allowed = compare()
    cluster.must("DELETE", f"{RBAC}/clusterroles?labelSelector=kept=no")
    assert compare() < allowed


def test_the_sample_guards_a_sidecar(spawn):
    sidecar = Sidecar(spawn, ["--set=plugins.envoy_ext_authz_grpc.path=istio/authz/allow", LIBRARY])

    def is_allowed(caller, method, path):
        request = CheckRequest()
        request.attributes.source.principal = caller and f"spiffe://cluster.local/ns/{caller}"
        request.attributes.request.http.method, request.attributes.request.http.path = method, path
        return sidecar.check(request.SerializeToString()).status.code == 0

    assert is_allowed("shop/sa/frontend", "POST", "/orders?draft=1")
    assert is_allowed("reports/sa/any", "GET", "/orders/7")
    assert not is_allowed("reports/sa/any", "POST", "/orders")
    assert not is_allowed("shop/sa/frontend", "GET", "/orders/..%2Fadmin")
    assert not is_allowed("shop/sa/backend", "GET", "/orders")
    assert not is_allowed("", "GET", "/orders")
