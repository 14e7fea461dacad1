"""The Data API, held against OPA's, and `ask --explain`."""

import gzip
import json
import subprocess
from urllib.parse import quote

import pytest
from processes import free_port, http_status, tool
from sidecar import SAMPLE, Envoy, Sidecar, request

POLICY = """package envoy.authz
allow if input.user == "ana"
echo := input
list := [{"a": 1}, {"b"}]
numbered := {1: "one"}
conflict := 1 if input.twice
conflict := 2 if input.twice
double(x) := 2 * x
bytes := hex.encode(input)
small if input <= 100
"""
DATA = {"users": {"a/b": 1, "7": ["x", "y"], "é ü": 2, "\U0010ffc3\U0010ffa9": 3}}
ANA = b'{"input": {"user": "ana"}}'
CALLS = [
    ("POST", "/v1/data/envoy/authz/allow", {}, ANA),
    ("POST", "/v1/data/envoy/authz/allow", {}, b'{"input": {}}'),
    ("POST", "/v1/data/envoy/authz/allow?pretty=true", {}, b""),
    ("POST", "/v1/data/envoy/authz/echo", {}, b'{"user": "ana"}'),
    ("POST", "/v1/data/envoy/authz/echo", {}, b'{"input": null}'),
    ("POST", "/v1/data/envoy/authz/echo", {}, b'{"input": [false, 12345678901234567890, 1.5]}'),
    ("POST", "/v1/data/envoy/authz/echo", {"content-type": "application/x-yaml"}, b"input:\r\n  a: [1]\r\n"),
    ("POST", "/v1/data/envoy/authz/allow", {"content-encoding": "gzip"}, gzip.compress(ANA)),
    ("POST", "/v1/data/envoy", {}, ANA),
    ("POST", "/v1/data", {}, ANA),
    ("POST", "/v1/data/envoy/authz/allow", {}, b'{"input": '),
    ("POST", "/v1/data/envoy/authz/allow", {}, b"[1]"),
    ("POST", "/v1/data/envoy/authz/conflict", {}, b'{"input": {"twice": true}}'),
    ("GET", "/v1/data/envoy/authz/allow?input=" + quote('{"user": "ana"}'), {}, None),
    ("GET", "/v1/data/envoy/authz/list/0/a", {}, None),
    ("GET", "/v1/data/envoy/authz/list/1/b", {}, None),
    ("GET", "/v1/data/users/7/2", {}, None),
    ("GET", "/v1/data/envoy/authz/numbered/1", {}, None),
    ("GET", "/v1/data/users/a%2Fb", {}, None),
    ("GET", "/v1/data/users/7/1", {}, None),
    ("GET", "/v1/data/users/" + quote("é ü"), {}, None),
    ("GET", "/v1/data/users/" + quote("\U0010ffc3\U0010ffa9"), {}, None),
    ("POST", "/v1/data/envoy/authz/bytes", {}, rb'{"input": "\udbff\udfc3\udbff\udfa9"}'),
    ("POST", "/v1/data/envoy/authz/small", {}, b'{"input": 100.00000000000000001}'),
    ("GET", "/v1/data/nothing/here", {}, None),
    ("POST", "/v0/data/envoy/authz/allow", {}, b'{"user": "ana"}'),
    ("POST", "/v0/data/envoy/authz/allow", {}, b"{}"),
    ("POST", "/v0/data/envoy/authz/list", {}, b""),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    (folder / "policy.rego").write_text(POLICY)
    (folder / "data.json").write_text(json.dumps(DATA))
    return folder


@pytest.fixture(scope="module")
def sidecar(spawn_for_module, folder):
    return Sidecar(spawn_for_module, ["--set=server.decoding.max_length=10000", folder])


def test_answers_are_opas(spawn, sidecar, folder):
    port = free_port()
    opa = spawn([tool("opa"), "run", "--server", "--disable-telemetry", f"--addr=127.0.0.1:{port}", folder])
    opa.wait_until(lambda: http_status(f"http://127.0.0.1:{port}/health") == 200, "health")

    def answer(port, call):
        reply = request(port, *call)
        return call, reply.status, json.loads(reply.body) if reply.status == 200 else json.loads(reply.body)["code"]

    assert [answer(sidecar.http_port, call) for call in CALLS] == [answer(port, call) for call in CALLS]


def test_a_path_is_keys_and_never_rego(sidecar):
    for path in ['users"]["7', "users[x]", "envoy.authz.list"]:
        assert sidecar.request("GET", f"/v1/data/{quote(path)}").json() == {}


def test_nothing_can_be_written(sidecar):
    for method in ["PUT", "PATCH", "DELETE"]:
        assert sidecar.request(method, "/v1/data/users", body=b"{}").status == 405
    assert sidecar.request("PUT", "/v1/policies/a", body=b"package a").status == 405
    for path in ["/v1/query", "/v1/compile"]:
        assert {sidecar.request(method, path, body=b"{}").status for method in ["PUT", "POST"]} == {404}
    assert sidecar.request("GET", "/v1/data/users").json() == {"result": DATA["users"]}


def test_a_body_past_a_limit_is_refused_by_name(sidecar):
    for headers, body, status, cause in [
        ({}, b" " * 10_001, 413, "server.decoding.max_length"),
        ({"content-encoding": "gzip"}, gzip.compress(b" " * 1_000_000), 413, "server.decoding.gzip.max_length"),
        ({}, b"[" * 5000, 400, "nested more than 256 levels"),
    ]:
        reply = sidecar.request("POST", "/v1/data/users", headers, body)
        assert (reply.status, cause in reply.body.decode()) == (status, True), reply


def test_explain_names_the_line_but_never_through_envoy(spawn, regogate, tmp_path):
    sidecar = Sidecar(spawn, SAMPLE)
    addresses = [f"--addr=127.0.0.1:{sidecar.grpc_port}", f"--http-addr=127.0.0.1:{sidecar.http_port}"]

    def ask(*request):
        command = [regogate, "ask", "--explain", *addresses, *request, "-H", "authorization: Bearer alice-token"]
        asked = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        return asked.returncode, asked.stdout

    code, output = ask("POST", "/orders")
    assert code == 1 and output.startswith("DENIED 403"), output
    assert "policy.rego:20" in output and "http.method in methods[user.role]" in output and '"POST"' in output
    code, output = ask("GET", "/orders")
    assert code == 0 and "policy.rego:" in output
    assert "The policy was not asked: the path has a . or .. segment." in ask("GET", "/a/../b")[1]

    # Even an Envoy that lets everything through to the HTTP port.
    open_to_all = Sidecar(spawn, [*SAMPLE, "--set=plugins.envoy_ext_authz_grpc.dry-run=true"])
    envoy = Envoy(spawn, tmp_path, open_to_all.grpc_port, sidecar.http_port)
    assert (envoy.request("GET", "/health").status, envoy.request("POST", "/v1/explain").status) == (200, 403)
