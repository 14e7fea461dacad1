"""docs/install.md, followed as it is written."""

import yaml
from installing import blocks, follow, follow_exec, releasing
from rig.node import until
from workloads import UNCHECKED, Client, logged

PAGE = "install.md"
PING = "exec 3<>/dev/tcp/redis/6379; echo PING >&3; head -1 <&3"


def test_the_page_leads_to_an_allowed_and_a_denied_request_and_a_tcp_port(mesh, namespace):
    install, _without_helm, protect, ask, *_ = blocks(PAGE, "sh")
    policy, tcp_rule = blocks(PAGE, "rego")
    shop = namespace(None, "shop")

    def answers():
        return [follow_exec(mesh, line) for line in ask.splitlines()]

    with releasing(mesh):
        follow(mesh, install)
        (mesh.folder / "policy.rego").write_text(policy)
        follow(mesh, protect)
        # Telling HTTP from TCP under mutual TLS takes a filter that only Istio's own build of Envoy has.
        shop.kubectl("""patch service web -p '{"spec": {"ports": [{"port": 80, "name": "http"}]}}' """)
        # Until step 2 is done, Istio denies everything.
        until(lambda: answers() == ["403", "403"], "two denials", pause=0.3)
        mesh.configure(yaml.safe_load(blocks(PAGE, "yaml")[0]))
        until(lambda: answers() == ["200", "403"], "an allow and a denial", pause=0.3)
        assert shop.pod("client").labels.items() >= UNCHECKED.items()

        shop.deploy("redis", {"tcp": 6379})
        redis = shop.pod("redis")
        client = Client(shop.pod("client"))

        def ping():
            return client.run("bash", "-c", PING).stdout.strip()

        until(
            lambda: ping() == "" and "TCP connection" in redis.containers["opa-istio"].output(), "a denial", pause=0.3
        )
        line = logged(redis, "A TCP connection to port 6379 was denied")
        assert (line["port"], line["caller"]) == (6379, "spiffe://cluster.local/ns/shop/sa/default")
        shop.policy(policy + tcp_rule)
        shop.deliver(redis)
        until(lambda: ping() == "+PONG", "Redis's answer", pause=0.3)


def test_the_plain_manifest_installs_the_same(mesh, namespace):
    install, without_helm, *_ = blocks(PAGE, "sh")
    try:
        follow(mesh, install.splitlines()[0] + "\n" + without_helm)
        mesh.configure(yaml.safe_load(blocks(PAGE, "yaml")[0]))
        team = namespace()
        until(lambda: team.policy(blocks(PAGE, "rego")[0], check=False).returncode == 0, "the webhook", pause=0.3)
        team.deploy("web")
        team.client().expect_only_get("web")
    finally:
        mesh.shell("kubectl delete -f deploy/regogate.yaml -l app.kubernetes.io/name=regogate")
        mesh.shell("kubectl label namespace regogate-system pod-security.kubernetes.io/enforce-")
