"""`version`, and the flags that hold for the whole process, beside OPA."""

import datetime
import json
import re
import socket
import ssl
import subprocess

import pytest
from agents import PROGRAMS, Agent, polling_config
from bundling import Server, build, serving_tls
from processes import accepts, eventually, free_port, tool
from sidecar import policy_arguments, request


def run(*command, cwd=None) -> subprocess.CompletedProcess:
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False)


def test_version_has_the_lines_that_scripts_read(regogate):
    ours, theirs = (dict(re.findall(r"(.+): (.*)", run(path, "version").stdout)) for path in (regogate, tool("opa")))
    assert f"regogate {ours.pop('Version')}\n" == run(regogate, "--version").stdout
    assert ours == {name: theirs[name] for name in ("Platform", "Rego Version", "WebAssembly")}


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("by_flag", [True, False], ids=["flag", "variable"])
def test_a_layout_for_timestamps(spawn, tmp_path, program, by_flag):
    layout = "Mon 02 Jan 2006, 15:04:05.000 -0700"
    flags = [f"--log-timestamp-format={layout}"] if by_flag else []
    variables = {"OPA_LOG_TIMESTAMP_FORMAT": "2006" if by_flag else layout}
    agent = Agent(
        program,
        spawn,
        tmp_path,
        {"decision_logs": {"console": True}},
        *policy_arguments(tmp_path, "allow := true"),
        *flags,
        variables=variables,
    )
    request(agent.port, "GET", "/v1/data/x")
    agent.process.wait_for_output("Decision Log")
    for line in agent.process.output().splitlines():
        datetime.datetime.strptime(json.loads(line)["time"], "%a %d %b %Y, %H:%M:%S.%f %z")


ALLOWED = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"


@pytest.mark.parametrize("program", PROGRAMS)
def test_cipher_suites_bind_the_listener_and_requests_to_services(spawn, tmp_path, program):
    def connects(ciphers: str, version: ssl.TLSVersion) -> bool:
        context = ssl.create_default_context(cafile=tmp_path / "tls.crt")
        context.maximum_version = version
        context.set_ciphers(ciphers)
        with socket.create_connection(("127.0.0.1", port)) as plain:
            try:
                context.wrap_socket(plain, server_hostname="127.0.0.1").close()
            except OSError:
                return False
        return True

    def answer(handler):
        chosen.append(handler.connection.cipher()[0])
        handler.reply(200, tarball)

    tarball, chosen, port, tls = build(tmp_path, "r1"), [], free_port(), serving_tls(tmp_path)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES256-GCM-SHA384")
    # Go's HTTP/2 server insists on the second.
    suites = f"--tls-cipher-suites={ALLOWED},TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_256_CBC_SHA"
    flags = [f"--addr=https://127.0.0.1:{port}", "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", suites]
    with Server(tls) as server:
        server.answer = answer
        config = polling_config(program, {"url": server.url, "tls": {"ca_cert": "tls.crt"}})
        Agent(program, spawn, tmp_path, config, *flags).wait_for("r1")
    assert set(chosen) == {"ECDHE-ECDSA-AES256-GCM-SHA384"}
    eventually(lambda: accepts(port), "the listener")
    assert connects("ECDHE-ECDSA-AES256-GCM-SHA384", ssl.TLSVersion.TLSv1_2)
    assert not connects("ECDHE-ECDSA-AES128-GCM-SHA256", ssl.TLSVersion.TLSv1_2)
    assert connects("ECDHE-ECDSA-AES128-GCM-SHA256", ssl.TLSVersion.TLSv1_3)


@pytest.mark.parametrize("suite", ["TLS_AES_128_GCM_SHA256", "AES256-SHA"])
def test_a_cipher_suite_that_cannot_be_chosen_is_refused(regogate, suite):
    flags = ["run", "--server", "--skip-version-check", "--addr=127.0.0.1:0", f"--tls-cipher-suites={suite}"]
    for program in (regogate, tool("opa")):
        done = run(program, *flags)
        assert done.returncode != 0
        assert suite in done.stdout + done.stderr
