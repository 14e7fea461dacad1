"""Policy ConfigMaps, refused at `kubectl apply` by the webhook that the chart installs."""

import base64
import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from bundling import build, write
from processes import eventually
from release import INJECTED, releasing
from reviewing import Webhook, review

GOOD = 'package istio.authz\n\ndefault allow := false\n\nallow if input.attributes.request.http.method == "GET"\n'
TYPO = GOOD + '\nallow if startwith(input.attributes.request.http.path, "/public")\n'
ELSEWHERE = GOOD.replace("authz", "auth")
ENDLESS = (
    GOOD
    + """
n := numbers.range(1, 5000)

test_endless if count([a | some a in n; some b in n; some c in n; a + b + c < 0]) == 0
"""
)
GREEDY = (
    GOOD
    + """
block := concat("", ["0123456789" | some _ in numbers.range(1, 10000)])

test_greedy if count([concat("", [block, format_int(i, 10)]) | some i in numbers.range(1, 100000)]) > 0
"""
)


def configmap(data, name="opa-policy", label=None, **fields):
    metadata = {"name": name, "labels": {"regogate.io/policy": label} if label else {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data, **fields}


@pytest.fixture(scope="module")
def release(cluster, spawn_for_module, tmp_path_factory):
    with releasing(cluster, spawn_for_module, tmp_path_factory.mktemp("release")) as release:
        release.install({})
        release.add_replicas(1)
        release.wait_until_validating(cluster.namespace(INJECTED))
        yield release


@pytest.fixture
def path(cluster, release):
    return f"/api/v1/namespaces/{cluster.namespace(INJECTED)}/configmaps"


def test_kubectl_shows_file_line_and_cause_and_the_stored_policy_stays(cluster, release):
    namespace = cluster.namespace(INJECTED)

    def apply(policy):
        return cluster.kubectl("apply", "-n", namespace, "-f-", stdin=json.dumps(configmap({"policy.rego": policy})))

    assert (apply(GOOD).returncode, apply(GOOD + "# edited\n").stderr) == (0, "")
    refused = apply(TYPO)
    assert refused.returncode == 1
    assert "the policy would not load: policy.rego:7: rego_type_error: undefined function startwith" in refused.stderr
    stored = cluster.must("GET", f"/api/v1/namespaces/{namespace}/configmaps/opa-policy")
    assert stored["data"] == {"policy.rego": GOOD + "# edited\n"}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (configmap({"policy.rego": GOOD + "allow if {\n"}), "rego_parse_error"),
        (
            configmap({"policy.rego": GOOD, "a_test.rego": "package a\n\ntest_open if data.istio.authz.allow\n"}),
            "a_test.rego:3: data.a.test_open failed",
        ),
        (configmap({"policy.rego": GOOD, "data.json": '{"a": }'}), "data.json"),
        (configmap({}, binaryData={"policy.rego": base64.b64encode(TYPO.encode("utf-16")).decode()}), "UTF-8"),
        (configmap({"data.yaml": "a: ["}, "labelled", "true"), "data.yaml"),
        (configmap({"policy.rego": TYPO}, label="flase"), "policy.rego:7"),
        (configmap({"orders.rego": TYPO}, "orders"), "label it regogate.io/policy=false"),
    ],
    ids=["syntax", "test", "data", "binary", "labelled", "mislabelled", "another name"],
)
def test_what_a_sidecar_would_refuse_is_refused(cluster, path, manifest, cause):
    reply = cluster.call("POST", path, manifest)
    assert reply.status == 400
    assert cause in reply.body["message"]


@pytest.mark.parametrize(
    "manifest",
    [
        configmap({"policy.rego": "\ufeff" + GOOD.replace("\n", "\r\n"), "README.md": "{"}),
        configmap({"policy.rego": GOOD + "test_data if data.a == [1]\n", "data.yaml": "a: [1]"}),
        configmap({"policy.rego": TYPO}, label="false"),
        configmap({"policy.rego": TYPO}, "conftest", "false"),
        configmap({"settings.json": "{"}, "application"),
    ],
    ids=["from Windows", "tested", "opted out", "another tool's", "no policy"],
)
def test_the_rest_passes(cluster, path, manifest):
    reply = cluster.call("POST", path, manifest)
    assert (reply.status, reply.warnings) == (201, []), reply.body


def test_a_mistake_is_a_warning_and_data_that_a_bundle_could_supply_is_none(cluster, release):
    namespace = cluster.namespace(INJECTED)
    policy = GOOD + "allow if input.attributes.source.principle\nallow if data.open\n"

    def warnings(text):
        done = cluster.kubectl("apply", "-n", namespace, "-f-", stdin=json.dumps(configmap({"policy.rego": text})))
        assert done.returncode == 0, done.stderr
        return done.stderr.splitlines()

    member, data = warnings(policy)
    assert member.startswith("Warning: policy.rego:6: Envoy's input has no input.attributes.source.principle: use ")
    assert data.startswith("Warning: policy.rego:7: no rule or data file defines data.open")
    config = "services: {main: {url: 'http://127.0.0.1:1'}}\nbundles: {more: {service: main}}"
    cluster.configmap(namespace, "opa-istio-config", {"config.yaml": config})
    assert warnings(policy + "# edited\n") == [member]


def test_the_configmap_of_a_folder_is_stored_as_printed_and_passes_its_tests(cluster, release, regogate, tmp_path):
    policy = GOOD + '\ntest_data if data.rbac.on == ["no", "é\u2028"]\ntest_packed if data.access.revision == "1"\n'
    folder = write(tmp_path / "policy", {"a b/policy.rego": policy, "rbac/on/data.yaml": '- no\n- "é\\u2028"\n'})
    tarball = build(tmp_path, "1")
    (folder / "packed.tar.gz").write_bytes(tarball)
    namespace = cluster.namespace(INJECTED)
    printed = subprocess.run([regogate, "configmap", folder, "-n", namespace], capture_output=True, check=True)
    applied = cluster.kubectl("apply", "-f-", stdin=printed.stdout.decode())
    assert (applied.returncode, applied.stderr) == (0, "")
    stored = cluster.must("GET", f"/api/v1/namespaces/{namespace}/configmaps/opa-policy")
    assert (sorted(stored["data"]), stored["data"]["a_b.policy.rego"]) == (
        ["a_b.policy.rego", "rbac.on.data.yaml"],
        policy,
    )
    assert base64.b64decode(stored["binaryData"]["packed.tar.gz"]) == tarball


def test_a_policy_must_define_its_decision(cluster, path):
    def refusal(data, decision=None):
        manifest = configmap(data)
        manifest["metadata"]["annotations"] = {} if decision is None else {"regogate.io/decision": decision}
        reply = cluster.call("POST", f"{path}?dryRun=All", manifest)
        return reply.body["message"] if reply.status != 201 else reply.warnings

    assert "data.istio.authz.allow is not defined" in refusal({"policy.rego": ELSEWHERE})
    assert "regogate.io/decision" in refusal({"policy": GOOD})
    assert "data.shop.allow is not defined" in refusal({"policy.rego": GOOD}, "shop/allow")
    assert "regogate.io/decision is empty" in refusal({"policy.rego": GOOD}, "")
    assert refusal({"policy.rego": ELSEWHERE}, "/istio/auth/allow") == []
    assert refusal({}, "none") == []


def test_other_rego_needs_no_decision_but_may_not_lose_one(cluster, path):
    reply = cluster.call("POST", path, configmap({"policy.rego": ELSEWHERE}, "orders"))
    assert reply.status == 201
    assert "data.istio.authz.allow is not defined" in reply.warnings[0]
    edits = [{"data": {"policy.rego": policy}} for policy in (ELSEWHERE + "# edited\n", GOOD, ELSEWHERE)]
    assert [cluster.call("PATCH", f"{path}/orders", edit).status for edit in edits] == [200, 200, 400]


def test_an_unlabelled_namespace_is_not_checked_and_its_broken_policy_can_be_mended(cluster, release):
    namespace = cluster.namespace({})
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    cluster.must("POST", path, configmap({"policy.rego": TYPO}))
    cluster.prepare(namespace, INJECTED)
    release.wait_until_validating(namespace)
    cluster.must("PATCH", f"{path}/opa-policy", {"metadata": {"annotations": {"a": "b"}}})
    assert cluster.call("PATCH", f"{path}/opa-policy", {"data": {"more.rego": "package more"}}).status == 400
    cluster.must("PATCH", f"{path}/opa-policy", {"data": {"policy.rego": GOOD}})


def test_with_the_webhook_down_only_policies_are_refused(cluster, release, path):
    release.service.ready = []
    release.replicas[0].process.stop()
    try:
        eventually(lambda: cluster.call("POST", f"{path}?dryRun=All", configmap({})).status == 500, "a refusal")
        assert cluster.call("POST", path, configmap({}, "labelled", "true")).status == 500
        cluster.must("POST", path, configmap({"a": "b"}, "application"))
        cluster.must("POST", path, {"metadata": {"generateName": "empty-"}})
        cluster.must("POST", path, configmap({"a.rego": GOOD}, "conftest"))
        cluster.must("POST", path, configmap({"a.rego": GOOD}, label="false"))
    finally:
        release.add_replicas(1)


def check(webhook, policy, namespace="shop"):
    """The refusal, or None."""
    asked = review(configmap({"policy.rego": policy}), namespace=namespace)
    response = webhook.ask(asked, "/validate-configmap")["response"]
    return None if response["allowed"] else response["status"]["message"]


def test_the_decision_can_be_named_for_the_whole_mesh(spawn, tmp_path):
    webhook = Webhook(spawn, tmp_path, "--validate-configmaps", "--configmap-decision=istio/auth/allow")
    assert check(webhook, ELSEWHERE) is None
    assert "data.istio.auth.allow is not defined" in check(webhook, GOOD)


def test_a_tenants_rego_reaches_no_network_and_no_environment(spawn, tmp_path):
    webhook = Webhook(spawn, tmp_path, "--validate-configmaps", env={"HIDDEN": "from-the-webhook"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        send = f'http.send({{"method": "GET", "url": "http://127.0.0.1:{server.getsockname()[1]}"}})'
        assert "http.send may not be called here" in check(webhook, f"{GOOD}test_send if {send}\n")
        assert check(webhook, f"{GOOD}allow if {send}.status_code == 200\n") is None
        assert check(webhook, f'{GOOD}test_mocked if {send}.body == 1 with http.send as {{"body": 1}}\n') is None
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "may not be called here" in check(webhook, GOOD + 'test_name if net.lookup_ip_addr("127.0.0.1")\n')
    assert check(webhook, GOOD + "test_nothing_to_see if opa.runtime() == {}\n") is None


def test_a_check_is_stopped_at_its_time_limit_and_holds_up_no_other_namespace(spawn, tmp_path):
    webhook = Webhook(spawn, tmp_path, "--validate-configmaps", "--configmap-time-limit=3")
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(check, webhook, ENDLESS)
        assert check(webhook, GOOD, "other") is None
        assert "took longer than the limit of 3s" in endless.result()
    assert check(webhook, GOOD) is None


def test_a_check_is_stopped_at_its_memory_limit(spawn, tmp_path):
    flags = "--validate-configmaps", "--configmap-memory-limit=192", "--configmap-time-limit=30"
    webhook = Webhook(spawn, tmp_path, *flags)
    assert "more memory than the limit of 192 MiB" in check(webhook, GREEDY)
    assert check(webhook, GOOD) is None


def configuration(text, name="opa-istio-config", key="config.yaml", labels=None):
    return {"metadata": {"name": name, "labels": labels or {}}, "data": {key: text}}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (configuration("plugins: ["), "config.yaml"),
        (configuration("discovery: {name: a}"), "discovery.service is needed"),
        (configuration("plugins: {envoy_ext_authz_grpc: {path: shop/allow}}"), "data.shop.allow is not defined"),
        (configuration("plugins: {envoy.ext_authz.grpc: {dry-run: true}}"), "data.envoy.authz.allow is not defined"),
        (configuration("plugins: {envoy_ext_authz_grpc: {proto-descriptor: /config/a.pb}}"), "a.pb"),
        (configuration("services: {s: {url: 'http://s'}}\nbundles: {b: {}}\nkeys: {k: {key: x}}"), "not a PEM key"),
        (configuration("services: {s: {url: 'https://s', tls: {ca_cert: /config/ca.pem}}}"), "ca.pem"),
        (configuration("bundles: {b: {resource: 'file:///config/b.tar.gz'}}"), "b.tar.gz"),
        (configuration("services: {s: {url: '${URL}'}}\nbundles: {b: {}}"), "regogate.io/policy=false"),
        (configuration("limits: 3", "mine", labels={"regogate.io/config": "true"}), "limits must be a mapping"),
    ],
    ids=["syntax", "setting", "path", "no path", "descriptor", "key", "authority", "bundle", "variables", "labelled"],
)
def test_a_configuration_that_would_stop_new_pods_is_refused(cluster, path, manifest, cause):
    cluster.must("POST", path, configmap({"policy.rego": GOOD}))
    reply = cluster.call("POST", path, manifest)
    assert reply.status == 400
    assert "the configuration would not load" in reply.body["message"]
    assert cause in reply.body["message"]


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (configuration("\ufeffdecision_logs:\r\n  console: true\r\n"), None),
        (configuration("services: {s: {url: 'http://s'}}\nbundles: {b: {}}\nplugins: {}"), None),
        (configuration("decision_log: {console: true}"), 'did you mean \\"decision_logs'),
        (configuration("labels: {}", key="config.yml"), "has no key config.yaml"),
    ],
    ids=["from Windows", "bundles", "misspelt", "misnamed"],
)
def test_other_configurations_pass(cluster, path, manifest, warning):
    cluster.must("POST", path, configmap({"policy.rego": GOOD}))
    reply = cluster.call("POST", path, manifest)
    assert reply.status == 201, reply.body
    assert [warning in text for text in reply.warnings] == ([True] if warning else [])


def test_a_policy_is_held_to_the_decision_of_the_stored_configuration(cluster, path):
    cluster.must("POST", path, configuration("plugins: {envoy_ext_authz_grpc: {path: istio/auth/allow}}"))
    refused = cluster.call("POST", path, configmap({"policy.rego": GOOD}))
    assert "data.istio.auth.allow is not defined" in refused.body["message"]
    cluster.must("POST", path, configmap({"policy.rego": ELSEWHERE}))
