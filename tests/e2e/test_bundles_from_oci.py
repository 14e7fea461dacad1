"""Services of `type: oci`: a real registry beside OPA, and a mock for what a real one will not do."""

import json
import time
import uuid
from urllib.parse import unquote

import pytest
from agents import PROGRAMS, Agent, polling_config
from aws import REGION, ROOT_KEYS, sha256, verified_scope
from bundling import Key, Server, build, serving_tls
from credentials import b64
from processes import eventually
from registry import INDEX, LAYER, MANIFEST, PASSWORD, USER, Registry

LOGIN = {"bearer": {"scheme": "Basic", "token": f"{USER}:{PASSWORD}"}}


@pytest.fixture(scope="module")
def tarballs(tmp_path_factory):
    return {revision: build(tmp_path_factory.mktemp("bundle"), revision) for revision in ("r1", "r2")}


@pytest.fixture(scope="module")
def registry(spawn_for_module, tmp_path_factory):
    with Server() as tokens:
        yield Registry(spawn_for_module, tmp_path_factory.mktemp("registry"), tokens)


@pytest.fixture
def start(spawn, tmp_path):
    def start(program, url, name, service=None, bundle=None, variables=None, **sections) -> Agent:
        service = {"url": url, "type": "oci", **(service or {})}
        # The reference's own host is never contacted.
        config = polling_config(program, service, resource=f"registry.test/{name}", **(bundle or {}))
        return Agent(program, spawn, tmp_path, config | sections, "--log-level=debug", variables=variables)

    return start


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_private_tag_is_followed(start, registry, tarballs, program):
    name = f"team/{program}:1.0"
    registry.push(name, tarballs["r1"])
    agent = start(program, registry.url, name, {"credentials": LOGIN})
    agent.wait_for("r1")
    registry.push(name, tarballs["r2"])
    agent.wait_for("r2")


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_public_index_gives_its_first_bundle_and_a_digest_pins_one(start, registry, tarballs, program):
    name = f"public/{program}"
    attestation = registry.push(f"{name}:a", tarballs["r2"]) | {
        "platform": {"os": "unknown", "architecture": "unknown"}
    }
    image = registry.push(f"{name}:b", tarballs["r1"]) | {"platform": {"os": "linux", "architecture": "arm64"}}
    registry.push_index(f"{name}:all", [attestation, image])
    start(program, registry.url, f"{name}:all").wait_for("r1")
    start(program, registry.url, f"{name}:b@{attestation['digest']}").wait_for("r2")


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_private_image_needs_its_password(start, registry, tarballs, program):
    registry.push("team/secret:1", tarballs["r1"])
    agent = start(program, registry.url, "team/secret:1")
    agent.wait_for_error("401")
    assert agent.data("access") is None


def test_a_signed_image_is_persisted_and_polled_with_one_token(start, registry, tmp_path):
    key, name = Key(tmp_path), f"team/{uuid.uuid4()}"
    registry.push(f"{name}:1", build(tmp_path, "r1", *key.signing))
    settings = {"service": {"credentials": LOGIN}, "bundle": {"persist": True, "signing": {"keyid": "release"}}}
    agent = start("regogate", registry.url, f"{name}:1", **settings, **key.settings)
    eventually((tmp_path / ".opa/bundles/authz/format").exists, "the copy")
    first = agent.bundle_status()
    eventually(lambda: agent.bundle_status()["last_successful_request"] != first["last_successful_request"], "a poll")
    assert agent.bundle_status()["last_successful_download"] == first["last_successful_download"]
    ours = [seen for seen in registry.tokens.seen if seen.headers["user-agent"].startswith("regogate")]
    assert sum(name in unquote(seen.path) for seen in ours) == 1

    registry.push(f"{name}:1", build(tmp_path, "unsigned"))
    agent.wait_for_error("it is not signed")
    assert "HUSH" not in agent.all_that_it_tells()
    agent.process.stop()
    start("regogate", registry.url, "team/gone:1", **settings, **key.settings).wait_for("r1")


class MockRegistry(Server):
    """Serves `team/authz:1`. As registries in the cloud do, it leaves layers to a store on another host."""

    def __init__(self, store: Server, tls=None) -> None:
        super().__init__(tls)
        self.store, self.manifests, self.tagged = store, {}, ""
        self.answer = self.serve

    def tag(self, manifest: bytes, digest: str | None = None) -> None:
        digest = digest or f"sha256:{sha256(manifest)}"
        self.manifests[digest] = manifest
        self.tagged = digest

    def push(self, tarball: bytes, served: bytes | None = None, kind: str = LAYER) -> None:
        def stored(content: bytes, served: bytes, kind: str) -> dict:
            self.store.publish(served, f"/sha256:{sha256(content)}")
            return {"mediaType": kind, "digest": f"sha256:{sha256(content)}", "size": len(content)}

        config = stored(b"{}", b"{}", "application/vnd.oci.image.config.v1+json")
        layers = [stored(tarball, served or tarball, kind)]
        self.tag(json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).encode())

    def serve(self, handler) -> None:
        kind, _, version = handler.path.removeprefix("/v2/team/authz/").partition("/")
        if kind == "blobs":
            return handler.reply(307, headers={"location": f"{self.store.url}/{version}"})
        digest = self.tagged if version == "1" else version
        return handler.reply(200, self.manifests[digest], {"docker-content-digest": digest, "content-type": MANIFEST})


@pytest.fixture
def mock(tarballs):
    with Server() as store, MockRegistry(store) as mock:
        mock.push(tarballs["r1"])
        yield mock


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_bearer_token_is_sent_in_base64(start, mock, program):
    start(program, mock.url, "team/authz:1", {"credentials": {"bearer": {"token": "HUSH"}}}).wait_for("r1")
    assert {seen.headers["authorization"] for seen in mock.seen} == {f"Bearer {b64('HUSH')}"}


def test_a_hostile_registry_leaves_the_last_good_bundle(start, mock, tarballs):
    def index_of_itself() -> None:
        entry = {"mediaType": INDEX, "digest": f"sha256:{'0' * 64}", "size": 1}
        mock.tag(json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode(), entry["digest"])

    def store_that_asks_for_credentials() -> None:
        challenge = {"www-authenticate": f'Bearer realm="{mock.store.url}/token"'}
        mock.store.answer = lambda handler: handler.reply(401, headers=challenge)
        mock.push(tarballs["r2"])

    service = {"credentials": LOGIN, "headers": {"x-tenant": "HUSH"}}
    agent = start("regogate", mock.url, "team/authz:1", service)
    agent.wait_for("r1")
    for fault, message in [
        (lambda: mock.push(b"promised", served=tarballs["r2"]), "does not match its digest"),
        (lambda: mock.push(tarballs["r2"], kind="text/plain"), "the image has no layer of the type"),
        (index_of_itself, "does not match its digest"),
        (lambda: mock.tag(b" " * (5 << 20)), "larger than the limit"),
        (lambda: mock.tag(b"<html>"), "neither an image manifest nor an index"),
        (lambda: mock.push(tarballs["r2"][:-20]), "truncated"),
        (store_that_asks_for_credentials, "HTTP 401"),
    ]:
        fault()
        agent.wait_for_error(message)
        assert agent.data("access/revision") == "r1"
    shown = [seen for seen in mock.store.seen if seen.headers["authorization"] or seen.headers["x-tenant"]]
    assert (shown, [seen for seen in mock.store.seen if seen.path.startswith("/token")]) == ([], [])


def test_a_password_is_not_sent_in_the_clear(start, tmp_path):
    with Server() as tokens, Server(serving_tls(tmp_path)) as registry:
        challenge = {"www-authenticate": f'Basic realm="a, b", Bearer realm="{tokens.url}/token",service="s"'}
        registry.answer = lambda handler: handler.reply(401, headers=challenge)
        service = {"credentials": LOGIN, "tls": {"ca_cert": str(tmp_path / "tls.crt")}}
        start("regogate", registry.url, "team/authz:1", service).wait_for_error("over plain http")
        assert tokens.seen == []


def test_ecrs_password_is_fetched_and_replaced_when_refused(start, mock):
    """OPA has no setting for ECR's endpoint, so it is not run."""

    def grant(handler):
        assert verified_scope(handler) == f"{REGION}/ecr/aws4_request"
        assert handler.headers["x-amz-target"].endswith(".GetAuthorizationToken")
        token = {"authorizationToken": b64(f"AWS:{len(ecr.seen)}"), "expiresAt": time.time() + 12 * 3600}
        handler.reply(200, json.dumps({"authorizationData": [token]}).encode())

    def serve(handler):
        return (
            mock.serve(handler) if handler.headers["authorization"] == f"Basic {b64('AWS:2')}" else handler.reply(403)
        )

    with Server() as ecr:
        ecr.answer, mock.answer = grant, serve
        service = {"credentials": {"s3_signing": {"environment_credentials": {}}}}
        variables = ROOT_KEYS | {"AWS_ENDPOINT_URL_ECR": ecr.url}
        start("regogate", mock.url, "team/authz:1", service, variables=variables).wait_for("r1")
        assert len(ecr.seen) == 2
