"""Real HTTP requests through a real Envoy, which asks the sidecar about each."""

import pytest
from processes import free_port
from sidecar import SAMPLE, Envoy, Sidecar, application, policy_arguments

RULES = """
route := input.parsed_path[0]

cookies := {"set-cookie": ["a=1", "b=2"]}

allow := {"allowed": false, "http_status": 302, "headers": [cookies, {"location": "/in"}]} if route == "login"

allow := {"allowed": true, "response_headers_to_add": cookies} if route == "refresh"

allow := {
    "allowed": true,
    "request_headers_to_remove": ["x-secret"],
    "query_parameters_to_set": {"tenant": http.headers["x-tenant"]},
    "query_parameters_to_remove": ["token"],
} if route == "rewrite"

allow := input.parsed_body.amount <= 100 if route == "pay"

allow := input.parsed_body.kind == ["picture"] if route == "upload"

allow := {"allowed": true, "dynamic_metadata": {"body": input.parsed_body}} if route == "echo"

allow := true if route in {"open", "conflict"}

allow := false if route == "conflict"

allow := "yes" if route == "mistyped"
"""
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def upstream():
    with application() as port:
        yield port


@pytest.fixture(scope="module")
def sample(spawn_for_module, tmp_path_factory, upstream):
    sidecar = Sidecar(spawn_for_module, SAMPLE)
    return Envoy(spawn_for_module, tmp_path_factory.mktemp("envoy"), sidecar.grpc_port, upstream)


@pytest.fixture(scope="module")
def sidecar(spawn_for_module, tmp_path_factory):
    return Sidecar(spawn_for_module, policy_arguments(tmp_path_factory.mktemp("policy"), RULES))


@pytest.fixture(scope="module", params=["text", "raw"])
def envoy(request, spawn_for_module, tmp_path_factory, sidecar, upstream):
    """Fails open, so that any gRPC error shows as an allowed request."""
    raw = request.param == "raw"
    return Envoy(
        spawn_for_module,
        tmp_path_factory.mktemp("envoy"),
        sidecar.grpc_port,
        upstream,
        failure_mode_allow=True,
        encode_raw_headers=raw,
        with_request_body={"max_request_bytes": 16 << 20, "pack_as_bytes": raw},
    )


def test_the_sample_allows_and_its_header_replaces_the_clients(sample):
    reply = sample.request("GET", "/orders/7", {"authorization": "Bearer alice-token", "x-user": "bob"})
    assert reply.upstream_header("x-user") == ["alice"]


def test_the_sample_denies_with_status_headers_and_body(sample):
    reply = sample.request("GET", "/orders")
    assert (reply.status, reply.headers["www-authenticate"], reply.body) == (401, "Bearer", b"sign in first")
    reply = sample.request("DELETE", "/orders/7", {"authorization": "Bearer alice-token"})
    assert (reply.status, reply.body) == (403, b"your role may not do that")


@pytest.mark.parametrize(("path", "status"), [("/login", 302), ("/refresh", 200)])
def test_two_cookies_reach_the_client(envoy, path, status):
    reply = envoy.request("GET", path)
    assert (reply.status, reply.headers.get_all("set-cookie")) == (status, ["a=1", "b=2"])


def test_the_request_is_rewritten(envoy):
    reply = envoy.request("GET", "/rewrite?token=t&keep=1", {"x-secret": "s", "x-tenant": "a&admin=1"})
    assert reply.upstream()["path"] == "/rewrite?keep=1&tenant=a%26admin=1"
    assert reply.upstream_header("x-secret") == []


def test_the_body_decides(envoy):
    assert envoy.request("POST", "/pay", JSON, b'{"amount": 100}').upstream()["body"] == '{"amount": 100}'
    assert envoy.request("POST", "/pay", JSON, b'{"amount": 101}').status == 403
    assert envoy.request("POST", "/pay", JSON, b'{"amount": ').status == 400


@pytest.mark.parametrize(("kind", "status"), [(b"picture", 200), (b"script", 403)])
def test_a_binary_upload_is_decided_by_the_policy(envoy, kind, status):
    parts = [b'name="kind"\r\n\r\n' + kind, b'name="file"; filename="f"\r\n\r\n\xff\xd8\x00']
    body = b"".join(b"--B\r\ncontent-disposition: form-data; " + part + b"\r\n" for part in parts) + b"--B--\r\n"
    assert envoy.request("POST", "/upload", {"content-type": "multipart/form-data; boundary=B"}, body).status == status


def test_this_envoy_does_fail_open(spawn, tmp_path, upstream):
    assert Envoy(spawn, tmp_path, free_port(), upstream, failure_mode_allow=True).request("GET", "/").status == 200


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/undefined", "the decision is undefined"), ("/conflict", "eval_conflict_error"), ("/mistyped", "not string")],
)
def test_a_policy_fault_is_refused_and_only_the_log_says_why(envoy, sidecar, path, cause):
    reply = envoy.request("GET", path)
    assert (reply.status, reply.body) == (403, b"")
    sidecar.process.wait_for_output(cause)


def test_nothing_a_caller_sends_fails_open(envoy):
    assert envoy.request("GET", "/open/..%2Fadmin").status == 400
    assert envoy.request("GET", "/undefined", {"x-name": b"caf\xe9"}).status in {400, 403}
    assert envoy.request("POST", "/open", body=bytes(8 << 20)).status == 413
    assert envoy.request("POST", "/echo", JSON, b"[" * 40 + b"]" * 40).status == 200
    assert envoy.request("POST", "/echo", JSON, b"[" * 60 + b"]" * 60).status == 403
    assert envoy.request("POST", "/echo", JSON, b"[" * 100_000).status == 400
