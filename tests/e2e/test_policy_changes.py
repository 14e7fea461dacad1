"""The test gate, shadow and replay, on a running sidecar and on the real OPA's logs."""

import contextlib
import gzip
import json
import os
import pty
import subprocess

import pytest
from bundling import Server, request, write
from mounts import Mount
from processes import DIRECT, eventually, free_port, http_status, tool
from sidecar import Sidecar

HEAD = "package envoy.authz\nimport input.attributes.request.http\n"
GETS = HEAD + 'allow := http.method == "GET"\n'
FAILING = {"policy.rego": HEAD + "allow := true\ntest_closed if not allow\n"}
MASK = 'package system.log\nmask contains "/input/attributes/request/http/headers/x-pet"'
MARK = "HUSHHUSH1"


def allows(sidecar, *arguments) -> bool:
    return sidecar.check(request(*arguments)).status.code == 0


def counted(sidecar, series: str) -> float:
    return sidecar.metrics()[f"regogate_shadow_{series}"]


def shadowing(spawn, tmp_path, candidate: str, *settings: str) -> Sidecar:
    mount = Mount(tmp_path / "shadow", {"policy.rego": candidate})
    policy = write(tmp_path / "policy", {"policy.rego": GETS})
    sidecar = Sidecar(spawn, [policy, f"--set=shadow.paths={mount.path}", *(f"--set={one}" for one in settings)])
    sidecar.process.wait_for_output("Shadowing a candidate policy.")
    return sidecar


def differences(sidecar, count: int) -> list[dict]:
    def logged():
        lines = [line for line in sidecar.process.output().split("\n")[:-1] if "regogate.io/shadow" in line]
        return len(lines) >= count and [json.loads(line) for line in lines]

    return eventually(logged, "the logged differences")


def replay(regogate, tmp_path, candidate: str, *arguments, **options) -> subprocess.CompletedProcess:
    command = [regogate, "replay", "--policy", write(tmp_path / "candidate", {"policy.rego": candidate}), *arguments]
    return subprocess.run(
        command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}, text=True, timeout=60, check=False
    )


def test_a_failing_test_ends_the_start_unless_the_gate_is_off(regogate, spawn, tmp_path):
    policy = write(tmp_path, FAILING)
    ports = ["--addr=127.0.0.1:0", "--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:0"]
    refused = spawn([regogate, "run", "--server", *ports, policy])
    assert refused.popen.wait(60) == 1
    assert "policy.rego:4: data.envoy.authz.test_closed failed" in refused.output()
    assert "test_gate.enabled=false" in refused.output()
    assert allows(Sidecar(spawn, [policy, "--set=test_gate.enabled=false"]))


def test_a_difference_is_counted_and_logged_without_credentials(spawn, tmp_path):
    candidate = (
        HEAD + 'allow := {"allowed": http.path != "/closed", "headers": {"authorization": http.headers.authorization}}'
    )
    write(tmp_path / "policy", {"mask.rego": MASK})
    sidecar = shadowing(spawn, tmp_path, candidate)
    headers = {"authorization": f"Bearer {MARK}", "x-pet": MARK}
    calls = [("GET", "/closed"), ("PUT", f"/open?token={MARK}"), ("GET", "/open")]
    assert [allows(sidecar, *call, headers) for call in calls] == [True, False, True]
    logged = differences(sidecar, 3)
    assert [(one["change"], one["result"], one["candidate_result"]["allowed"]) for one in logged] == [
        ("allow_to_deny", True, False),
        ("deny_to_allow", False, True),
        ("other_response", True, True),
    ]
    assert [counted(sidecar, f'decisions_total{{change="{one["change"]}"}}') for one in logged] == [1, 1, 1]
    assert MARK not in sidecar.process.output()


def test_a_candidate_whose_answer_could_not_be_sent_counts_as_a_denial(spawn, tmp_path):
    candidate = HEAD + f'allow := {{"allowed": true, "headers": {{"x-long": "{"x" * 2000}"}}}}'
    sidecar = shadowing(spawn, tmp_path, candidate, "plugins.envoy_ext_authz_grpc.grpc-max-send-msg-size=1000")
    assert allows(sidecar)
    [logged] = differences(sidecar, 1)
    assert logged["change"] == "allow_to_deny"
    assert "grpc-max-send-msg-size" in logged["candidate_error"]["message"]


def test_a_candidate_may_come_break_and_go(spawn, tmp_path):
    folder = tmp_path / "shadow"
    sidecar = Sidecar(spawn, [write(tmp_path / "policy", {"policy.rego": GETS}), f"--set=shadow.paths={folder}"])
    sidecar.process.wait_for_output("the candidate policy did not load")
    mount = Mount(folder, {})
    for files, message in [
        (FAILING, "test_closed failed"),
        ({"a.rego": "package"}, "rego_parse_error"),
        ({}, "no candidate"),
    ]:
        mount.swap({"policy.rego": GETS})
        eventually(lambda: 'regogate_shadow_active{revision=""}' not in sidecar.metrics(), "shadowing")
        mount.swap(files)
        eventually(lambda: 'regogate_shadow_active{revision=""}' in sidecar.metrics(), "shadowing to pause")
        sidecar.process.wait_for_output(message)
        assert (allows(sidecar), allows(sidecar, "PUT"), sidecar.get("/health")) == (True, False, 200)
    assert sidecar.status()["last_error"] is None


@pytest.mark.parametrize("allowed", [False, True])
def test_a_candidate_calls_out_only_when_told_to(spawn, tmp_path, allowed):
    with Server() as server:
        candidate = f'package envoy.authz\nallow if http.send({{"method": "post", "url": "{server.url}"}})'
        sidecar = shadowing(spawn, tmp_path, candidate, f"shadow.allow_network={str(allowed).lower()}")
        assert allows(sidecar)
        series = 'decisions_total{change="none"}' if allowed else 'skipped_total{reason="network"}'
        eventually(lambda: counted(sidecar, series) == 1, series)
        assert len(server.seen) == allowed


def test_a_ruinous_candidate_costs_only_comparisons(spawn, tmp_path):
    loops = "r := numbers.range(count(http.path), 2000); some a in r; some b in r; some c in r; a + b + c < 0"
    sidecar = shadowing(spawn, tmp_path, f"{HEAD}allow if {{ {loops} }}")
    assert all(allows(sidecar, "GET", "/", {"x-padding": "x" * 500_000}) for _ in range(60))
    assert counted(sidecar, 'skipped_total{reason="overload"}') > 0
    assert differences(sidecar, 1)[0]["candidate_error"]["code"] == "eval_cancel_error"


def test_only_a_sample_is_shadowed(spawn, tmp_path):
    sidecar = shadowing(spawn, tmp_path, HEAD + "allow := false", "shadow.sample_percentage=25")
    for n in range(200):
        assert allows(sidecar, "GET", f"/{n}")
    eventually(lambda: allows(sidecar, "GET", "/last") and '"/last"' in sidecar.process.output(), "the queue to empty")
    assert 10 < sum(one["input"]["parsed_path"] != ["last"] for one in differences(sidecar, 1)) < 110


def test_replay_of_our_own_console_and_uploads(regogate, spawn, tmp_path):
    with Server() as server:
        settings = [
            f"--set=services.logs.url={server.url}",
            "--set=decision_logs.service=logs,decision_logs.console=true",
        ]
        sidecar = Sidecar(spawn, [write(tmp_path / "policy", {"policy.rego": GETS}), *settings, "--log-level=debug"])
        for call in [("GET", "/a"), ("GET", "/a", {"authorization": MARK}), ("PUT", "/a"), ("GET", "/a/../b")]:
            allows(sidecar, *call)
        sidecar.process.popen.terminate()
        assert sidecar.process.popen.wait(30) == 0
    (tmp_path / "upload.gz").write_bytes(b"".join(seen.body for seen in server.seen))
    for log in (sidecar.process.log, tmp_path / "upload.gz"):
        for candidate, flags, code, summary in [
            (GETS, [], 0, "3 same, 0 changed, 1 not replayable"),
            (GETS, ["--strict"], 1, "3 same, 0 changed, 1 not replayable"),
            (HEAD + "allow if not input.parsed_body.admin", [], 1, "2 same, 1 changed, 1 not replayable"),
            (HEAD + "allow if http.headers.authorization", [], 1, "1 same, 1 changed, 2 not replayable"),
            (GETS.replace("envoy", "other"), ["--path=other/authz/allow"], 0, "3 same, 0 changed, 1 not replayable"),
        ]:
            done = replay(regogate, tmp_path, candidate, log, *flags)
            assert (done.returncode, done.stdout.splitlines()[-1], done.stderr) == (code, f"4 events: {summary}", "")


@pytest.mark.parametrize("log_format", ["json", "json-pretty"])
def test_replay_of_opas_console(regogate, spawn, tmp_path, log_format):
    policy, url = (
        write(tmp_path / "policy", {"policy.rego": GETS, "mask.rego": MASK}),
        f"http://127.0.0.1:{free_port()}",
    )
    flags = ["--disable-telemetry", f"--addr={url}", f"--log-format={log_format}", "--set=decision_logs.console=true"]
    opa = spawn([tool("opa"), "run", "--server", *flags, policy])
    opa.wait_until(lambda: http_status(f"{url}/health") == 200, "health")
    for http in [{"method": "GET"}, {"method": "PUT"}, {"method": "GET", "headers": {"x-pet": "a"}}]:
        body = {"input": {"attributes": {"request": {"http": {"path": "/a", **http}}}}}
        DIRECT.open(f"{url}/v1/data/envoy/authz/allow", json.dumps(body).encode()).close()
    opa.wait_until(lambda: opa.output().count("Decision Log") == 3, "the events")
    candidate = HEAD + 'default allow := false\nallow if not http.headers["x-pet"]'
    report = json.loads(replay(regogate, tmp_path, candidate, "-", "--format=json", input=opa.output()).stdout)
    assert (report["same"], report["not_replayable"]) == (1, 1)
    assert [(one["direction"], one["method"], one["path"]) for one in report["changes"]] == [
        ("deny_to_allow", "PUT", "/a")
    ]


def test_replay_reads_the_version_as_opa_envoy_logs_it(regogate, tmp_path):
    pairs = [("encoding", "protojson"), ("ext_authz", "v3")]
    version = [[{"type": "string", "value": text} for text in pair] for pair in pairs]
    event = {"input": {"version": version}, "path": "envoy/authz/allow", "result": True}
    log = json.dumps(event | {"timestamp": "2026-01-01T00:00:00Z"})
    done = replay(regogate, tmp_path, HEAD + 'allow if input.version.ext_authz == "v3"', "-", input=log)
    assert done.stdout.splitlines()[-1].endswith("1 same, 0 changed, 0 not replayable")


def test_replay_does_not_pass_a_log_that_it_could_not_use(regogate, tmp_path):
    event = json.dumps({"decision_id": "a", "path": "envoy/authz/allow", "erased": ["/input"], "result": True}).encode()
    for content, cause in [
        (b"no events here\n", "no decision log events were found"),
        (event, "no event could be replayed"),
        (gzip.compress(event)[:-4], "log: unexpected end of file"),
        (event.decode().encode("utf-16"), "UTF-16"),
    ]:
        (tmp_path / "log").write_bytes(content)
        done = replay(regogate, tmp_path, GETS, tmp_path / "log")
        assert done.returncode == 2
        assert cause in done.stderr


def test_replay_shows_progress_on_a_terminal(regogate, tmp_path):
    (tmp_path / "log").write_text("text\n")
    ours, theirs = pty.openpty()
    replay(regogate, tmp_path, GETS, tmp_path / "log", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"replaying" in shown
