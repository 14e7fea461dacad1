"""The regogate process: its command line, ports, log and shutdown."""

import json
import os
import signal
import subprocess

import grpc
import pytest
from mounts import Mount
from processes import eventually, free_port, http_status
from sidecar import SAMPLE, Sidecar, check_request, policy_arguments

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def run(*command, **options):
    return subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, timeout=60, check=False, **options
    )


def grpc_health(sidecar: Sidecar) -> bytes:
    with sidecar.channel() as channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 30)


def test_ask_and_probe(spawn, regogate):
    sidecar = Sidecar(spawn, SAMPLE)
    ask = [regogate, "ask", f"--addr=127.0.0.1:{sidecar.grpc_port}"]
    allowed = run(*ask, "GET", "/orders", "-H", "Authorization: Bearer alice-token")
    assert (allowed.returncode, allowed.stdout.splitlines()[:2]) == (0, ["ALLOWED", "  set header       x-user: alice"])
    denied = run(*ask, "get", "https://shop.example/orders")
    assert (denied.returncode, denied.stdout.splitlines()[0]) == (1, "DENIED 401 Unauthorized")
    probe = [regogate, "probe", f"--addr=127.0.0.1:{sidecar.http_port}"]
    assert run(*probe).returncode == 0
    assert run(*probe, "--path=/health/undefined").returncode == 1

    sidecar.process.stop()
    assert run(*probe).returncode == 1
    unanswered = run(*ask, "GET", "/")
    assert unanswered.returncode == 2
    assert "no sidecar answers" in unanswered.stderr


def test_unix_sockets_also_after_a_crash(spawn, regogate, tmp_path):
    http, check = f"unix://{tmp_path}/h", f"unix://@regogate-test-{os.getpid()}"
    for _ in range(2):
        addresses = [f"--addr={http}", f"--set=plugins.envoy_ext_authz_grpc.addr={check}"]
        process = spawn([regogate, "run", "-s", *addresses, *policy_arguments(tmp_path, "allow := true")])
        process.wait_until(lambda: run(regogate, "probe", "--addr", http).returncode == 0, "health")
        assert run(regogate, "ask", "--addr", check, "GET", "/").returncode == 0
        process.stop()


def test_health_as_opa_serves_it(spawn, tmp_path):
    (tmp_path / "health.rego").write_text("package system.health\nlive := input.plugins_ready\nready := false\n")
    policy_arguments(tmp_path, "allow := true")
    port = free_port()
    sidecar = Sidecar(spawn, [f"--diagnostic-addr=127.0.0.1:{port}", tmp_path])
    assert http_status(f"http://127.0.0.1:{port}/health?plugins&bundles=true&exclude-plugin=x") == 200
    assert [sidecar.get(f"/health/{rule}") for rule in ["live", "ready", "other"]] == [200, 500, 500]
    (tmp_path / "health.rego").write_text("package system.health\nlive if not input.plugins_ready\n")
    eventually(lambda: sidecar.get("/health/live") == 500, "the policy's own rule to fail")
    assert sidecar.get("/v1/query") == 404
    assert grpc_health(sidecar) == SERVING


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_only_when_enabled(spawn, version):
    def services(sidecar):
        with sidecar.channel() as channel:
            call = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
            return next(call(iter([b"\x3a\x00"]), 30))

    enabled = Sidecar(spawn, [*SAMPLE, "--set=plugins.envoy_ext_authz_grpc.enable-reflection=true"])
    assert b"envoy.service.auth.v3.Authorization" in services(enabled)
    with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
        services(Sidecar(spawn, SAMPLE))


def test_a_bad_message_is_a_denial_and_not_an_error(spawn, tmp_path):
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, "allow := true"))
    assert sidecar.check().status.code == 0
    assert sidecar.check(metadata=[("tracestate", "a" * 100_000)]).status.code == 0
    for request, options, status in [
        (b"\x0a\x05cut", {}, 400),
        (b"\x12\x80\x08" + bytes(1024), {"compression": grpc.Compression.Gzip}, 400),
        (bytes(5 << 20), {}, 413),
    ]:
        response = sidecar.check(request, **options)
        assert (response.status.code, response.denied_response.status.code) == (7, status)


def test_a_broken_policy_is_named_alike_at_reload_and_at_start(spawn, regogate, tmp_path):
    mount = Mount(tmp_path / "policy", {"policy.rego": "package envoy.authz\nallow := true\n"})
    sidecar = Sidecar(spawn, [mount.path / "policy.rego"])
    mount.swap({"policy.rego": "package envoy.authz\n\nallow := nope(1)\n"})
    sidecar.process.wait_for_output("the last good one keeps serving")
    assert sidecar.check().status.code == 0
    logged = json.loads(sidecar.process.output().splitlines()[-1])["err"]
    assert logged.startswith(f"{mount.path}/policy.rego:3: rego_type_error")

    started = run(regogate, "run", "--server", "--addr=127.0.0.1:0", mount.path / "policy.rego")
    assert (started.returncode, json.loads(started.stderr)["err"]) == (1, logged)


def test_a_setting_that_needs_a_restart_says_so(spawn, tmp_path):
    config = Mount(tmp_path / "config", {"config.yaml": "plugins: {envoy_ext_authz_grpc: {dryrun: true}}"})
    sidecar = Sidecar(spawn, ["-c", config.path / "config.yaml", *policy_arguments(tmp_path, "allow := true")])
    sidecar.process.wait_for_output('did you mean \\"dry-run\\"?')
    config.swap({"config.yaml": "plugins: {envoy_ext_authz_grpc: {enable-reflection: true}}"})
    sidecar.process.wait_for_output('needs a restart to take effect.","setting":"enable-reflection"')


def test_a_security_flag_is_never_ignored(spawn):
    Sidecar(spawn, ["--authentication=token", *SAMPLE]).process.wait_for_output("checks no token without")
    with_no_rule = Sidecar(spawn, ["--authorization=basic", *SAMPLE], healthy=False)
    assert [with_no_rule.get(path) for path in ["/health", "/metrics", "/v1/data"]] == [500] * 3


def test_opas_harmless_flags_and_environment(spawn, tmp_path):
    flags = ["--watch=true", "--disable-telemetry", "--ignore=.*", "--v0-compatible", "--ready-timeout", "5"]
    environment = os.environ | {"OPA_RUN_LOG_FORMAT": "text", "DRY": "true"}
    flags.append("--set=plugins.envoy_ext_authz_grpc.dry-run=${DRY}")
    sidecar = Sidecar(spawn, [*flags, *policy_arguments(tmp_path, "allow := false")], env=environment)
    sidecar.process.wait_for_output("[INFO] Serving.")
    assert sidecar.check().status.code == 0


def test_sigterm_fails_health_but_keeps_answering(spawn, tmp_path):
    sidecar = Sidecar(spawn, ["--shutdown-wait-period=3", *policy_arguments(tmp_path, "allow := true")])
    sidecar.process.popen.send_signal(signal.SIGTERM)
    eventually(lambda: sidecar.get("/health") == 500, "health to fail")
    assert (grpc_health(sidecar), sidecar.check().status.code) == (NOT_SERVING, 0)
    assert sidecar.process.popen.wait(30) == 0
    assert "Server shutdown." in sidecar.process.output()


def test_a_blocked_standard_error_stalls_nothing(spawn, tmp_path):
    rules = "allow if print(http.host)"
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, rules), stderr=subprocess.PIPE)
    for _ in range(50):
        assert sidecar.check(check_request(host="x" * 60_000)).status.code == 0
    assert sidecar.metrics()["regogate_log_lines_dropped_total"] > 0
    sidecar.process.popen.send_signal(signal.SIGTERM)
    assert sidecar.process.popen.wait(30) == 0


def test_a_default_configuration_stands_in_until_the_file_appears(spawn, tmp_path):
    config = Mount(tmp_path / "config", {})
    default = "--default-config=plugins: {envoy_ext_authz_grpc: {path: envoy/authz/open}}"
    policy = policy_arguments(tmp_path, "allow := false\nopen := true")
    sidecar = Sidecar(spawn, ["-c", config.path / "config.yaml", default, *policy])
    assert sidecar.check().status.code == 0
    config.swap({"config.yaml": "plugins: {envoy_ext_authz_grpc: {path: envoy/authz/allow}}"})
    eventually(lambda: sidecar.check().status.code == 7, "the file to take over")
    assert '"level":"error"' not in sidecar.process.output()
