"""Policy and data written through the API, held against OPA's."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from bundling import Server, build, configure, write
from certificates import self_signed
from cryptography import x509
from pairs import Opa, assert_alike, send
from processes import accepts, binary, eventually, free_port, tool
from sidecar import Sidecar, check_request, config_arguments

WRITES = "--set=server.allow_writes=true"
ANY_GRPC_PORT = "--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:0"
BY_POLICY = ["--authentication=token", "--authorization=basic"]
ADMIN = {"authorization": "Bearer admin-token"}
BY_PATH = "package envoy.authz\n\nallow if data.open[input.attributes.request.http.path]\n"
AUTHZ = """package system.authz

default allow := false

allow if input.path[0] in {"health", "metrics"}

allow if data.tokens[input.identity]
"""
RELOADS = 'regogate_policy_reloads_total{result="loaded"}'


def patch(op: str, path: str, *value) -> dict:
    return {"op": op, "path": path} | ({"value": value[0]} if value else {})


def is_allowed(sidecar: Sidecar, path: str = "/") -> bool:
    return sidecar.check(check_request(path)).status.code == 0


def message(reply) -> str:
    return json.loads(reply.body)["message"]


DATA_CALLS = [
    ("PUT", "/v1/data/a/b", {"list": [1, 2], "n": 12345678901234567890, "x/y": {"~": 1}}),
    ("PUT", "/v1/data/a/b", 1, {"if-none-match": "*"}),
    ("PUT", "/v1/data/a/b/list/0", 1, {"if-none-match": "*"}),
    ("PUT", "/v1/data/a/c", "null", {"if-none-match": "*"}),
    ("PUT", "/v1/data/a/b/n/under", 1),
    ("PUT", "/v1/data/a/b/list/0", 0),
    ("PUT", "/v1/data/a/b/list/9", 0),
    ("PUT", "/v1/data/a/k%2F%C3%A9%20", True),
    ("PUT", "/v1/data/a/7", "7"),
    ("PUT", "/v1/data/a/d", "{"),
    ("PUT", "/v1/data/a/d", ""),
    ("PUT", "/v1/data", [1]),
    (
        "PATCH",
        "/v1/data/a/b",
        [patch("add", "/list/-", 3), patch("replace", "list/0", {}), patch("remove", "/x~1y/~0")],
    ),
    ("PATCH", "/v1/data/a", [patch("add", "/new", 1), patch("remove", "/missing")]),
    ("PATCH", "/v1/data/a", [patch("replace", "/missing", 1)]),
    ("PATCH", "/v1/data/a", [patch("add", "/missing/under", 1)]),
    ("PATCH", "/v1/data/a", [patch("add", "/nothing")]),
    ("PATCH", "/v1/data/a", [patch("move", "/b", 1)]),
    ("PATCH", "/v1/data/a", patch("add", "/e", 1)),
    ("PATCH", "/v1/data/a", []),
    ("PATCH", "/v1/data/a", "null"),
    ("PATCH", "/v1/data/a", [{"Op": "add", "Path": "/capitals", "Value": 1}]),
    ("PATCH", "/v1/data/whole", [patch("add", "/", {"k": 1})]),
    ("PATCH", "/v1/data", [patch("add", "/top", 1), patch("add", "/from_file/added", 2)]),
    ("DELETE", "/v1/data/a/b/list/1"),
    ("DELETE", "/v1/data/a/b/list/3"),
    ("DELETE", "/v1/data/a/missing"),
    ("DELETE", "/v1/data/from_file/kept"),
    ("DELETE", "/v1/data/a"),
    ("PUT", "/v1/data", {"only": 1}),
]
POLICY_CALLS = [
    ("PUT", "/v1/policies/uses", "package p\n\nx := data.lib.double(data.only)\n"),
    ("PUT", "/v1/policies/dir/lib.rego", "package lib\r\n\r\ndouble(x) := 2 * x\r\n"),
    ("PUT", "/v1/policies/uses", "package p\n\nx := data.lib.double(data.only)\n"),
    ("PUT", "/v1/policies/uses", "package p\n\nx := data.lib.double(data.only)\n"),
    ("PUT", "/v1/policies/uses", "package p\n\nx := {"),
    ("PUT", "/v1/policies/uses", "package p\n\nx := y"),
    ("PUT", "/v1/policies/sys", "package system.log\n\ndrop := true"),
    ("PUT", "/v1/data/p/x", 1),
    ("PUT", "/v1/data/p/y", 1),
    ("PUT", "/v1/policies/clash", "package p\n\ny := 2"),
    ("DELETE", "/v1/policies/dir%2Flib.rego"),
    ("DELETE", "/v1/policies/missing"),
    ("GET", "/v1/policies/missing"),
    ("GET", "/v1/policies/hidden.rego"),
    ("PUT", "/v1/policies/hidden.rego", "package q"),
    ("DELETE", "/v1/policies/hidden.rego"),
    ("PUT", "/v1/policies/file.rego", "package file\n\nx := 2"),
    ("DELETE", "/v1/policies/uses"),
    ("DELETE", "/v1/policies/dir/lib.rego"),
    ("DELETE", "/v1/policies/file.rego"),
    ("POST", "/v1/policies/uses", ""),
]


def test_each_write_has_the_answer_and_the_effect_that_it_has_in_opa(spawn, tmp_path):
    files = {
        "data.json": '{"from_file": {"kept": 1}}',
        "file.rego": "package file\n\nx := 1",
        "hidden.rego": "package system.main",
    }
    write(tmp_path, files)
    ours, theirs = Sidecar(spawn, [WRITES, *files], cwd=tmp_path), Opa(spawn, list(files), cwd=tmp_path)

    def state(server) -> tuple[dict, dict]:
        data = send(server, "GET", "/v1/data").json()["result"]
        data.pop("system", None)
        return data, {module["id"]: module["raw"] for module in send(server, "GET", "/v1/policies").json()["result"]}

    statuses = set()
    for call in DATA_CALLS + POLICY_CALLS:
        status = send(theirs, *call).status if call[0] == "POST" else assert_alike(ours, theirs, *call)[0]
        assert call[0] != "POST" or send(ours, *call).status == status
        assert state(ours) == state(theirs), call
        statuses.add(status)
    assert statuses == {200, 204, 304, 400, 404, 405}


def test_writes_are_off_by_default_and_a_refusal_says_how_to_turn_them_on(spawn, tmp_path):
    policy = write(tmp_path, {"policy.rego": BY_PATH})
    for arguments in [[], ["--authentication=token"]]:
        sidecar = Sidecar(spawn, [*arguments, policy])
        for call in ["PUT /v1/data/open", "PATCH /v1/data", "DELETE /v1/data/a", "PUT /v1/policies/a"]:
            reply = send(sidecar, *call.split(), {"/": True}, ADMIN)
            assert reply.status == 405
            assert "--authentication=token --authorization=basic" in message(reply)
            assert "server.allow_writes=true" in message(reply)
        assert not is_allowed(sidecar)


def test_it_starts_with_no_policy_and_denies_whenever_it_has_none(spawn):
    sidecar = Sidecar(spawn, [WRITES])
    assert send(sidecar, "PUT", "/v1/data/open", {"/": True}).status == 204
    assert send(sidecar, "GET", "/v1/data/open").json() == {"result": {"/": True}}
    assert not is_allowed(sidecar)
    assert send(sidecar, "PUT", "/v1/policies/authz", BY_PATH, {"x-forwarded-for": "192.0.2.1"}).status == 403
    assert send(sidecar, "GET", "/v1/data/open", None, {"x-envoy-internal": "true"}).status == 403
    assert send(sidecar, "PUT", "/v1/policies/authz", "").status == 400
    assert send(sidecar, "PUT", "/v1/policies/authz", "\ufeff" + BY_PATH).status == 200
    assert (is_allowed(sidecar), is_allowed(sidecar, "/other")) == (True, False)
    assert send(sidecar, "GET", "/v1/policies/authz").json() == {"result": {"id": "authz", "raw": BY_PATH}}
    assert send(sidecar, "DELETE", "/v1/policies/authz").status == 200
    assert not is_allowed(sidecar)
    assert sidecar.get("/health") == 200


def test_the_authorization_rule_gets_opas_input_and_its_decision_means_the_same(spawn, tmp_path):
    rule = """package gate

    decision := true if input.path == ["health"]
    else := {"allowed": false, "reason": json.marshal(input)} if input.params.echo
    else := json.unmarshal(input.params.say[0])
    """
    arguments = [*BY_POLICY, "--set=default_authorization_decision=/gate/decision", write(tmp_path, {"g.rego": rule})]
    ours, theirs = Sidecar(spawn, arguments), Opa(spawn, arguments)
    for call in [
        ("GET", "/v1/data/a%2Fb/%C3%A9?echo&x=1&x=a+b", None, {"x-my_HEADER-1a": "é".encode(), **ADMIN}),
        ("POST", "/v1/data/a?echo", {"input": [1]}, {"authorization": "bearer x"}),
        ("POST", "/v0/data?echo", "a: 1", {"content-type": "application/yaml", "authorization": "Bearer a b"}),
        ("POST", "/?echo", {"a": 1}, {"authorization": "Bearer \t x"}),
        ("PUT", "/v1/policies/a%2Fb?echo", "package a", {"authorization": "Bearerx"}),
        ("PATCH", "/v1/data?echo", [], {}),
        ("GET", "/nowhere?echo", None, {}),
    ]:
        assert json.loads(message(send(ours, *call))) == json.loads(message(send(theirs, *call))), call
    decisions = [
        "true",
        "false",
        "1",
        '"a"',
        "{}",
        '{"allowed":true}',
        '{"allowed":1}',
        '{"allowed":false,"reason":1}',
        "-",
    ]
    statuses = [assert_alike(ours, theirs, "PUT", f"/v1/data/a?say={quote(said)}", 1)[0] for said in decisions]
    assert statuses == [204, 401, 401, 401, 500, 204, 401, 401, 500]
    assert assert_alike(ours, theirs, "POST", "/v1/data/a?say=true", {"input": 1}) == (200, {"result": 1})
    assert assert_alike(ours, theirs, "POST", "/v1/data/a?say=true", "{")[0] == 400
    assert json.loads(message(send(ours, "PUT", "/v1/data/a/?echo", 2)))["path"] == ["v1", "data", "a"]
    assert send(ours, "PUT", "/v1/data//a?say=true", 2).status == 400


def test_a_clients_certificate_gives_the_identity_that_it_gives_in_opa(spawn, tmp_path):
    subject = x509.Name.from_rfc4514_string(r"DC=com,O=Shop\, Inc.,OU=a,OU=b\+c,C=DE,CN=\#opal\ ,L=Köln")
    rule = """package system.authz

    allow := {"allowed": false, "reason": json.marshal([input.identity, input.client_certificates[0].DNSNames])}
    """
    write(tmp_path, self_signed("localhost", subject=subject) | {"authz.rego": rule})
    files = ["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--tls-ca-cert-file=tls.crt"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(tmp_path / "tls.crt")
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    seen = []
    for program, own in [(tool("opa"), "--skip-version-check"), (binary("regogate"), ANY_GRPC_PORT)]:
        port = free_port()
        flags = [f"--addr=127.0.0.1:{port}", "--authentication=tls", "--authorization=basic", own, *files]
        spawn([program, "run", "--server", *flags, "authz.rego"], cwd=tmp_path).wait_until(
            lambda p=port: accepts(p), "it"
        )
        with contextlib.closing(http.client.HTTPSConnection("localhost", port, timeout=30, context=context)) as client:
            client.request("GET", "/health")
            seen.append(json.loads(json.load(client.getresponse())["message"]))
    assert seen[0] == seen[1]
    assert seen[1][0].startswith("CN=")


def test_a_token_that_is_taken_away_stops_working_at_once_even_in_a_run_of_writes(spawn, tmp_path):
    files = write(tmp_path, {"authz.rego": AUTHZ, "data.json": '{"tokens": {"admin-token": true}}'})
    sidecar = Sidecar(spawn, [*BY_POLICY, files])
    assert send(sidecar, "PUT", "/v1/policies/p", BY_PATH).status == 401
    assert send(sidecar, "PUT", "/v1/policies/p", BY_PATH, ADMIN).status == 200
    for number in range(20):
        assert send(sidecar, "PUT", f"/v1/data/open/%2F{number}", True, ADMIN).status == 204
    assert send(sidecar, "DELETE", "/v1/data/tokens/admin-token", None, ADMIN).status == 204
    assert send(sidecar, "PUT", "/v1/data/open/%2Flate", True, ADMIN).status == 401
    assert (is_allowed(sidecar, "/19"), is_allowed(sidecar, "/late")) == (True, False)


def test_a_burst_is_compiled_far_less_often_than_it_writes_and_no_check_misses_a_write(spawn, tmp_path):
    sidecar = Sidecar(spawn, [WRITES, write(tmp_path, {"policy.rego": BY_PATH})])
    for number in range(200):
        assert send(sidecar, "PUT", f"/v1/data/open/%2F{number}", True).status == 204
    assert send(sidecar, "DELETE", "/v1/data/open/%2F0").status == 204
    assert (is_allowed(sidecar, "/0"), is_allowed(sidecar, "/199")) == (False, True)
    assert sidecar.metrics()[RELOADS] < 150

    def put(number: int) -> tuple[int, bool]:
        path = "/v1/data/envoy/authz/allow" if number % 10 == 0 else f"/v1/data/open/%2Fat-once-{number}"
        return send(sidecar, "PUT", path, True).status, is_allowed(sidecar, f"/at-once-{number}")

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(put, range(80))) == [(400, False) if n % 10 == 0 else (204, True) for n in range(80)]


def test_data_that_does_not_load_never_leaves_the_data_before_it_deciding_once_it_is_answered(spawn, tmp_path):
    policy = """package envoy.authz

    owner := name if some name, _ in data.owners
    allow if owner
    """
    sidecar = Sidecar(spawn, [WRITES, write(tmp_path, {"policy.rego": policy})])
    for _ in range(20):
        assert send(sidecar, "PUT", "/v1/data/owners/ana", 1).status == 204
    # Whether it is compiled before its answer depends on how closely it follows the others.
    status = send(sidecar, "PUT", "/v1/data/owners/bob", 1).status
    assert (status, is_allowed(sidecar)) in [(400, True), (204, False)]
    assert send(sidecar, "PUT", "/v1/data/owners", {"bob": 1}).status == 204
    assert is_allowed(sidecar)
    assert sidecar.status()["last_error"] is None


def test_small_writes_cannot_add_up_past_the_memory_limit(spawn, tmp_path):
    arguments = [WRITES, write(tmp_path, {"policy.rego": BY_PATH, "open/data.json": '{"/": true}'})]
    resident = "process_resident_memory_bytes"
    limit = int(Sidecar(spawn, arguments).metrics()[resident]) + (64 << 20)
    sidecar = Sidecar(spawn, arguments, env=os.environ | {"REGOGATE_MEMORY_LIMIT_BYTES": str(limit)})
    replies = (send(sidecar, "PUT", f"/v1/data/filler/{n}", f'"{n:0500000}"') for n in range(limit // 500_000))
    refusal = next(reply for reply in replies if reply.status != 204)
    assert (refusal.status, "memory" in message(refusal)) == (503, True)
    assert is_allowed(sidecar)
    assert send(sidecar, "DELETE", "/v1/data/filler").status == 204
    eventually(lambda: send(sidecar, "PUT", "/v1/data/open", {}).status == 204, "room")
    assert not is_allowed(sidecar)


def test_an_edit_to_the_files_keeps_what_was_written_elsewhere(spawn, tmp_path):
    files = write(tmp_path, {"policy.rego": BY_PATH, "open/data.json": '{"/a": true, "/b": true}'})
    sidecar = Sidecar(spawn, [WRITES, files])
    assert send(sidecar, "PATCH", "/v1/data/open", [patch("remove", "/~1a"), patch("add", "/~1c", True)]).status == 204
    write(tmp_path, {"open/data.json": '{"/a": true, "/d": true}'})
    eventually(lambda: is_allowed(sidecar, "/d"), "the edit")
    assert [is_allowed(sidecar, path) for path in ["/a", "/b", "/c"]] == [False, False, True]


def test_nothing_is_written_under_a_bundles_roots_or_before_they_are_known(spawn, tmp_path):
    files = {".manifest": '{"roots": ["envoy", "owned/part"]}', "policy.rego": BY_PATH}
    local = write(tmp_path / "local", {"authz.rego": AUTHZ, "data.json": '{"tokens": {"admin-token": true}}'})
    polling = {"min_delay_seconds": 1, "max_delay_seconds": 1}
    with Server() as server:
        arguments = [*BY_POLICY, *configure(tmp_path, server.url, bundle={"polling": polling}), local]
        ours = Sidecar(spawn, arguments, healthy=False)
        assert ours.get("/health/live") == 200
        assert send(ours, "PUT", "/v1/data/owned/part", 1, ADMIN).status == 503
        server.publish(build(tmp_path, "1", files=files))
        theirs = Opa(spawn, arguments)
        for each in [ours, theirs]:
            eventually(lambda each=each: send(each, "GET", "/health?bundles").status == 200, "the bundle")
        calls = [
            ("PUT", "/v1/data/owned/part/a", 1),
            ("PUT", "/v1/data/owned", {}),
            ("PUT", "/v1/data", {}),
            ("PATCH", "/v1/data", [patch("add", "/free", 1), patch("add", "/envoy", {})]),
            ("DELETE", "/v1/data/envoy"),
            ("PUT", "/v1/policies/mine", "package envoy.authz\n\nallow := true"),
            ("PUT", "/v1/policies/mine", "package owned\n\npart := 1"),
            ("PUT", "/v1/policies/authz/policy.rego", "package free"),
            ("DELETE", "/v1/policies/authz/policy.rego", None),
            ("PUT", "/v1/data/owned/other", 1),
            ("PUT", "/v1/data/open", {"/": True}),
        ]
        assert [assert_alike(ours, theirs, *call, headers=ADMIN)[0] for call in calls] == [400] * 9 + [204] * 2
        assert is_allowed(ours)


def test_nothing_is_written_under_the_baseline(spawn, tmp_path):
    rule = 'package baseline\n\ndeny contains "closed" if input.attributes.request.http.path in data.baseline.closed\n'
    baseline = write(tmp_path, {"baseline.rego": rule + '\nclosed := {"/admin"}\n'})
    sidecar = Sidecar(spawn, [WRITES, f"--baseline={baseline}"])
    assert send(sidecar, "PUT", "/v1/policies/all", "package envoy.authz\n\nallow := true").status == 200
    for call in [
        ("PUT", "/v1/data/baseline/closed", []),
        ("PUT", "/v1/data", {"baseline": {"more": 1}}),
        ("PATCH", "/v1/data", [patch("add", "/baseline", {})]),
        ("DELETE", "/v1/data/baseline"),
        ("PUT", "/v1/policies/mine", "package baseline.more"),
    ]:
        reply = send(sidecar, *call)
        assert (reply.status, "baseline" in message(reply)) == (400, True), call
    assert send(sidecar, "DELETE", f"/v1/policies{baseline}/baseline.rego").status == 404
    assert (is_allowed(sidecar), is_allowed(sidecar, "/admin")) == (True, False)


@pytest.mark.parametrize("writes", [[WRITES], BY_POLICY])
def test_disk_storage_is_refused_only_where_it_would_be_trusted_with_writes(spawn, tmp_path, writes):
    storage = config_arguments(tmp_path, storage={"disk": {"directory": str(tmp_path / "db"), "auto_create": True}})
    policy = write(tmp_path / "policy", {"policy.rego": BY_PATH, "authz.rego": AUTHZ})
    addresses = ["--addr=127.0.0.1:0", ANY_GRPC_PORT]
    command = [binary("regogate"), "run", "--server", *addresses, *storage, *writes, policy]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (refused.returncode, "storage.disk would not keep" in refused.stderr) == (1, True)
    sidecar = Sidecar(spawn, [*storage, *writes, "--set=server.allow_writes=false", policy])
    sidecar.process.wait_for_output("stay in memory")


def test_a_guarded_api_with_disk_storage_and_bundles_starts_and_takes_no_write(spawn, tmp_path):
    files = {".manifest": '{"roots": ["envoy"]}', "policy.rego": BY_PATH}
    local = write(tmp_path / "local", {"authz.rego": AUTHZ, "data.json": '{"tokens": {"admin-token": true}}'})
    storage = {"disk": {"directory": str(tmp_path / "db"), "auto_create": True}}
    with Server() as server:
        server.publish(build(tmp_path, "1", files=files))
        sidecar = Sidecar(spawn, [*BY_POLICY, *configure(tmp_path, server.url, storage=storage), local])
        reply = send(sidecar, "PUT", "/v1/data/open", {"/": True}, ADMIN)
        assert (reply.status, "storage.disk would not keep it" in message(reply)) == (405, True)
        assert not is_allowed(sidecar)


def test_with_no_policy_and_writes_off_it_says_how_to_turn_them_on():
    command = [binary("regogate"), "run", "--server", "--addr=127.0.0.1:0", ANY_GRPC_PORT]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (refused.returncode, "server.allow_writes=true" in refused.stderr) == (1, True)
