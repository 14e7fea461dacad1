"""Limits, shutdown, and everything around the sidecar failing while it is under load."""

import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

from envoy.service.auth.v3.external_auth_pb2 import CheckResponse
from processes import eventually
from receivers import Receiver
from sidecar import CHECK, Envoy, Sidecar, application, check_request, config_arguments, policy_arguments

RUINOUS = """
allow if http.path == "/quick"

allow if {
    http.path == "/slow"
    digits := numbers.range(1, 1000)
    some a in digits
    some b in digits
    some c in digits
    a + b + c < 0
}

allow if count(numbers.range(0, to_number(input.parsed_query.n[0]))) > 0
"""


def faults(sidecar: Sidecar, code: str) -> float:
    return sidecar.metrics()[f'error_counter{{reason="{code}"}}']


def test_a_ruinous_request_holds_up_no_other_on_one_core(spawn, tmp_path):
    core = {min(os.sched_getaffinity(0))}
    arguments = ["--set=limits.evaluation_seconds=600", *policy_arguments(tmp_path, RUINOUS)]
    sidecar = Sidecar(spawn, arguments, preexec_fn=lambda: os.sched_setaffinity(0, core))
    idle = sidecar.metrics()["process_cpu_seconds_total"]
    with sidecar.channel() as channel:
        check = channel.unary_unary(CHECK)
        slow = check.future(check_request("/slow"))
        eventually(lambda: sidecar.metrics()["process_cpu_seconds_total"] > idle + 0.3, "it to be running", pause=0.1)
        for _ in range(20):
            assert CheckResponse.FromString(check(check_request("/quick"), 30)).status.code == 0
            assert sidecar.get("/health") == 200
        assert not slow.done()


def test_past_a_limit_of_time_or_memory_a_request_is_denied(spawn, tmp_path):
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, RUINOUS))
    for path, code in [("/slow", "eval_cancel_error"), ("/?n=100000000000", "eval_memory_error")]:
        assert sidecar.check(check_request(path)).denied_response.status.code == 403
        assert faults(sidecar, code) == 1
    assert sidecar.check(check_request("/?n=10")).status.code == 0
    assert sidecar.metrics()["process_resident_memory_bytes"] < 300 << 20


def test_the_denial_comes_before_envoy_would_fail_open(spawn, tmp_path):
    sidecar = Sidecar(spawn, ["--set=limits.evaluation_seconds=600", *policy_arguments(tmp_path, RUINOUS)])
    with application() as upstream:
        envoy = Envoy(spawn, tmp_path, sidecar.grpc_port, upstream, failure_mode_allow=True)
        assert [envoy.request("GET", path).status for path in ["/quick", "/slow"]] == [200, 403]
    assert faults(sidecar, "eval_cancel_error") == 1


def test_a_connection_past_the_limit_is_closed(spawn, tmp_path):
    sidecar = Sidecar(spawn, ["--set=limits.connections=3", *policy_arguments(tmp_path, "allow := true")])
    links = [socket.create_connection(("127.0.0.1", sidecar.grpc_port), 30) for _ in range(4)]
    # A connection that is served is sent HTTP/2's settings.
    assert [bool(link.recv(1)) for link in links] == [True, True, True, False]
    assert sidecar.metrics()["regogate_connections_refused_total"] == 1
    for link in links:
        link.close()
    eventually(lambda: sidecar.metrics()["regogate_connections"] == 1, "them to close")
    assert sidecar.check().status.code == 0


def test_a_call_in_flight_at_sigterm_is_answered_and_logged(spawn, tmp_path):
    with Receiver() as held, ThreadPoolExecutor() as pool:
        held.flowing.clear()
        rules = f'allow if http.send({{"method": "GET", "url": "{held.url}", "timeout": "60s"}}).status_code == 200'
        flags = ["--set=decision_logs.console=true", "--shutdown-grace-period=60"]
        sidecar = Sidecar(spawn, [*flags, *policy_arguments(tmp_path, rules)])
        call = pool.submit(sidecar.check)
        eventually(lambda: held.attempts, "the policy's call")
        sidecar.process.popen.terminate()
        eventually(lambda: sidecar.get("/health") is None, "the ports to close")
        held.flowing.set()
        assert call.result().status.code == 0
    assert sidecar.process.popen.wait(30) == 0
    assert [event["result"] for event in sidecar.events()] == [True]


def bundle(revision: str, admin: str) -> bytes:
    files = {".manifest": {"revision": revision, "roots": ["users"]}, "users/data.json": {admin: "admin"}}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, document in files.items():
            entry, content = tarfile.TarInfo(name), json.dumps(document).encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def test_no_check_fails_while_everything_around_does(spawn, tmp_path):
    rules, folder = 'allow := data.users[input.parsed_path[0]] == "admin"\ndefault allow := false', tmp_path / "policy"
    folder.mkdir()
    policy_arguments(folder, rules)
    with Receiver() as bundles, Receiver() as logs, Receiver() as collector:
        bundles.content = bundle("1", "ana")
        reporting = {"min_delay_seconds": 0, "max_delay_seconds": 1, "buffer_size_limit_events": 50}
        config = config_arguments(
            tmp_path,
            services={"bundles": {"url": bundles.url, "response_header_timeout_seconds": 1}, "logs": {"url": logs.url}},
            bundles={"users": {"service": "bundles", "polling": {"min_delay_seconds": 0.1, "max_delay_seconds": 0.2}}},
            decision_logs={"console": True, "service": "logs", "reporting": reporting},
            distributed_tracing={
                "type": "http",
                "address": collector.address,
                "batch_span_processor_options": {"batch_timeout_ms": 50, "max_queue_size": 50},
            },
        )
        # Nothing ever reads standard error.
        sidecar = Sidecar(spawn, [*config, folder], stderr=subprocess.PIPE)
        done, padding = threading.Event(), {"x-padding": "p" * 8000}

        def load() -> int:
            with sidecar.channel() as channel:
                check, calls = channel.unary_unary(CHECK), 0
                while not done.wait(0.005):
                    for user, code in [("ana", 0), ("eve", 7)]:
                        assert (
                            CheckResponse.FromString(check(check_request(f"/{user}", padding), 30)).status.code == code
                        )
                        calls += 1
                return calls

        def until(condition, what):
            eventually(lambda: any(caller.done() for caller in callers) or condition(), what, 90, 0.05)

        def counted(series):
            until(lambda: sidecar.metrics()[series] > 0, series)

        def failing(cause):
            until(lambda: cause in (sidecar.status()["last_error"] or {}).get("message", ""), cause)

        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(load) for _ in range(3)]
            try:
                counted("regogate_spans_exported_total")
                logs.flowing.clear()
                collector.close()
                bundles.content = bundle("2", "eve")[:-30]
                counted('regogate_policy_reloads_total{result="refused"}')
                bundles.flowing.clear()
                failing("did not answer")
                bundles.close()
                failing("refused")
                before = sidecar.status()
                shutil.rmtree(folder)
                until(lambda: sidecar.status()["failed_reloads"] > before["failed_reloads"], "the folder to be missed")
                folder.mkdir()
                policy_arguments(folder, f"{rules}\n# restored")
                until(lambda: sidecar.status()["revision"] != before["revision"], "the restored policy")
                counted('regogate_decision_logs_dropped_total{reason="buffer_full"}')
                counted('regogate_decision_logs_dropped_total{reason="console_full"}')
                counted('regogate_spans_dropped_total{reason="export_failed"}')
                delivered = len(logs.taken)
                logs.flowing.set()
                until(lambda: len(logs.taken) > delivered + 1, "uploads to resume")
            finally:
                done.set()
            calls = sum(caller.result() for caller in callers)
        assert sidecar.get("/health") == 200
        sidecar.terminate()
    print(f"{calls} Checks")
