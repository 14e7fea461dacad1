"""Marked secrets are put wherever a credential can be, and everything that the sidecar puts out is searched."""

import base64
import json
import os
import re

import pytest
from envoy.service.auth.v3 import external_auth_pb2
from processes import eventually
from receivers import Receiver, spans
from sidecar import Sidecar, check_request, config_arguments, policy_arguments

MARK = "ZQHUSH"
HEADERS = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "apikey",
    "x-auth-token",
    "x-amz-security-token",
    "x-csrf-token",
    "x-goog-iap-jwt-assertion",
    "x-hub-signature-256",
    "ocp-apim-subscription-key",
    "private-token",
    "x-client-secret",
]
PARAMETERS = [
    "access_token",
    "id_token",
    "Api_Key",
    "key",
    "code",
    "password",
    "sig",
    "X-Amz-Signature",
    "client%5Fsecret",
    "session",
]
RULES = """
allow := {
    "allowed": input.parsed_path[0] != "deny",
    "headers": {"authorization": http.headers.authorization, "location": http.path},
    "response_headers_to_add": [{"set-cookie": [http.headers.cookie]}],
    "query_parameters_to_set": {"token": http.headers.apikey},
    "dynamic_metadata": {"refresh_token": http.headers.apikey},
} if {
    print(input, opa.runtime())
    print("the key is", substring(http.headers["x-api-key"], 0, 8))
    not input.parsed_path[0] == "undefined"
}

allow := http.headers.cookie if input.parsed_path[0] == "conflict"
"""


def secret(place: str) -> str:
    return f"{MARK}-{re.sub('[^a-zA-Z]', '', place)}"


def requests() -> list[bytes]:
    query = "&".join(f"{name}={secret(name)}" for name in PARAMETERS)
    query += f"&next=%2Fback%3Ftoken%3D{secret('nested')}&t=eyJhbGci.{secret('jwt')}.c2ln&page=2"
    headers = {name: secret(name) for name in HEADERS}
    headers |= {"referer": f"https://a/?{query}", "x-envoy-original-path": f"/?{query}"}
    headers |= {"x-custom": f"Bearer {secret('custom')}"}
    multipart = f'--b\r\ncontent-disposition: form-data; name="a"\r\n\r\n{secret("part")}\r\n--b--\r\n'
    bodies = [
        ("application/json", {"body": json.dumps({"note": secret("json")})}),
        ("application/json", {"body": f'{{"note": {secret("broken")}'}),
        ("application/json", {"raw_body": json.dumps([secret("raw")]).encode()}),
        ("application/x-www-form-urlencoded", {"body": f"note={secret('form')}"}),
        ("multipart/form-data; boundary=b", {"body": multipart}),
    ]
    paths = [f"/{route}?{query}" for route in ["allow", "deny", "undefined", "conflict", "../x", "%zz"]]
    raw = [{"key": name, "raw_value": value.encode()} for name, value in headers.items()]
    http = {"path": paths[0], "header_map": {"headers": raw}}
    return [
        *(check_request(path, headers) for path in [*paths, f"/?a=1;token={secret('semicolon')}"]),
        *(check_request(paths[0], headers | {"content-type": kind}, **body) for kind, body in bodies),
        external_auth_pb2.CheckRequest(attributes={"request": {"http": http}}).SerializeToString(),
    ]


def everything_put_out(spawn, folder, *flags, **sections) -> str:
    with Receiver() as service, Receiver() as refusing:
        refusing.status, refusing.content = 401, secret("reply").encode()
        signed_in = {"headers": {"x-api-key": secret("header")}, "credentials": {"bearer": {"token": secret("bearer")}}}
        config = config_arguments(
            folder,
            services={
                "logs": {"url": service.url, **signed_in},
                "status": {"url": f"http://user:{secret('url')}@{refusing.address}", **signed_in},
            },
            keys={"k": {"algorithm": "HS256", "private_key": secret("key")}},
            decision_logs={"console": True, "service": "logs"},
            status={"console": True, "service": "status"},
            distributed_tracing={"type": "http", "address": service.address},
            **sections,
        )
        environment = os.environ | {"CLIENT_SECRET": secret("variable")}
        environment |= {"OTEL_EXPORTER_OTLP_HEADERS": f"authorization={secret('collector')}"}
        arguments = ["--log-level=debug", *flags, *config, *policy_arguments(folder, RULES)]
        sidecar = Sidecar(spawn, arguments, env=environment)
        responses = [sidecar.check(request, metadata=[("authorization", secret("grpc"))]) for request in requests()]
        assert responses[0].status.code == 0
        document = {"input": {"token": secret("data"), "headers": {"Cookie": secret("api")}, "body": secret("body")}}
        document["input"]["user"] = {"password": secret("password"), "credentials": [{"value": secret("list")}]}
        document["input"] |= {"cookies": {"sid": secret("jar")}, "requestHeaders": {"X-Auth": secret("named")}}
        sidecar.request("POST", "/v1/data/envoy/authz/allow", body=json.dumps(document).encode()).json()
        eventually(lambda: refusing.attempts, "a status report")
        pages = [sidecar.request("GET", path).body.decode() for path in ["/metrics", "/v1/status"]]
        sidecar.terminate()
        assert len(sidecar.events()) == len(service.events()) == len(spans(service)) == len(responses) + 1
        assert "the key is" in sidecar.process.output()
        bodies = [response.denied_response.body for response in responses]
        return "\n".join([sidecar.process.output(), str(service.events()), str(spans(service)), *pages, *bodies])


def found(output: str) -> set[str]:
    encoded = [base64.b64encode(b"." * shift + MARK.encode())[4:8].decode() for shift in range(3)]
    in_base64 = re.findall(rf'"raw(?:Body|Value)": ?"[^"]*(?:{"|".join(map(re.escape, encoded))})', output)
    return {*re.findall(rf"{MARK}[\w-]*", output), *in_base64}


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_no_secret_comes_out_by_default(spawn, tmp_path, log_format):
    output = everything_put_out(spawn, tmp_path, f"--log-format={log_format}")
    assert found(output) == set()
    assert "page=2" in output


def test_what_is_asked_for_comes_out(spawn, tmp_path):
    keep = {"keep_headers": ["Private-*"], "keep_query_parameters": ["code"]}
    output = everything_put_out(spawn, tmp_path, redaction=keep)
    assert {secret("private-token"), secret("code")} <= found(output)
    assert secret("cookie") not in output
