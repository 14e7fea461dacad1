"""`s3_signing` against MinIO, beside OPA. Each case names its own endpoints, so none reaches AWS."""

import datetime
import json
import uuid
from urllib.parse import parse_qsl

import pytest
from agents import PROGRAMS, Agent, polling_config
from aws import KEY_ID, REGION, ROOT_KEYS, SECRET, Minio, Tunnel, verified_scope
from bundling import Server, build, serving_tls, write
from processes import eventually
from sidecar import request

ROLE = "arn:aws:iam::123456789012:role/bundles"


@pytest.fixture(scope="module")
def tarballs(tmp_path_factory):
    return {revision: build(tmp_path_factory.mktemp("bundle"), revision) for revision in ("r1", "r2")}


@pytest.fixture(scope="module")
def minio(spawn_for_module, tmp_path_factory, tarballs):
    minio = Minio(spawn_for_module, tmp_path_factory.mktemp("minio"))
    minio.put("authz.tar.gz", tarballs["r1"])
    return minio


@pytest.fixture
def start(spawn, tmp_path, minio):
    def start(program, signing, variables, key="authz.tar.gz", url=None) -> Agent:
        service = {"url": url or f"{minio.url}/bundles", "credentials": {"s3_signing": signing}}
        config = polling_config(program, service, resource=key)
        return Agent(program, spawn, tmp_path, config, "--log-level=debug", variables=variables)

    return start


def in_seconds(seconds: int) -> str:
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).isoformat()


def as_metadata(keys: dict, **more) -> bytes:
    return json.dumps(keys | {"Token": keys["SessionToken"], **more}).encode()


@pytest.mark.parametrize("program", PROGRAMS)
def test_keys_from_the_environment_follow_an_object(start, minio, tarballs, program):
    key = f"team a/{uuid.uuid4()}.tar.gz"
    minio.put(key, tarballs["r1"])
    agent = start(program, {"environment_credentials": {}, "region": "is no setting"}, ROOT_KEYS, key)
    agent.wait_for("r1")
    minio.put(key, tarballs["r2"])
    agent.wait_for("r2")


def test_any_key_can_be_signed_for_and_an_unchanged_object_is_not_sent_again(start, minio, tarballs):
    minio.put("env=prod/a+b@c (é).tar.gz", tarballs["r1"])
    agent = start("regogate", {"environment_credentials": {}}, ROOT_KEYS, "env=prod/a+b@c (é).tar.gz")
    agent.wait_for("r1")
    first = agent.bundle_status()
    eventually(lambda: agent.bundle_status()["last_successful_request"] != first["last_successful_request"], "a poll")
    assert agent.bundle_status()["last_successful_download"] == first["last_successful_download"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_profile_is_next_in_line_and_is_read_again(start, tmp_path, minio, program):
    def profile(key_id, secret, token="") -> dict:
        lines = ["[default]", "aws_access_key_id=other", "", "# The team's", "[team]", f"aws_access_key_id = {key_id}"]
        return {".aws/credentials": "\r\n".join([*lines, f"aws_secret_access_key = {secret}", token])}

    write(tmp_path, profile(KEY_ID, "HUSH-wrong"))
    signing = {"environment_credentials": {}, "profile_credentials": {"aws_region": REGION}}
    agent = start(program, signing, {"AWS_PROFILE": "team"})
    agent.wait_for_error("(SignatureDoesNotMatch)" if program == "regogate" else "Forbidden")
    keys = minio.temporary_keys()
    write(tmp_path, profile(keys["AccessKeyId"], keys["SecretAccessKey"], f"aws_session_token={keys['SessionToken']}"))
    agent.wait_for("r1")


@pytest.fixture
def sts(tmp_path, minio):
    """https://sts.REGION.aws.test, behind a proxy. MinIO answers AssumeRole, and so checks its signature."""

    def answer(handler):
        form = dict(parse_qsl(handler.body.decode()))
        server.forms.append(form)
        if form["Action"] == "AssumeRoleWithWebIdentity":
            keys = minio.temporary_keys() | {"Expiration": in_seconds(server.lifetime)}
            fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            result = f"<{form['Action']}Result><Credentials>{fields}</Credentials></{form['Action']}Result>"
            return handler.reply(200, f"<{form['Action']}Response>{result}</{form['Action']}Response>".encode())
        reply = request(minio.port, "POST", "/", dict(handler.headers), handler.body)
        return handler.reply(reply.status, reply.body)

    with Server(serving_tls(tmp_path / "sts", f"sts.{REGION}.aws.test")) as server, Tunnel(server.server_port) as proxy:
        server.answer, server.forms, server.lifetime = answer, [], 3600
        server.variables = {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": tmp_path / "sts/tls.crt", "SSL_CERT_DIR": ""}
        yield server


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_role_is_assumed(start, sts, program):
    role = {"iam_role_arn": ROLE, "aws_domain": "aws.test", "aws_signing": {"environment_credentials": {}}}
    start(program, {"assume_role_credentials": role}, ROOT_KEYS | sts.variables).wait_for("r1")
    wanted = {"Action": "AssumeRole", "RoleArn": ROLE, "RoleSessionName": "open-policy-agent", "Version": "2011-06-15"}
    assert sts.forms == [wanted]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_web_identity_is_exchanged_again_with_its_rotated_token(start, sts, tmp_path, program):
    sts.lifetime = 1
    token = write(tmp_path, {"token": "HUSH.1"}) / "token"
    variables = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_DOMAIN": "aws.test"}
    signing = {"web_identity_credentials": {"aws_region": REGION, "session_name": "pod"}}
    agent = start(program, signing, variables | sts.variables)
    agent.wait_for("r1")
    wanted = {"Action": "AssumeRoleWithWebIdentity", "RoleArn": ROLE, "RoleSessionName": "pod", "Version": "2011-06-15"}
    assert sts.forms[0] == wanted | {"WebIdentityToken": "HUSH.1"}
    token.write_text("HUSH.2")
    eventually(lambda: sts.forms[-1].get("WebIdentityToken") == "HUSH.2", "the rotated token")


def test_a_web_identity_token_follows_no_redirect(start, tmp_path):
    with Server() as sts, Server() as elsewhere:
        sts.answer = lambda handler: handler.reply(307, b"HUSH", {"location": elsewhere.url})
        variables = {"AWS_ROLE_ARN": ROLE, "AWS_ENDPOINT_URL_STS": sts.url, "AWS_REGION": REGION}
        variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = write(tmp_path, {"token": "HUSH"}) / "token"
        agent = start("regogate", {"environment_credentials": {}, "web_identity_credentials": {}}, variables)
        agent.wait_for_error("AWS_ACCESS_KEY_ID is not set; web_identity_credentials: the server redirected")
        assert elsewhere.seen == []
        assert "HUSH" not in agent.all_that_it_tells()


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_containers_keys(start, minio, tmp_path, program):
    with Server() as metadata:
        metadata.answer = lambda handler: handler.reply(200, as_metadata(minio.temporary_keys()))
        variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{metadata.url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": write(tmp_path, {"token": "HUSH"}) / "token",
        }
        start(program, {"metadata_credentials": {"aws_region": REGION}}, variables).wait_for("r1")
        assert [(seen.path, seen.headers["authorization"]) for seen in metadata.seen] == [("/v1/credentials", "HUSH")]


def test_an_instances_keys_are_replaced_when_refused(start, minio):
    """OPA has no setting for this endpoint, so it is not run."""
    good = minio.temporary_keys()
    handed_out = iter([good | {"SecretAccessKey": "HUSH-revoked"}])

    def answer(handler):
        if (handler.command, handler.path) == ("PUT", "/latest/api/token"):
            return handler.reply(200 if handler.headers["x-aws-ec2-metadata-token-ttl-seconds"] else 400, b"session")
        if handler.headers["x-aws-ec2-metadata-token"] != "session":
            return handler.reply(401)
        return handler.reply(200, as_metadata(next(handed_out, good), Code="Success"))

    with Server() as metadata:
        metadata.answer = answer
        signing = {"metadata_credentials": {"aws_region": REGION, "iam_role": "node"}}
        agent = start("regogate", signing, {"AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata.url})
        agent.wait_for("r1")
        assert len(metadata.requests("/latest/meta-data/iam/security-credentials/node")) == 2
        told = agent.all_that_it_tells()
        assert [secret for secret in ("HUSH", good["SecretAccessKey"], good["SessionToken"]) if secret in told] == []


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    ("signing", "scope"),
    [
        ({"service": "execute-api"}, f"{REGION}/execute-api/aws4_request"),
        ({"signature_version": "4a"}, "s3/aws4_request"),
    ],
    ids=["another service", "4a"],
)
def test_signatures_that_minio_does_not_check(start, tarballs, program, signing, scope):
    with Server() as server:
        server.answer = lambda handler: handler.reply(200 if verified_scope(handler) == scope else 403, tarballs["r1"])
        start(program, signing | {"environment_credentials": {}}, ROOT_KEYS, "a/b?v=1", server.url).wait_for("r1")


def test_a_signature_stays_with_its_host(start, tarballs):
    with Server() as bucket, Server() as elsewhere:
        elsewhere.publish(tarballs["r1"], "/copy")
        bucket.answer = lambda handler: handler.reply(307, headers={"location": f"{elsewhere.url}/copy"})
        variables = ROOT_KEYS | {"AWS_SESSION_TOKEN": "HUSH"}
        agent = start("regogate", {"environment_credentials": {}}, variables, url=bucket.url)
        agent.wait_for("r1")
        assert bucket.seen[0].headers["x-amz-security-token"] == "HUSH"
        assert [name for name in elsewhere.seen[0].headers if name.lower().startswith(("x-amz", "auth"))] == []
        assert SECRET not in agent.all_that_it_tells()
