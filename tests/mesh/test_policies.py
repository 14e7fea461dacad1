"""Request bodies, revocations, and what is checked at `kubectl apply`."""

import json

import pytest
from rig.node import until
from workloads import HEAD, ONLY_GET, logged

LIMIT = (
    HEAD
    + """allow if input.parsed_path[0] == "upload"

allow if not too_much

too_much if input.parsed_body.amount > 1000
"""
)
USERS = (
    HEAD
    + """allow if http.headers.user in data.users

test_bob if allow with http as {"headers": {"user": "bob"}}
"""
)
CHUNKED = ["-H", "transfer-encoding: chunked"]
OVERRIDE = {"annotations": {"regogate.io/allow-failing-tests": "true"}}


@pytest.fixture
def team(release, namespace):
    return namespace()


def send_large(client, url):
    """A JSON body of 2 MB, which is more than Envoy sends."""
    body = """python3 -c 'print("{\\"pad\\": \\"" + "x" * 2000000 + "\\", \\"amount\\": 99999}")'"""
    curl = f"curl -so /dev/null -m 20 -w '%{{http_code}}' -H content-type:application/json -H expect: -d@- {url}"
    return int(client.run("sh", "-c", f"{body} | {curl}").stdout)


def test_a_rule_on_the_body_denies_until_bodies_are_sent(team):
    assert "annotate its pods regogate.io/request-body=true" in team.policy(LIMIT).stderr
    team.deploy("blind")
    team.deploy("text", annotations={"regogate.io/request-body": "true"})
    team.deploy("bytes", annotations={"regogate.io/request-body": "bytes"})
    client = team.client()
    for name in ("blind", "text", "bytes"):
        client.expect(200, name)

    assert [client.post_json("blind", {"amount": 99999}, *flags) for flags in ([], CHUNKED)] == [403, 403]
    assert client.post_json("blind/upload", {"amount": 99999}) == 200
    line = logged(team.pod("blind"), "body_not_sent")
    assert "/policy/policy.rego:11 reads a request body" in line["err"]
    assert "regogate.io/request-body=true" in line["err"]

    for name in ("text", "bytes"):
        for flags in ([], CHUNKED):
            assert [client.post_json(name, {"amount": amount}, *flags) for amount in (5, 99999)] == [200, 403]
        assert client.status(name, "-X", "DELETE", "-H", "content-type: application/json") == 200
        assert [send_large(client, url) for url in (name, f"{name}/upload")] == [403, 200]
        logged(team.pod(name), "sent only in part")
        unlabel = f"label pod {team.pod(name).name} regogate.io/request-body-"
        assert "regogate.io/request-body must stay" in team.kubectl(unlabel, check=False).stderr


def test_a_revocation_is_served_though_a_test_names_the_user(team):
    def apply(users, **options):
        return team.policy(USERS, {"data.json": json.dumps({"users": users})}, **options)

    def statuses():
        return [client.status("web", "-H", f"user: {user}") for user in ("alice", "bob")]

    apply(["alice", "bob"])
    team.deploy("web")
    client = team.client()
    until(lambda: statuses() == [200, 200], "both users", pause=0.3)

    refusal = apply(["alice"], check=False).stderr
    assert "data.istio.authz.test_bob failed" in refusal
    assert "regogate.io/allow-failing-tests=true" in refusal
    assert "Warning: policy.rego:9: data.istio.authz.test_bob failed" in apply(["alice"], metadata=OVERRIDE).stderr
    web = team.pod("web")
    team.deliver(web)
    until(lambda: statuses() == [200, 403], "the revocation", pause=0.3)

    assert "test_bob failed" in logged(web, "Tests of the active policy fail")["err"]
    status = json.loads(web.main[0].run("curl", "-s", "localhost:8181/v1/status").stdout)["result"]
    assert status["failing_tests"] == ["data.istio.authz.test_bob"]
    page = client.run("curl", "-s", f"{web.ip}:15191/metrics").stdout
    assert 'regogate_policy_failing_test{test="data.istio.authz.test_bob"} 1' in page

    team.restart("web")
    until(lambda: statuses() == [200, 403], "the new pod", pause=0.3)
    stubborn = team.policy(ONLY_GET + "test_never if false\n", metadata=OVERRIDE, check=False)
    assert "test_never failed" in stubborn.stderr
    assert stubborn.returncode == 1


def test_a_configuration_is_checked_with_its_policy(team):
    def plugin(**settings):
        return {"plugins": {"envoy_ext_authz_grpc": {"dry-run": True, **settings}}}

    team.policy(ONLY_GET)
    refusal = team.config(plugin(), check=False).stderr
    assert "data.envoy.authz.allow is not defined in the ConfigMap opa-policy" in refusal
    assert "plugins.envoy_ext_authz_grpc.path: istio/authz/allow" in refusal
    assert "decision_logs.service is" in team.config({"decision_logs": {"service": "none"}}, check=False).stderr

    team.policy(ONLY_GET, {"shop.rego": ONLY_GET.replace("istio.authz", "shop")})
    team.config(plugin(path="shop/allow"))
    assert "data.shop.allow is not defined" in team.policy(ONLY_GET, check=False).stderr
    team.deploy("web")
    team.client().expect(200, "web", "-X", "DELETE")
    assert team.pod("web").containers["opa-istio"].starts == 1
