"""docs/troubleshooting.md: from a caller's 403 to the policy's line, with nothing but the sidecar's log."""

import json
import re

import pytest
from installing import blocks
from issuer import Issuer
from rig.node import until
from workloads import MESHED, Store, log_lines, logged, manifest

PAGE = "troubleshooting.md"


@pytest.fixture(scope="module")
def issuer(lasting_namespace):
    home = lasting_namespace(MESHED)
    issuer = Issuer(f"http://store.{home.name}")
    Store(home, issuer.documents())
    return issuer


def serve(team, issuer_url):
    """The page's policy, in front of a workload."""
    [policy] = blocks(PAGE, "rego")
    team.policy(policy, {"data.json": json.dumps({"issuer": issuer_url})})
    team.deploy("web")
    return team.client()


def line_of_denial(team, client, token):
    def denial():
        reply = client.run("curl", "-si", "-m", "20", "-H", f"authorization: Bearer {token}", "web/orders/7").stdout
        return reply if "x-decision-id" in reply else None

    reply = until(denial, "a denial from the policy", 90, 0.3)
    head, _, body = reply.replace("\r", "").partition("\n\n")
    assert (head.split()[1], body) == ("403", "")
    decision_id = re.search(r"^x-decision-id: (\S+)", head, re.MULTILINE)[1]

    def lines():
        return [line for line in log_lines(team.pod("web")) if line.get("decision_id") == decision_id]

    [line] = until(lambda: [line for line in lines() if line["msg"] != "Decision Log"], "the denial's line")
    assert (line["method"], line["path"]) == ("GET", "/orders/7")
    assert line["caller"] == f"spiffe://cluster.local/ns/{team.name}/sa/default"
    assert token not in team.pod("web").containers["opa-istio"].output()
    return line


def is_on_the_page(reason):
    """There a reason is broken over lines."""
    return reason in [" ".join(block.split()) for block in blocks(PAGE, "text")]


def test_an_expired_token_and_a_missing_role(release, namespace, issuer):
    team = namespace()
    team.config({"decision_logs": {"console": True}})
    client = serve(team, issuer.url)
    client.expect(200, "web/orders/7", "-H", f"authorization: Bearer {issuer.token(roles=['clerk'])}")
    labels = logged(team.pod("web"), "Decision Log")["labels"]
    assert (labels["pod"], labels["namespace"]) == (team.pod("web").name, team.name)

    expired = line_of_denial(team, client, issuer.token(roles=["clerk"], exp=1))["reason"]
    assert expired.startswith("io.jwt.decode_verify: expired; ")
    assert is_on_the_page(expired), expired

    missing = line_of_denial(team, client, issuer.token(roles=["guest"]))["reason"]
    assert missing.startswith('/policy/policy.rego:9: allow failed at `"clerk" in claims.roles`')
    assert is_on_the_page(missing), missing


def test_an_issuer_that_is_down(release, namespace):
    team = namespace()
    team.apply(manifest("Service", "login", {"selector": {"app": "gone"}, "ports": [{"name": "http", "port": 80}]}))
    issuer = Issuer(f"http://login.{team.name}")
    client = serve(team, issuer.url)

    reason = line_of_denial(team, client, issuer.token(roles=["clerk"]))["reason"]
    assert reason.startswith(f"http.send to login.{team.name}: status 503; ")
    assert is_on_the_page(reason.replace(f"login.{team.name}", "id.example.com")), reason
