"""Pods that stop: no request fails, no event or span is lost, and it does not take long."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from installing import releasing
from rig.node import until
from workloads import ONLY_GET, PROXIES, log_lines, manifest, stopping_after, template

QUIT_PROXY = ["curl", "-sX", "POST", "localhost:15020/quitquitquit"]
# On a busy machine, the client's proxy can take over 2 s to learn that a pod is stopping.
APPLICATION_SECONDS = 4


# Mutating webhooks run in the order of their names, and Istio's is istio-sidecar-injector.
@pytest.fixture(scope="module", params=["authz", "regogate"], ids=["before Istio", "after Istio"])
def release(mesh, request):
    with releasing(mesh, request.param) as installed:
        installed.install()
        yield installed


@pytest.fixture
def team(release, namespace, store):
    made = namespace()
    made.policy(ONLY_GET)
    made.config(store.reporting(made.name))
    return made


def assert_all_arrived(store, team, paths):
    decisions = store.decisions(team.name)
    assert set(paths) - set(decisions) == set()
    assert {decisions[path] for path in paths} - store.traced_decisions() == set()


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_rolling_restart_and_a_deletion_lose_nothing(team, store, proxy):
    team.deploy("web", annotations=PROXIES[proxy], container=stopping_after(APPLICATION_SECONDS))
    client = team.client()
    client.expect_only_get("web")
    first = team.pod("web")
    assert (first.containers["istio-proxy"] in first.sidecars) == (proxy == "native")
    # The policy would deny a HEAD that went through Envoy.
    assert client.status(f"{first.ip}:15191/metrics", "--head") == 200

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(client.keep_asking, "web", stop)
        try:
            second = team.restart("web")
        finally:
            stop.set()
    statuses = asking.result()
    assert set(statuses.values()) == {200}
    assert client.status("web/last") == 200
    team.kubectl("delete deployment web")
    assert second.gone.wait(60)

    assert_all_arrived(store, team, [*statuses, "/last"])
    print(f"{len(statuses) + 1} requests; stopping took {first.stop_seconds:.1f} s and {second.stop_seconds:.1f} s")
    # The sidecar adds no wait of its own to the application's and Istio's.
    for pod in (first, second):
        messages = [line["msg"] for line in log_lines(pod)]
        assert "--shutdown-wait-period=0" in pod.containers["opa-istio"].spec["args"]
        assert messages[-1] == "Server shutdown."


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_short_job_completes_and_loses_nothing(team, store, proxy):
    pod = template("job", annotations=PROXIES[proxy], restartPolicy="Never")
    if proxy == "ordinary":
        # As such Jobs must, it ends the proxy itself.
        pod["spec"]["containers"][0]["command"] = ["sh", "-c", f"python3 /application.py; {' '.join(QUIT_PROXY)}"]
    team.service("job")
    team.apply(manifest("Job", "job", {"template": pod}))
    client = team.client()
    client.expect_only_get("job")

    assert client.run("curl", "-sf", "job/[1-20]", "job/exit").returncode == 0
    team.kubectl("wait --for=condition=Complete job/job --timeout=2m")
    until(lambda: not team.mesh.live_pods(team.name, "job"), "the pod to end")
    assert_all_arrived(store, team, [*(f"/{n}" for n in range(1, 21)), "/exit"])
