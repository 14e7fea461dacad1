"""What the binaries of 0.1.0 stored opens whole. These tests need that release's build, but no mesh."""

import base64
import contextlib
import itertools
import json
import ssl

import pytest
from bundling import Key, Server, build, configure, files_of, request, served_revision
from cluster import running
from google.rpc import code_pb2
from processes import Process, eventually
from release import releasing
from rig.images import released_source
from sidecar import Sidecar


@pytest.fixture
def spawn(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as started:

        def spawn(command, **options) -> Process:
            process = Process(command, tmp_path / f"{next(numbers)}.log", **options)
            started.callback(lambda: print(process.output()[-3000:]))
            started.callback(process.stop)
            return process

        yield spawn


@contextlib.contextmanager
def last_release():
    """Within it, the binaries that start and the chart that is installed are those of 0.1.0."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGOGATE_BIN_DIR", str(released_source() / "bin"))
        patch.setattr("release.CHART", released_source() / "deploy/chart")
        yield


@pytest.mark.parametrize("is_signed", [False, True], ids=["unsigned", "signed"])
def test_a_persisted_bundle_serves_while_its_server_is_down(spawn, tmp_path, is_signed):
    key = Key(tmp_path)
    store = tmp_path / "store"
    settings = {"bundle": {"persist": True}, "persistence_directory": str(store)}
    if is_signed:
        settings |= {"bundle": {"persist": True, "signing": {"keyid": "release"}}, **key.settings}

    with Server() as server:
        server.publish(build(tmp_path, "r1", *(key.signing if is_signed else [])))
        arguments = configure(tmp_path, server.url, **settings)
        with last_release():
            old = Sidecar(spawn, arguments)
        for name in "bundle.tar.gz", "format":
            eventually((store / "bundles/authz" / name).exists, f"the persisted {name}")
        old_data = old.request("GET", "/v1/data/access").json()["result"]
        old.terminate()

        server.answer = lambda handler: handler.reply(503)
        new = Sidecar(spawn, arguments)
        assert served_revision(new) == "r1"
        assert new.check(request("DELETE")).status.code == code_pb2.PERMISSION_DENIED
        eventually(lambda: new.status()["bundles"]["authz"].get("active_revision") == "r1", "the revision")
        data = new.request("GET", "/v1/data/access").json()["result"]
        assert data == old_data
        assert data.keys() == {*json.loads(files_of("r1")["access/data.json"]), "more"}


def test_the_certificate_in_a_secret_is_served_and_its_ca_is_kept(spawn, tmp_path):
    with running(tmp_path) as cluster, releasing(cluster, spawn, tmp_path) as release:
        path = f"/api/v1/namespaces/{release.namespace}/secrets/regogate-webhook-self"
        with last_release():
            release.install({})
            release.add_replicas(1)
        release.stop_replicas()
        stored = cluster.must("GET", path)
        files = {name: base64.b64decode(value).decode() for name, value in stored["data"].items()}

        release.install({})
        release.add_replicas(1)
        release.wait_until_injecting()
        served = ssl.get_server_certificate(("127.0.0.1", release.replicas[-1].port(8443)))
        assert ssl.PEM_cert_to_DER_cert(served) == ssl.PEM_cert_to_DER_cert(files["tls.crt"])
        assert release.ca_bundle() == files["ca.crt"]
        assert cluster.must("GET", path) == stored
