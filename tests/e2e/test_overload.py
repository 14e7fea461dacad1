"""Small versions of the loads of `loadtest/overload`. Nothing here is timed."""

import contextlib
import gzip
import os
import resource
import socket
import subprocess
import sys

import pytest
from processes import ROOT, eventually
from receivers import Receiver
from sidecar import Envoy, Sidecar, application, check_request, policy_arguments

MIB = 1 << 20
NO_ROOM = 'error_counter{reason="eval_memory_error"}'
JSON = {"content-type": "application/json"}
RULES = """
allow if count(input.parsed_body) > 0

allow if count([concat("/", [http.body, format_int(n, 10)]) | some n in numbers.range(1, copies)]) > 0

copies := to_number(input.parsed_query.copies[0])
"""


def tiny_arrays(size: int) -> str:
    return "[" + "[0]," * (size // 4) + "[0]]"


def limited_to(mebibytes: int | str) -> dict:
    limit = mebibytes * MIB if isinstance(mebibytes, int) else mebibytes
    return os.environ | {"REGOGATE_MEMORY_LIMIT_BYTES": str(limit)}


def start(spawn, folder, mebibytes: int) -> Sidecar:
    flags = ["--set=limits.evaluation_seconds=60", "--set=plugins.envoy_ext_authz_grpc.grpc-max-recv-msg-size=99000000"]
    return Sidecar(spawn, [*flags, *policy_arguments(folder, RULES)], env=limited_to(mebibytes))


@pytest.fixture(scope="module")
def small(spawn_for_module, tmp_path_factory):
    return start(spawn_for_module, tmp_path_factory.mktemp("policy"), 80)


@pytest.mark.parametrize(
    "build",
    [
        lambda: check_request(body="x" * 70 * MIB),
        lambda: check_request(headers=JSON, body=tiny_arrays(6 * MIB)),
        lambda: check_request("/?copies=100", body="x" * MIB),
    ],
    ids=["message", "parsed body", "evaluation"],
)
def test_what_does_not_fit_is_denied_and_gives_its_memory_back(small, build):
    before = small.metrics()[NO_ROOM]
    assert small.check(build()).denied_response.status.code == 403
    assert small.metrics()[NO_ROOM] == before + 1
    eventually(lambda: small.metrics()["regogate_memory_reserved_bytes"] == 0, "the reservations to end")
    fits = check_request(headers=JSON, body=tiny_arrays(100_000))
    eventually(lambda: small.check(fits).status.code == 0, "a request that fits to be allowed")


def test_a_query_that_would_unpack_past_the_budget_is_refused(small):
    body = gzip.compress(f'{{"input": {tiny_arrays(4 * MIB)}}}'.encode())

    def ask():
        return small.request("POST", "/v1/data/envoy/authz/allow", {"content-encoding": "gzip"}, body)

    refusal = eventually(lambda: (reply := ask()).status != 503 and reply, "room to unpack it")
    assert refusal.status == 413
    assert b"too large for the memory budget" in refusal.body


def test_an_evaluation_may_use_all_that_the_budget_has(spawn, tmp_path):
    assert start(spawn, tmp_path, 256).check(check_request("/?copies=100", body="x" * MIB)).status.code == 0


def test_a_limit_that_is_not_a_number_is_refused(regogate):
    command = [regogate, "run", "--server", "--addr=127.0.0.1:0", "--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:0"]
    done = subprocess.run(command, env=limited_to("256Mi"), capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    assert "REGOGATE_MEMORY_LIMIT_BYTES must be a number of bytes" in done.stderr


def test_the_sample_envoy_asks_about_more_requests_than_its_default_breaker_allows(spawn, tmp_path):
    count = 1100
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Receiver() as held, application() as upstream, contextlib.ExitStack() as links:
        held.flowing.clear()
        # They all wait for one cached fetch.
        options = '"timeout": "300s", "force_cache": true, "force_cache_duration_seconds": 600'
        rules = f'allow := http.send({{"method": "GET", "url": "{held.url}", {options}}}).status_code != 200'
        sidecar = Sidecar(spawn, policy_arguments(tmp_path, rules))
        service = {"envoy_grpc": {"cluster_name": "regogate"}, "timeout": "300s"}
        envoy = Envoy(spawn, tmp_path, sidecar.grpc_port, upstream, failure_mode_allow=True, grpc_service=service)
        callers = [links.enter_context(socket.create_connection(("127.0.0.1", envoy.port), 120)) for _ in range(count)]
        for caller in callers:
            caller.sendall(b"GET / HTTP/1.1\r\nhost: app\r\n\r\n")
        eventually(lambda: sidecar.metrics()["regogate_evaluations_offloaded"] == count, "all to wait", 120, 0.05)
        held.flowing.set()
        assert {caller.recv(12, socket.MSG_WAITALL) for caller in callers} == {b"HTTP/1.1 403"}
    assert sidecar.metrics()['regogate_decisions_total{outcome="denied",reason="policy"}'] == count


def test_the_overload_command_fails_only_if_a_forbidden_request_passes(regogate, tmp_path):
    def overload(program):
        command = [sys.executable, ROOT / "loadtest/overload", program, "breaker", "--scale=0.005"]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    done = overload(regogate)
    assert done.returncode == 0, done
    assert "| breaker | 0 of 5 | 5 of 5 |" in done.stdout

    careless = tmp_path / "careless"
    careless.write_text(f'#!/bin/sh\nexec "{regogate}" "$@" --set=plugins.envoy_ext_authz_grpc.dry-run=true\n')
    careless.chmod(0o755)
    done = overload(careless)
    assert done.returncode == 1, done
    assert "| breaker | 5 of 5 |" in done.stdout
