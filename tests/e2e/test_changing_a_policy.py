"""The story of docs/changing-a-policy.md, on the real API server, webhook, Envoy and injected sidecar.

The policy comes from that page, and all the output that the page shows must be what the programs print.
"""

import json
import re
import subprocess
from collections import Counter

from bundling import write
from kubelet import Container
from processes import DIRECT, ROOT, eventually
from release import pod, releasing
from sidecar import Envoy, application

PAGE = (ROOT / "docs/changing-a-policy.md").read_text()
POLICY = re.search(r"```rego\n(.*?)```", PAGE, re.DOTALL)[1]
TYPO = POLICY.replace('allow if http.method == "GET"', 'allow if htp.method == "GET"')
FAILING = POLICY.replace('allow if http.method == "GET"', 'allow if http.method == "get"')
STRICTER = POLICY.replace('{"drafts", "orders"}', '{"drafts"}')
TRAFFIC = (
    [("GET", "/orders/7")] * 3 + [("DELETE", "/orders/7")] * 2 + [("DELETE", "/orders/9"), ("DELETE", "/drafts/1")]
)
TRAFFIC += [("POST", "/orders")]
CONFIG = "plugins: {envoy_ext_authz_grpc: {path: istio/authz/allow}}\ndecision_logs: {console: true}"


def steady(text: str) -> str:
    """Less what differs from run to run: ids, times, revisions, line numbers of the log and the mounts' folder."""
    text = re.sub(r"[0-9a-f-]{36}|\d{4}-\d\d-\d\dT[\d:.]+Z|\b[0-9a-f]{16}\b|(?<=\.log:)\d+", "…", text)
    return re.sub(r'/[^\s"]*/pod(?=/policy/)', "", text)


def test_the_story(cluster, regogate, spawn, tmp_path):
    transcript = []

    def apply(name: str, policy: str) -> subprocess.CompletedProcess:
        manifest = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name},
            "data": {"policy.rego": policy},
        }
        done = cluster.kubectl("apply", "--server-side", "-n", namespace, "-f-", stdin=json.dumps(manifest))
        transcript.append(done.stdout + done.stderr)
        return done

    def run(*arguments) -> subprocess.CompletedProcess:
        command = [regogate, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
        transcript.append(done.stdout + done.stderr)
        return done

    def get(path: str) -> str:
        with DIRECT.open(f"http://127.0.0.1:{sidecar.port(8181)}{path}", timeout=30) as response:
            return response.read().decode()

    def logged(message: str) -> list[dict]:
        lines = sidecar.process.output().split("\n")[:-1]
        return [line for line in map(json.loads, lines) if line["msg"].startswith(message)]

    def show(line: dict, *members: str) -> None:
        transcript.append(json.dumps({name: line[name] for name in members}, separators=(",", ":")))

    with releasing(cluster, spawn, tmp_path) as release, application() as upstream:
        release.install({})
        release.add_replicas(1)
        namespace = release.wait_until_injecting()
        release.wait_until_validating(namespace)
        assert apply("opa-policy", POLICY).returncode == 0
        cluster.configmap(namespace, "opa-istio-config", {"config.yaml": CONFIG})
        shadowed = pod({"annotations": {"regogate.io/shadow-configmap": "candidate"}})
        stored = cluster.must("POST", f"/api/v1/namespaces/{namespace}/pods", shadowed)
        sidecar = Container(cluster, namespace, stored, "opa-istio", tmp_path / "pod")
        sidecar.start(spawn).wait_until(lambda: sidecar.passes("startupProbe"), "the startup probe")
        envoy = Envoy(spawn, tmp_path, sidecar.port(9191), upstream)

        # A typo and a failing test are refused at apply.
        typo, failing = apply("opa-policy", TYPO), apply("opa-policy", FAILING)
        assert (typo.returncode, failing.returncode) == (1, 1)
        assert "policy.rego:7: rego_unsafe_var_error" in typo.stderr
        assert "data.istio.authz.test_anyone_reads failed" in failing.stderr
        kept = cluster.must("GET", f"/api/v1/namespaces/{namespace}/configmaps/opa-policy")
        assert kept["data"] == {"policy.rego": POLICY}

        # Put in the mount directly, the failing one is refused at reload.
        sidecar.mounts["/policy"][0].swap({"policy.rego": FAILING})
        [refusal] = eventually(lambda: logged("The new policy did not load"), "the refusal")
        show(refusal, "msg", "err")
        assert json.loads(get("/v1/status"))["result"]["last_error"]["failing_tests"] == [
            "data.istio.authz.test_anyone_reads"
        ]
        assert 'test="data.istio.authz.test_anyone_reads"} 1' in get("/metrics")
        transcript.append(get("/metrics"))
        assert envoy.request("GET", "/orders/7").status == 200

        # A stricter candidate is shadowed: its differences are counted, and no answer changes.
        assert apply("candidate", STRICTER).returncode == 0
        sidecar.sync()
        sidecar.process.wait_for_output("Shadowing a candidate policy.")
        assert [envoy.request(*call).status for call in TRAFFIC] == [200] * 7 + [403]
        counts = ['regogate_shadow_decisions_total{change="none"} 5\n', '{change="allow_to_deny"} 3\n']
        eventually(lambda: all(count in get("/metrics") for count in counts), "the counts")
        transcript.append(get("/metrics"))
        eventually(lambda: (len(logged("The candidate")), len(logged("Decision Log"))) == (3, 9), "the log")
        differences = logged("The candidate")
        show(differences[0], "change", "decision_id", "result", "candidate_result")

        # Replay finds the same differences.
        write(tmp_path, {"sidecar.log": sidecar.process.output(), "candidate/policy.rego": STRICTER})
        assert run("replay", "--policy", "candidate", "sidecar.log").returncode == 1
        changes = json.loads(run("replay", "--policy", "candidate", "--format=json", "sidecar.log").stdout)["changes"]
        requests = [(one["change"], one["input"]["attributes"]["request"]["http"]) for one in differences]
        shadowed = Counter((change, http["method"], http["path"]) for change, http in requests)
        assert {(one["direction"], one["method"], one["path"]): one["count"] for one in changes} == shadowed
        assert {example["decision_id"] for one in changes for example in one["examples"]} == {
            one["decision_id"] for one in differences
        }

        # Once it serves, explain names the line, and the caller is told nothing of it.
        assert apply("opa-policy", STRICTER).returncode == 0
        sidecar.sync()
        eventually(lambda: envoy.request("DELETE", "/orders/7").status == 403, "the stricter policy")
        assert envoy.request("DELETE", "/orders/7").body == b""
        ports = [f"--addr=127.0.0.1:{sidecar.port(9191)}", f"--http-addr=127.0.0.1:{sidecar.port(8181)}"]
        asked = run("ask", "--explain", *ports, "DELETE", "/orders/7")
        assert asked.returncode == 1
        assert "policy.rego:11: data.istio.authz.allow failed at: input.parsed_path[0] in" in asked.stdout

    print("\n".join(line for line in "\n".join(transcript).splitlines() if not line.startswith("#")))
    printed = set(steady("\n".join(transcript)).splitlines())
    blocks = re.findall(r"```console\n(.*?)```", steady(PAGE), re.DOTALL)
    shown = [line for block in blocks for line in block.splitlines() if line and not line.startswith("$")]
    assert len(blocks) >= 5
    assert [line for line in shown if line not in printed] == []
