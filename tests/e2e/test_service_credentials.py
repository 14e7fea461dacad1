"""What a service is shown: bearer tokens, OAuth2 and client certificates."""

import base64
import json
import ssl
from urllib.parse import parse_qsl

import jwt
import pytest
from bundling import RESOURCE, Key, Server, build, configure, served_revision, serving_tls, write
from certificates import self_signed
from processes import eventually
from sidecar import Sidecar


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return build(tmp_path_factory.mktemp("bundle"), "r1")


def test_a_token_file_is_read_again_and_goes_only_to_its_own_service(spawn, tmp_path, tarball):
    token = write(tmp_path, {"token": "HUSH-1\r\n"}) / "token"
    with Server() as front, Server() as storage:
        storage.publish(tarball, "/object?signature=HUSH")
        front.answer = lambda handler: handler.reply(302, headers={"location": f"{storage.url}/object?signature=HUSH"})
        service = {"headers": {"x-tenant": "HUSH"}, "credentials": {"bearer": {"token_path": str(token)}}}
        sidecar = Sidecar(spawn, [*configure(tmp_path, front.url, service), "--log-level=debug"])
        assert (front.seen[0].headers["authorization"], front.seen[0].headers["x-tenant"]) == ("Bearer HUSH-1", "HUSH")
        token.write_text("HUSH-2")
        eventually(lambda: front.seen[-1].headers["authorization"] == "Bearer HUSH-2", "the rotated token")
        storage.answer = lambda handler: handler.reply(403, b"HUSH")
        sidecar.process.wait_for_output("HTTP 403")
        assert not any("HUSH" in str(seen.headers) for seen in storage.seen)
        assert "HUSH" not in sidecar.process.output() + json.dumps(sidecar.status())


@pytest.mark.parametrize("proof", ["secret", "assertion file", "signed assertion", "jwt_bearer"])
def test_an_oauth2_token_is_kept_until_it_is_refused(spawn, tmp_path, tarball, proof):
    key, revoked = Key(tmp_path, "RS256"), set()
    signed = {"signing_key": "client", "additional_claims": {"aud": "issuer"}}
    oauth2 = {
        "secret": {"client_secret": "hush"},
        "assertion file": {"client_assertion_path": str(write(tmp_path, {"assertion": "a.b.c\n"}) / "assertion")},
        "signed assertion": signed,
        "jwt_bearer": signed | {"grant_type": "jwt_bearer"},
    }[proof]
    with Server(serving_tls(tmp_path)) as server:

        def answer(handler):
            if handler.path == "/token":
                granted = {"access_token": f"t{len(server.requests('/token'))}", "token_type": "Bearer"}
                return handler.reply(200, json.dumps(granted | {"expires_in": 3600}).encode())
            return handler.reply(401) if handler.headers["authorization"] in revoked else handler.reply(200, tarball)

        server.answer = answer
        oauth2 = oauth2 | {"token_url": f"{server.url}/token", "client_id": "me", "scopes": ["read", "a&b"]}
        service = {"tls": {"ca_cert": str(tmp_path / "tls.crt")}, "credentials": {"oauth2": oauth2}}
        Sidecar(spawn, configure(tmp_path, server.url, service, keys={"client": {"private_key": key.private}}))
        eventually(lambda: len(server.requests(RESOURCE)) >= 3, "some polls")
        [asked] = server.requests("/token")
        revoked.add("Bearer t1")
        eventually(lambda: server.seen[-1].headers["authorization"] == "Bearer t2", "a new token")

    form = dict(parse_qsl(asked.body.decode()))
    assert form["scope"] == "read a&b"
    assert form["grant_type"].endswith("jwt-bearer" if proof == "jwt_bearer" else "client_credentials")
    if proof == "secret":
        assert asked.headers["authorization"] == f"Basic {base64.b64encode(b'me:hush').decode()}"
    elif proof == "assertion file":
        assert (form["client_id"], form["client_assertion"]) == ("me", "a.b.c")
    else:
        assertion = form["assertion" if proof == "jwt_bearer" else "client_assertion"]
        assert jwt.decode(assertion, key.public, ["RS256"], audience="issuer")["scope"] == "read a&b"


def test_both_ends_are_authenticated_and_a_rotated_certificate_is_taken_up(spawn, tmp_path, tarball):
    context, trusted = serving_tls(tmp_path / "server"), self_signed()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=trusted["tls.crt"])
    client, authority = write(tmp_path / "client", self_signed()), write(tmp_path / "ca", self_signed()) / "tls.crt"
    identity = {"cert": str(client / "tls.crt"), "private_key": str(client / "tls.key")}
    service = {"tls": {"ca_cert": str(authority)}, "credentials": {"client_tls": identity}}
    with Server(context) as server:
        server.publish(tarball)
        sidecar = Sidecar(spawn, configure(tmp_path, server.url, service), healthy=False)
        sidecar.process.wait_for_output("invalid peer certificate")
        authority.write_bytes((tmp_path / "server/tls.crt").read_bytes())
        sidecar.process.wait_for_output("UnknownCA")
        assert server.seen == []
        write(client, trusted)
        eventually(lambda: served_revision(sidecar) == "r1", "the bundle")
