"""A denial's line in the log: that it says why, that it holds no secret, and that a flood cannot drown it."""

import base64
import json

import pytest
from certificates import self_signed
from envoy.service.auth.v3 import external_auth_pb2
from issuer import Issuer
from processes import ROOT, eventually, free_port
from receivers import Receiver
from sidecar import CHECK, Envoy, Sidecar, application, check_request, policy_arguments

ROLES = """default allow := false

allow if {
    input.parsed_path[0] == "health"
}

allow if {
    input.parsed_path[0] == "orders"
    http.headers["x-role"] == "clerk"
}"""
AT_THE_ROLE = 'policy.rego:13: allow failed at `http.headers["x-role"] == "clerk"`'
HEADER = "--set=denials.decision_id_header=true"
MARK = "ZQHUSH"


def lines(sidecar, message):
    return [line for line in map(json.loads, sidecar.process.output().splitlines()) if line["msg"] == message]


def test_a_denial_has_one_line_that_says_why(spawn, tmp_path):
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, ROLES))
    request_id = "3f2504e0-4f89-11d3-9a0c-0305e82c3301"
    http = {"id": "1", "method": "PUT", "path": "/orders/7?page=2", "headers": {"x-request-id": request_id}}
    attributes = {"source": {"principal": "spiffe://cluster.local/ns/shop/sa/web"}, "request": {"http": http}}
    sidecar.check(check_request("/health"))
    response = sidecar.check(external_auth_pb2.CheckRequest(attributes=attributes).SerializeToString())
    assert not response.HasField("denied_response")
    line = sidecar.denial(response)
    del line["time"]
    assert line == {
        "level": "info",
        "msg": "A request was denied.",
        "decision_id": response.dynamic_metadata["decision_id"],
        "request_id": request_id,
        "method": "PUT",
        "path": "/orders/7",
        "caller": "spiffe://cluster.local/ns/shop/sa/web",
        "revision": sidecar.status()["revision"],
        "reason": f'{tmp_path}/{AT_THE_ROLE}; {tmp_path}/policy.rego:8: allow failed at `input.parsed_path[0] == "health"`',
    }
    assert lines(sidecar, "A request was denied.")[0]["decision_id"] == line["decision_id"]


def test_a_dry_run_says_what_it_would_deny(spawn, tmp_path):
    flags = ["--set=plugins.envoy_ext_authz_grpc.dry-run=true", HEADER]
    sidecar = Sidecar(spawn, [*flags, *policy_arguments(tmp_path, ROLES)])
    response = sidecar.check(check_request("/orders"))
    assert (response.status.code, list(response.ok_response.headers)) == (0, [])
    line = sidecar.denial(response)
    assert line["msg"] == "A request would be denied but for the dry run."
    assert AT_THE_ROLE in line["reason"]


@pytest.mark.parametrize("is_on", [True, False])
def test_a_fault_is_logged_whatever_the_setting(spawn, tmp_path, is_on):
    rules = 'allow if http.method == "PUT"\n\nallow := false if input.parsed_path == ["no"]'
    sidecar = Sidecar(spawn, [f"--set=denials.log={is_on}", *policy_arguments(tmp_path, rules)])
    sidecar.check(check_request("/no"))
    undefined = sidecar.denial(sidecar.check(check_request("/")))
    assert (undefined["level"], undefined["err"]) == ("error", "the decision is undefined")
    assert ('failed at `http.method == "PUT"`' in undefined.get("reason", "")) == is_on
    malformed = sidecar.denial(sidecar.check(check_request("/a/../b")))
    assert (malformed["code"], malformed["path"]) == ("request_parse_error", "/a/../b")
    assert len(lines(sidecar, "A request was denied.")) == is_on


def test_the_caller_is_told_the_id_and_nothing_more(spawn, tmp_path):
    sidecar = Sidecar(spawn, [HEADER, *policy_arguments(tmp_path, ROLES + '\nallow := 1 if http.headers["x-clash"]')])
    with application() as port:
        envoy = Envoy(spawn, tmp_path, sidecar.grpc_port, port)
        assert "x-decision-id" not in envoy.request("GET", "/health").headers
        for path, headers, found in [("/orders", {}, AT_THE_ROLE), ("/health", {"x-clash": "1"}, "conflict")]:
            reply = envoy.request("GET", path, headers)
            assert (reply.status, reply.body) == (403, b"")
            sidecar.process.wait_for_output(reply.headers["x-decision-id"])
            [line] = [text for text in sidecar.process.output().splitlines() if reply.headers["x-decision-id"] in text]
            line = json.loads(line)
            assert found in line.get("reason", line.get("err"))
            assert (line["caller"], len(line["request_id"])) == ("127.0.0.1", 36)


def oidc(spawn, folder, url) -> Sidecar:
    (folder / "data.json").write_text(json.dumps({"oidc": {"issuer": url, "audience": "orders"}}))
    path = "--set=plugins.envoy_ext_authz_grpc.path=istio/authz/allow"
    return Sidecar(spawn, [path, ROOT / "config/oidc/policy.rego", folder / "data.json"])


def reason_for(sidecar, token) -> str:
    return sidecar.denial(sidecar.check(check_request("/", {"authorization": f"Bearer {token}"})))["reason"]


def test_each_fault_of_a_token_is_named(spawn, tmp_path):
    with Receiver() as provider:
        issuer = Issuer(provider.url)
        documents = [json.loads(document) for document in issuer.documents().values()]
        provider.content = json.dumps(documents[0] | documents[1]).encode()
        sidecar = oidc(spawn, tmp_path, provider.url)
        for cause, token in [
            ("expired", issuer.token(exp=1)),
            ("not yet valid", issuer.token(nbf=4102444000)),
            ("wrong issuer", issuer.token(iss="https://other.example")),
            ("wrong audience", issuer.token(aud="billing")),
            ("unknown key", Issuer(provider.url).token(kid="next")),
            ("bad signature", Issuer(provider.url).token()),
        ]:
            reason = reason_for(sidecar, token)
            assert reason.startswith(f"io.jwt.decode_verify: {cause}; "), reason
            assert "claims failed at `valid`" in reason
            series = (
                f'regogate_builtin_failures_total{{builtin="io.jwt.decode_verify",cause="{cause.replace(" ", "_")}"}}'
            )
            assert sidecar.metrics()[series] == 1
    assert len(lines(sidecar, "A builtin failed.")) == 6


def test_each_fault_of_an_issuer_is_named(spawn, tmp_path):
    for name, text in self_signed().items():
        (tmp_path / name).write_text(text)
    token = Issuer("").token()
    with Receiver(tls=tmp_path) as untrusted, Receiver() as failing:
        failing.status = 503
        for url, cause, expression in [
            (f"http://127.0.0.1:{free_port()}", "connection refused", "response := http.send({"),
            (f"https://{untrusted.address}", "untrusted certificate", "response := http.send({"),
            (failing.url, "status 503", "response.status_code == 200"),
        ]:
            sidecar = oidc(spawn, tmp_path, url)
            host = url.split("//")[1]
            reason = reason_for(sidecar, token)
            assert reason.startswith(f"http.send to {host}: {cause}; "), reason
            assert f"fetch failed at `{expression}" in reason
            [line] = lines(sidecar, "A builtin failed.")
            assert (line["builtin"], line["host"], line["cause"]) == ("http.send", host, cause.replace(" ", "_"))


def test_a_reason_comes_from_the_replies_that_the_request_had(spawn, tmp_path):
    with Receiver() as service:
        service.status = 500
        rules = f"""ask(path) := http.send({{"method": "GET", "url": concat("/", ["{service.url}", path])}})
allow if {{ ask("skipped").status_code == 200; input.parsed_path == ["other"] }}
allow if {{ input.parsed_path == ["open"]; not ask("open").status_code == 200 }}
allow if {{ input.parsed_path == ["shut"]; ask("shut").status_code == 200 }}
default allow := false"""
        sidecar = Sidecar(spawn, policy_arguments(tmp_path, rules))
        assert sidecar.check(check_request("/open")).status.code == 0
        reason = sidecar.denial(sidecar.check(check_request("/shut")))["reason"]
        assert 'allow failed at `ask("shut").status_code == 200`' in reason
        assert "skipped" not in reason
        assert service.attempts == 2
        labels = f'builtin="http.send",cause="status_500",host="{service.address}"'
        assert sidecar.metrics()[f"regogate_builtin_failures_total{{{labels}}}"] == 2


def test_no_secret_reaches_a_line_however_the_policy_derives_it(spawn, tmp_path):
    with Receiver() as service:
        service.content = f"{MARK}-reply".encode()
        derived = {
            "token": "request.headers.authorization",
            "password": 'split(base64.decode(request.headers["x-login"]), ":")[1]',
            "claim": 'io.jwt.decode(request.headers["x-id"])[1].sub',
            "query": "input.parsed_query.q[0]",
            "segment": "input.parsed_path[1]",
            "path": "request.path",
            "body": "input.parsed_body.note",
            "reply": f'http.send({{"method": "GET", "url": "{service.url}/{MARK}?{MARK}"}}).raw_body',
            "hex": "hex.encode(input.parsed_body.note)",
            "lower": "lower(input.parsed_body.note)",
            "data": "keys[0]",
        }
        rules = [
            f'request := input.attributes.request.http\nkeys := ["{MARK}-key"]\nkind := input.parsed_path[0]',
            'allow := {"allowed": count(deny) == 0, "body": concat(", ", deny)} if not kind in {"literal", "error"}',
            f'allow if {{ kind == "literal"; request.headers["x-api-key"] == "{MARK}" }}',
            'allow if { kind == "error"; to_number(input.parsed_body.note) > 1 }',
            *(
                f'deny contains sprintf("%s has a bad {name}: %v", [request.method, {term}]) if kind == "{name}"'
                for name, term in derived.items()
            ),
        ]
        sidecar = Sidecar(spawn, policy_arguments(tmp_path, "\n".join(rules)))
        headers = {
            "authorization": MARK,
            "x-api-key": f"{MARK}-wrong",
            "x-login": base64.b64encode(f"ana:{MARK}".encode()).decode(),
            "x-id": Issuer("").token(sub=MARK),
            "content-type": "application/json",
        }

        def deny(kind):
            path = f"/{kind}/k7Q2{MARK}x81?q={MARK}"
            return sidecar.check(check_request(path, headers, body=json.dumps({"note": MARK})))

        for name in derived:
            response = deny(name)
            assert MARK.lower() in response.denied_response.body.lower() or name == "hex"
            assert f"deny says `GET has a bad {name}: {{" in sidecar.denial(response)["reason"]
        assert 'request.headers["x-api-key"] == "…"' in sidecar.denial(deny("literal"))["reason"]
        assert "with an error in to_number" in sidecar.denial(deny("error"))["reason"]
    output = (sidecar.process.output() + sidecar.request("GET", "/metrics").body.decode()).lower()
    assert MARK.lower() not in output
    assert MARK.encode().hex() not in output


def test_a_flood_is_counted_and_a_rare_denial_gets_through(spawn, tmp_path):
    sidecar = Sidecar(spawn, ["--set=denials.lines_per_second=1", *policy_arguments(tmp_path, ROLES)])

    def counted(outcome):
        return sidecar.metrics()[f'regogate_denial_lines_total{{outcome="{outcome}"}}']

    sent = 0
    with sidecar.channel() as channel:
        check = channel.unary_unary(CHECK)
        while not counted("suppressed"):
            assert sent < 5000
            for _ in range(50):
                sent += 1
                check(check_request(f"/orders/{sent:04}", {"x-role": "guest"}), 30)
    assert sidecar.denial(sidecar.check(check_request("/orders/0000")))["path"] == "/orders/0000"
    assert sidecar.denial(sidecar.check(check_request("/admin")))["path"] == "/admin"
    eventually(lambda: counted("logged") + counted("suppressed") == sent + 2, "every denial to be counted")
    suppressed = sum(line.get("suppressed", 0) for line in lines(sidecar, "A request was denied."))
    assert suppressed == counted("suppressed")


def test_a_reason_that_costs_too_much_is_left_out_and_the_line_is_not(spawn, tmp_path):
    # The index spares the Check this body, and the explanation has to run it.
    rules = """default allow := false
allow if {
    some a in numbers.range(1, 2000)
    some b in numbers.range(1, 2000)
    some c in numbers.range(1, 2000)
    a + b + c < 0
    http.method == "PUT"
}
allow if http.method == "POST\""""
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, rules))
    line = sidecar.denial(sidecar.check(check_request()))
    assert line["reason"] == "the rules are not explained: that would take more than its share of the CPU"
    assert sidecar.metrics()['regogate_denials_unexplained_total{reason="cpu"}'] == 1


def test_a_reason_follows_the_path_and_the_variables(spawn, tmp_path):
    rules = [f'allow if {{ http.headers["x-role"] == "r{n}"; http.path == "/p{n}" }}' for n in range(6)]
    rules += [
        'allow if { http.path == "/count"; n := count(blocks); n == 0 }',
        'blocks contains 1 if http.method == "GET"',
        'allow if { http.path == "/login"; pair := split(http.headers.authorization, ":"); pair == ["bob", "word"] }',
    ]
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, "\n".join(rules)))

    def nearest(path):
        return sidecar.denial(sidecar.check(check_request(path, {"authorization": "a:b"})))["reason"].split("; ")[0]

    assert nearest("/p4").endswith('failed at `http.headers["x-role"] == "r4"`')
    assert nearest("/count").endswith("blocks held")
    assert nearest("/login").endswith('failed at `pair == ["…", "…"]`')
