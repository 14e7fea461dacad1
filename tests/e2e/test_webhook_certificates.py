"""The webhook's certificate is made, rotated and replaced while pods are being created."""

import base64
import contextlib
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from certificates import self_signed
from processes import eventually
from release import container_names, pod, releasing

SHORT_LIVED = {"webhook": {"certificate": {"lifetime": "24s"}}}


@pytest.fixture
def release(cluster, spawn, tmp_path):
    with releasing(cluster, spawn, tmp_path) as release:
        yield release


def secret_path(release, name="regogate-webhook-self"):
    return f"/api/v1/namespaces/{release.namespace}/secrets/{name}"


def served(replica):
    return ssl.get_server_certificate(("127.0.0.1", replica.port(8443)))


def logged(release, message):
    return sum(replica.process.output().count(message) for replica in release.replicas)


def wait_for_new_certificate(release):
    old = {served(replica) for replica in release.replicas}
    eventually(lambda: old.isdisjoint(map(served, release.replicas)), "a new certificate", 90, pause=0.1)


@contextlib.contextmanager
def no_admission_fails(release):
    """Creates pods throughout. The API server reuses connections, so each replica is also verified afresh."""
    namespace, done = release.wait_until_injecting(), threading.Event()

    def create_pods():
        created = 0
        while not done.wait(0.05):
            reply = release.create(namespace, pod())
            assert reply.status == 201, reply.body
            assert "opa-istio" in container_names(reply.body)
            assert all(release.is_trusted(r) for r in release.replicas if r.port(8443) in release.service.ready)
            created += 1
        return created

    with ThreadPoolExecutor() as pool:
        creating = pool.submit(create_pods)
        try:
            yield
        finally:
            done.set()
        print(f"{creating.result()} pods created")
        assert creating.result() > 0


def test_racing_replicas_rotate_twice_with_no_failed_admission(release):
    release.install(SHORT_LIVED)
    release.add_replicas(2)
    assert logged(release, "Issued a certificate.") == 1
    with no_admission_fails(release):
        eventually(lambda: logged(release, "Renewed the certificate."), "the first renewal", 60)
        release.add_replicas(1)
        eventually(lambda: logged(release, "Retired the earlier CA.") == 2, "two whole rotations", 90, pause=0.1)
    assert logged(release, "Renewed the certificate.") == 2
    assert len(set(map(served, release.replicas))) == 1
    assert logged(release, '"level":"error"') == 0


@pytest.mark.parametrize("harm", [("DELETE", None), ("PATCH", {"data": {"tls.key": "AAAA"}})], ids=["lost", "damaged"])
def test_a_harmed_secret_is_replaced_with_no_failed_admission(cluster, release, harm):
    release.install({"webhook": {"certificate": {"lifetime": "40s"}}})
    release.add_replicas(2)
    with no_admission_fails(release):
        cluster.must(harm[0], secret_path(release), harm[1])
        wait_for_new_certificate(release)
    assert logged(release, "Issued a certificate.") == 2


def test_ca_bundle_is_restored_and_an_upgrade_keeps_the_certificate(release):
    release.install({"webhook": {"certificate": {"lifetime": "2m"}}})
    release.add_replicas(1)
    bundle = release.ca_bundle()
    for wrong in "", self_signed()["tls.crt"]:
        release.configure("clientConfig/caBundle", base64.b64encode(wrong.encode()).decode())
        eventually(lambda: release.ca_bundle() == bundle, "caBundle", pause=0.1)
    release.replicas[0].process.stop()
    release.service.ready = []
    release.install({"webhook": {"timeoutSeconds": 20}})
    assert release.ca_bundle() == bundle
    release.add_replicas(1)
    assert release.ca_bundle() == bundle
    release.wait_until_injecting()


def test_someone_elses_secret_is_not_overwritten(cluster, release, spawn):
    theirs = {"metadata": {"name": "regogate-webhook-self"}, "data": {"password": "AAAA"}}
    cluster.must("POST", secret_path(release, ""), theirs)
    release.install({})
    release.container("webhook").start(spawn).wait_for_output("data that regogate did not write")
    assert cluster.must("GET", secret_path(release))["data"] == theirs["data"]


def test_a_mounted_certificate_reloads_when_swapped(cluster, release):
    old, new = (self_signed(f"regogate-webhook.{release.namespace}.svc") for _ in range(2))
    cluster.must("POST", secret_path(release, ""), {"metadata": {"name": "mine"}, "stringData": old})
    certificate = {"source": "secret", "secretName": "mine", "caBundle": old["tls.crt"] + new["tls.crt"]}
    release.install({"webhook": {"certificate": certificate}})
    release.add_replicas(1)
    replica = release.replicas[0]
    with no_admission_fails(release):
        cluster.must("PATCH", secret_path(release, "mine"), {"stringData": {"tls.crt": new["tls.crt"]}})
        replica.sync()
        replica.process.wait_for_output("the last good ones keep serving")
        assert served(replica) == old["tls.crt"]
        cluster.must("PATCH", secret_path(release, "mine"), {"stringData": new})
        replica.sync()
        eventually(lambda: served(replica) == new["tls.crt"], "the new certificate")
        release.wait_until_injecting()
