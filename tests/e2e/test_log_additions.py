"""`nd_builtin_cache`, `request_context`, `default_decision` and the HTTP port's histogram, beside OPA's."""

import gzip
import json
import subprocess

import pytest
from bundling import Server, write
from pairs import Opa, assert_alike, send
from processes import binary, eventually
from sidecar import Sidecar, check_request, config_arguments, metrics

LOGGED = {"decision_logs": {"console": True}, "nd_builtin_cache": True}


@pytest.fixture
def directory():
    """Answers each path with the JSON in `replies`."""
    with Server() as server:
        server.replies = {}
        headers = {"content-type": "application/json"}
        server.answer = lambda call: call.reply(200, json.dumps(server.replies[call.path]).encode(), headers)
        yield server


def replay(folder, log: str, policy) -> dict:
    (folder / "log").write_text(log)
    command = [binary("regogate"), "replay", "--format=json", "--policy", policy, folder / "log"]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)


def test_calls_are_logged_as_opa_logs_them_and_replay_takes_their_results_from_either_log(spawn, tmp_path, directory):
    directory.replies["/users/ana?a=1&b=2"] = {"role": "admin"}
    rules = f"""package p

    user := http.send({{"method": "get", "url": sprintf("{directory.url}/users/%s?a=1&b=2", [input.user])}}).body
    result := [user.role, rand.intn("dice", 1000000), uuid.rfc4122("id"), time.now_ns()]
    """
    policy = write(tmp_path / "policy", {"p.rego": rules})
    arguments = [*config_arguments(tmp_path, **LOGGED), policy]
    shapes = []
    for server in [
        Sidecar(
            spawn, [*arguments, "--set=plugins.envoy_ext_authz_grpc.path=p/result"], env={"TOKEN_URL": "http://other"}
        ),
        Opa(spawn, arguments),
    ]:
        role, *others = send(server, "POST", "/v1/data/p/result", {"input": {"user": "ana"}}).json()["result"]
        [event] = server.events(1)
        calls = {
            name: [(json.loads(key), got) for key, got in each.items()]
            for name, each in event["nd_builtin_cache"].items()
        }
        assert [calls[name][0][1] for name in ["rand.intn", "uuid.rfc4122", "time.now_ns"]] == others
        response = calls["http.send"][0][1]
        assert (role, response["body"]) == ("admin", {"role": "admin"})
        shapes.append(({name: each[0][0] for name, each in calls.items()}, sorted(response)))

        asked = len(directory.seen)
        assert replay(tmp_path, server.process.output(), policy)["same"] == 1
        other = write(tmp_path / "other", {"p.rego": rules.replace("/users/", "/people/")})
        assert "--allow-network" in replay(tmp_path, server.process.output(), other)["reasons"][0]["reason"]
        assert len(directory.seen) == asked
    assert shapes[0] == shapes[1]


def test_no_credential_reaches_the_log_through_a_call(spawn, tmp_path, directory):
    secrets = ["c4ller-0paque-9731", "fr0m-env-5512", "l1teral-key-8841", "1ssued-6620", "p1n"]
    directory.replies["/check/c4ller-0paque-9731"] = {"seen": "c4ller-0paque-9731", "active": True}
    directory.replies["/login"] = {"access_token": "1ssued-6620", "password": "p1n"}
    directory.replies["/roles"] = {"ok": True}
    rules = f"""package envoy.authz

    http := input.attributes.request.http
    get(path, more) := data.lib.send(object.union({{"method": "get", "url": concat("", ["{directory.url}", path])}}, more))
    login := get("/login", {{"raw_body": opa.runtime().env.CLIENT_SECRET}}).body.access_token
    allow if {{
        http.path == "/all"
        get(concat("/", ["/check", http.headers["x-api-key"]]), {{}}).body.active
        get("/roles", {{"headers": {{"x-acting-as": login}}}}).body.ok
    }}
    allow if {{
        http.path == "/roles"
        get("/roles", {{"headers": {{"Authorization": "l1teral-key-8841"}}}}).body.ok
    }}
    allow if {{
        http.path == "/login"
        count(get("/login", {{}}).body) == 2
    }}
    """
    files = {"p.rego": rules, "lib.rego": "package lib\n\nsend(request) := http.send(request)"}
    policy = write(tmp_path / "policy", files)
    sidecar = Sidecar(spawn, [*config_arguments(tmp_path, **LOGGED), policy], env={"CLIENT_SECRET": secrets[1]})
    assert sidecar.check(check_request("/all", {"x-api-key": secrets[0]})).status.code == 0
    for path in ["/roles", "/login"]:
        assert sidecar.check(check_request(path)).status.code == 0
    events = sidecar.events(3)
    assert [len(event["nd_builtin_cache"]["http.send"]) for event in events] == [3, 1, 1]
    assert [secret for secret in secrets if secret in sidecar.process.output()] == []

    # A call is found without its credentials, but a reply that has lost some is not trusted.
    report = replay(tmp_path, "\n".join(map(json.dumps, events[1:])), policy)
    assert (report["same"], report["not_replayable"]) == (1, 1)


def test_a_mask_reaches_the_calls_and_an_upload_that_is_too_large_goes_without_them(spawn, tmp_path, directory):
    directory.replies["/large"] = [str(hash(str(number))) for number in range(500)]
    rules = f"""package envoy.authz

    allow if count(http.send({{"method": "get", "url": "{directory.url}/large"}}).body) > rand.intn("a", 5)
    """
    policy = write(
        tmp_path / "policy",
        {"p.rego": rules, "m.rego": 'package system.log\n\nmask contains "/nd_builtin_cache/rand.intn"'},
    )
    with Server() as logs:
        reporting = {"upload_size_limit_bytes": 2000, "max_delay_seconds": 0.1}
        settings = {"decision_logs": {"console": True, "service": "logs", "reporting": reporting}}
        config = config_arguments(tmp_path, **LOGGED | settings, services={"logs": {"url": logs.url}})
        sidecar = Sidecar(spawn, [*config, policy])
        assert sidecar.check(check_request()).status.code == 0
        [event] = sidecar.events(1)
        assert ("http.send" in event["nd_builtin_cache"], "rand.intn" in event["nd_builtin_cache"]) == (True, False)
        [uploaded] = json.loads(gzip.decompress(eventually(lambda: logs.requests("/logs"), "the upload")[0].body))
        assert (uploaded["decision_id"], "nd_builtin_cache" in uploaded) == (event["decision_id"], False)


def test_the_default_decision_its_request_context_and_its_histogram_are_opas(spawn, tmp_path):
    policy = write(tmp_path / "policy", {"p.rego": "package envoy.authz\n\nallow := input.answer"})
    config = config_arguments(
        tmp_path,
        default_decision="/envoy/authz/allow",
        decision_logs={"console": True, "request_context": {"http": {"headers": ["x-Team", "Cookie", "absent"]}}},
        server={"metrics": {"prom": {"http_request_duration_seconds": {"buckets": [0.5, 100.5]}}}},
    )
    ours, theirs = Sidecar(spawn, [*config, policy]), Opa(spawn, [*config, policy])
    headers = {"X-team": "shop", "cookie": "id=1"}
    assert assert_alike(ours, theirs, "POST", "/", {"answer": [1]}, headers) == (200, [1])
    assert assert_alike(ours, theirs, "POST", "/", {})[0] == 404
    assert assert_alike(ours, theirs, "POST", "/", "{")[0] == 400
    assert assert_alike(ours, theirs, "GET", "/v1/data/nothing")[0] == 200
    assert assert_alike(ours, theirs, "GET", "/v1/policies/nothing")[0] == 404
    assert [send(each, "GET", "/v0/data").status for each in [ours, theirs]] == [405, 405]

    first, second, _ = ours.events(3)
    assert theirs.events(1)[0]["request_context"] == {"http": {"headers": {"x-Team": ["shop"], "Cookie": ["id=1"]}}}
    assert first["request_context"] == {"http": {"headers": {"x-Team": ["shop"]}}}
    assert (first["erased"], first["path"]) == (["/request_context/http/headers/Cookie"], "envoy/authz/allow")
    assert "request_context" not in second

    def series(server) -> dict[tuple, float]:
        found = {}
        for name, value in metrics(server.http_port).items():
            if name.startswith("http_request_duration_seconds_bucket") and "health" not in name:
                found[tuple(sorted(name.partition("{")[2].rstrip("}").split(",")))] = value if "0.5" not in name else 0
        return found

    assert len(series(ours)) == 6 * 3
    eventually(lambda: series(ours) == series(theirs), "the same series")
