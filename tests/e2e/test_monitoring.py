"""/metrics and /v1/status, and the dashboard and alerts that are built on them."""

import json
import re
import subprocess

import pytest
import yaml
from mounts import Mount
from processes import ROOT, eventually, free_port, tool
from reviewing import Webhook
from sidecar import Sidecar, check_request, metrics, request

MONITORING = ROOT / "deploy/monitoring"
POLICY = 'package envoy.authz\nallow := input.parsed_path[0] == "yes" if input.parsed_path[0] != "undefined"\n'


def promtool(*arguments, **options) -> subprocess.CompletedProcess:
    command = [tool("promtool"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)


def nowhere(folder):
    """An environment whose API server is a closed port."""
    config = {
        "clusters": [{"name": "none", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}],
        "contexts": [{"name": "none", "context": {"cluster": "none"}}],
        "current-context": "none",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(folder / "kubeconfig")}


@pytest.fixture
def mount(tmp_path):
    return Mount(tmp_path / "policy", {"policy.rego": POLICY})


def test_decisions_are_counted_and_callers_add_no_series(spawn, mount):
    port = free_port()
    buckets = "--set=plugins.envoy_ext_authz_grpc.grpc-request-duration-seconds-buckets={0.5,60}"
    sidecar = Sidecar(spawn, [f"--diagnostic-addr=127.0.0.1:{port}", buckets, mount.path])
    before = metrics(port)
    for path in ["/yes", "/yes", "/no", "/undefined", "/%"]:
        sidecar.check(check_request(path))
    assert request(port, "GET", "/v1/status").status == request(port, "GET", "/v1/data").status == 404
    after = sidecar.metrics()
    assert after.keys() == before.keys()
    assert {name: count for name, count in after.items() if count and re.match("regogate_decisions|error_", name)} == {
        'regogate_decisions_total{outcome="allowed",reason="policy"}': 2,
        'regogate_decisions_total{outcome="denied",reason="policy"}': 1,
        'regogate_decisions_total{outcome="denied",reason="envoyauth_eval_error"}': 1,
        'regogate_decisions_total{outcome="denied",reason="request_parse_error"}': 1,
        'error_counter{reason="envoyauth_eval_error"}': 1,
        'error_counter{reason="request_parse_error"}': 1,
    }
    assert after['grpc_request_duration_seconds_count{handler="check"}'] == 5
    assert len([name for name in after if name.startswith("grpc_request_duration_seconds_bucket")]) == 3
    assert after["process_resident_memory_bytes"] > 1 << 20


def test_status_and_metrics_follow_reloads(spawn, mount):
    sidecar = Sidecar(spawn, [mount.path])
    first = sidecar.status()
    assert (first["ready"], first["last_error"], first["engine"]) == (True, None, "regorus-rvm")
    mount.swap({"policy.rego": POLICY + "oops {{"})
    assert "policy.rego:3" in eventually(lambda: sidecar.status()["last_error"], "the error")["message"]
    shown = sidecar.metrics()
    assert (
        shown[f'regogate_policy_info{{revision="{first["revision"]}"}}'] == shown["regogate_policy_load_failing"] == 1
    )
    mount.swap({"policy.rego": POLICY + "other := 1"})
    eventually(lambda: sidecar.status()["revision"] != first["revision"], "a new revision")
    eventually(lambda: sidecar.metrics()["regogate_policy_load_failing"] == 0, "the error to clear")
    assert sidecar.metrics()['regogate_policy_reloads_total{result="loaded"}'] == 1


def test_promtool_takes_the_page_and_every_query_names_a_real_metric(spawn, mount, tmp_path):
    page = Sidecar(spawn, [mount.path]).request("GET", "/metrics").body.decode()
    webhook_page = Webhook(spawn, tmp_path, "--controller", env=nowhere(tmp_path)).call("GET", "/metrics").body
    assert promtool("check", "metrics", input=webhook_page).stderr == ""
    # OPA-Envoy's name is kept for the dashboards that use it.
    complaints = promtool("check", "metrics", input=page).stderr.splitlines()
    assert {complaint.split()[0] for complaint in complaints} == {"error_counter"}

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    checked = promtool("check", "rules", tmp_path / "panels.yaml", MONITORING / "alerts.yaml")
    assert checked.returncode == 0, checked

    [group] = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    queries += [rule["expr"] for rule in group["rules"]]
    used = set(re.findall(r"\b(?:regogate|grpc|process)_\w+", " ".join(queries).replace("_bucket", "")))
    served = set(re.findall(r"^# TYPE (\w+)", page + webhook_page, re.MULTILINE))
    assert used and used <= served
    documented = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in served if f"`{name}" not in documented] == []


def test_the_alerts_fire_when_they_should():
    tested = promtool("test", "rules", MONITORING / "alerts_test.yaml")
    assert tested.returncode == 0, tested
