"""`helm upgrade` from the last release, with its sidecars still running."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from installing import releasing
from rig.images import RELEASED, released_source
from workloads import ONLY_GET, manifest, stopping_after


# With --reuse-values, the new chart's templates get none of its new defaults.
@pytest.mark.parametrize("flags", ["", "--reuse-values"], ids=["new defaults", "reused values"])
def test_old_sidecars_keep_deciding(mesh, namespace, flags):
    with releasing(mesh) as release:
        release.install({"image": {"repository": f"{RELEASED}/regogate"}}, released_source() / "deploy/chart")
        team = namespace()
        team.policy(ONLY_GET)
        team.deploy("web", container=stopping_after(4))
        client = team.client()
        client.expect_only_get("web")
        old = team.pod("web")

        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            reads = pool.submit(client.keep_asking, "web", stop)
            deletions = pool.submit(client.keep_asking, "web", stop, "-X", "DELETE")
            try:
                release.install({"image": {"repository": "regogate"}}, flags=flags)
                assert team.pod("web") is old
                assert "must stay" in team.kubectl(f"label pod {old.name} regogate.io/injected-", check=False).stderr
                team.apply(manifest("Sidecar", "default", {"egress": [{"hosts": ["./*"]}]}))
                new = team.restart("web")
            finally:
                stop.set()
        # The upgrade replaces Envoy's cluster for the sidecar, and Envoy then denies the Checks that are on their way.
        # One read is on its way at a time, and Istio may push the two objects that make the cluster one by one.
        failed = [status for status in reads.result().values() if status != 200]
        assert failed in ([], [403], [403, 403])
        assert len(reads.result()) >= 40
        assert set(deletions.result().values()) == {403}
        images = [pod.containers["opa-istio"].spec["image"].partition(":")[0] for pod in (old, new)]
        assert images == [f"{RELEASED}/regogate", "regogate"]
