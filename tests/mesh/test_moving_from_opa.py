"""The three steps of docs/moving-from-opa.md, with requests flowing throughout the last."""

import threading
from concurrent.futures import ThreadPoolExecutor

import opa_installation as opa
from installing import blocks, follow, releasing
from rig.node import until
from workloads import MESHED, stopping_after

PAGE = "moving-from-opa.md"
IMAGE = "YOUR_REGISTRY/regogate:0.2.0"


def sidecar_image(pod):
    return pod.containers["opa-istio"].spec["image"]


def test_each_step_keeps_the_answers(mesh, namespace):
    check_policies, change_injector, install_chart = blocks(PAGE, "sh")
    home = namespace({}, "opa-istio")
    team = namespace()
    opa.install_injector(home)
    opa.protect(team)
    mesh.configure(opa.provider(opa.HOST))
    team.deploy("web", container=stopping_after(4))
    client = namespace(MESHED).client()
    url = f"web.{team.name}"
    client.expect_only_get(url)
    assert sidecar_image(team.pod("web")) == opa.SIDECAR_IMAGE

    copy = f"mkdir mine; cd mine; kubectl -n {team.name} get cm opa-policy -o jsonpath='{{.data.*}}' >policy.rego"
    follow(
        mesh, f"PATH=$PWD/bin:$PATH; {copy}; printf 'test_nothing_asked if not allow' >>policy.rego\n{check_policies}"
    )

    home.apply(opa.injection_policy(IMAGE))
    home.restart("admission-controller")
    assert sidecar_image(team.restart("web")) == IMAGE
    client.expect_only_get(url)

    old = home.pod("admission-controller")
    follow(mesh, change_injector)
    assert old.gone.wait(120)
    assert home.pod("admission-controller").main[0].image.entrypoint == ["regogate-webhook"]
    assert sidecar_image(team.restart("web")) == IMAGE
    client.expect_only_get(url)

    stop = threading.Event()
    with releasing(mesh) as release, ThreadPoolExecutor() as pool:
        reads = pool.submit(client.keep_asking, url, stop)
        deletions = pool.submit(client.keep_asking, url, stop, "-X", "DELETE")
        try:
            follow(mesh, install_chart)
            home.kubectl("delete mutatingwebhookconfiguration opa-istio-admission-controller")
            home.kubectl("delete deployment admission-controller")
            release.wait()
            mesh.configure(opa.provider("istio-system/regogate-sidecar.local"))
            web = team.restart("web")
            assert web.labels["regogate.io/injected"] == "true"
            team.kubectl("delete authorizationpolicy,serviceentry opa")

            def old_wiring():
                return web.containers["istio-proxy"].run("curl", "-sf", "localhost:15000/clusters").stdout

            until(lambda: opa.HOST not in old_wiring(), "the old wiring to go", pause=0.3)
            assert client.verdicts(url) == [200, 403]
        finally:
            stop.set()
        assert set(reads.result().values()) == {200}
        assert set(deletions.result().values()) == {403}
