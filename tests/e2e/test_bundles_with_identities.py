"""`gcp_metadata` and `azure_managed_identity`, beside OPA. Each case names its own endpoint, so none reaches a cloud."""

import json
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from agents import PROGRAMS, Agent, polling_config
from bundling import Handler, Server, build
from credentials import hs256, token
from processes import eventually

ACCOUNT = "/computeMetadata/v1/instance/service-accounts/default"
STORAGE = "https://storage.azure.com/"
# GCS's JSON API has an object's name as one segment.
OBJECT = "bundles%2fauthz.tar.gz?alt=media"


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return build(tmp_path_factory.mktemp("bundle"), "r1")


@pytest.fixture
def metadata():
    with Server() as server:
        yield server


@pytest.fixture
def storage(tarball):
    with Server() as server:
        server.publish(tarball, f"/{OBJECT}")
        yield server


@pytest.fixture
def start(spawn, tmp_path, storage):
    def start(program, credentials, variables=None) -> Agent:
        config = polling_config(program, {"url": storage.url, "credentials": credentials}, resource=OBJECT)
        return Agent(program, spawn, tmp_path, config, "--log-level=debug", variables=variables)

    return start


def asked(metadata) -> tuple[str, dict]:
    url = urlsplit(metadata.seen[0].path)
    return url.path, dict(parse_qsl(url.query))


def granting(**members):
    return lambda handler: handler.reply(200, json.dumps({"access_token": "HUSH", **members}).encode())


def assert_kept(program, metadata, storage) -> None:
    """OPA asks for a token with each request."""
    if program == "regogate":
        eventually(lambda: len(storage.seen) >= 3, "some polls")
        assert len(metadata.seen) == 1


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_gcp_access_token(start, metadata, storage, program):
    metadata.answer = granting(expires_in=3599, token_type="Bearer")
    start(program, {"gcp_metadata": {"endpoint": metadata.url, "scopes": ["https://a/read", "b"]}}).wait_for("r1")
    assert asked(metadata) == (f"{ACCOUNT}/token", {"scopes": "https://a/read,b"})
    assert (metadata.seen[0].headers["metadata-flavor"], storage.seen[0].headers["authorization"]) == (
        "Google",
        "Bearer HUSH",
    )
    assert_kept(program, metadata, storage)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_gcp_identity_token(start, metadata, storage, program):
    jwt = token({"alg": "HS256"}, {"exp": int(time.time()) + 3600}, hs256("key"))
    metadata.answer = lambda handler: handler.reply(200, jwt.encode())
    start(program, {"gcp_metadata": {"endpoint": metadata.url, "audience": "https://a.run.app"}}).wait_for("r1")
    assert asked(metadata) == (f"{ACCOUNT}/identity", {"audience": "https://a.run.app"})
    assert storage.seen[0].headers["authorization"] == f"Bearer {jwt}"
    assert_kept(program, metadata, storage)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_azure_machines_token(start, metadata, storage, program):
    metadata.answer = granting(expires_in="3599", expires_on=str(int(time.time()) + 3599))
    identity = {"endpoint": f"{metadata.url}/token", "client_id": "a&b"}
    start(program, {"azure_managed_identity": identity}).wait_for("r1")
    assert asked(metadata) == ("/token", {"api-version": "2018-02-01", "resource": STORAGE, "client_id": "a&b"})
    assert (metadata.seen[0].headers["metadata"], storage.seen[0].headers["authorization"]) == ("true", "Bearer HUSH")
    assert_kept(program, metadata, storage)


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_azure_app_services_token(start, metadata, storage, program):
    metadata.answer = granting(expires_on=str(int(time.time()) + 3599))
    variables = {"IDENTITY_ENDPOINT": f"{metadata.url}/msi/token", "IDENTITY_HEADER": "proof"}
    start(program, {"azure_managed_identity": {}}, variables).wait_for("r1")
    assert asked(metadata) == ("/msi/token", {"api-version": "2019-08-01", "resource": STORAGE})
    assert metadata.seen[0].headers["x-identity-header"] == "proof"
    assert_kept(program, metadata, storage)


def test_a_bad_reply_keeps_the_bundle_and_shows_no_token(start, metadata, storage):
    metadata.answer = granting(expires_in=3600)
    agent = start("regogate", {"gcp_metadata": {"endpoint": metadata.url, "scopes": ["read"]}})
    agent.wait_for("r1")
    with Server() as elsewhere:
        for answer, message in [
            (lambda handler: handler.reply(302, headers={"location": elsewhere.url}), "to another host"),
            (lambda handler: handler.reply(200, b"HUSH" * 300_000), "larger than the limit"),
            (granting(access_token="HUSH\r\nx-admin: 1"), "a character that no header can"),
        ]:
            metadata.answer = answer
            storage.answer = lambda handler: handler.reply(401, b"HUSH")
            agent.wait_for_error(message)
            assert agent.data("access/revision") == "r1"
        assert elsewhere.seen == []
    metadata.answer = granting(access_token="HUSH-2", expires_in=3600)
    storage.answer = Handler.as_a_bundle_server
    eventually(lambda: "code" not in agent.bundle_status(), "the recovery")
    assert storage.seen[-1].headers["authorization"] == "Bearer HUSH-2"
    assert "HUSH" not in agent.all_that_it_tells()
