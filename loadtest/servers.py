"""Servers under test: started on loopback, on a core of their own, and watched through /proc."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checks import Check
from client import Call, Client, Failed, prepared
from workloads import Reloadable, Workload

ALL_CORES = os.sched_getaffinity(0)
CLIENT_CORE, SERVER_CORE = {min(ALL_CORES)}, {max(ALL_CORES)}
START_SECONDS = 120
_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get(port: int, path: str) -> str | None:
    """The body of a 200 response."""
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 5)) as link:
        link.request("GET", path)
        if (response := link.getresponse()).status == 200:
            return response.read().decode()
    return None


@contextlib.contextmanager
def running(command: list[str], log: Path, cores: set[int], ready: Callable[[], object]) -> Iterator[int]:
    """Yields the process's id once it is ready."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    # A policy's own requests go to loopback, and must not be sent to a proxy.
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with log.open("wb") as output, subprocess.Popen(pinned, stdout=output, stderr=output, env=direct) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.002)
            yield process.pid
        finally:
            process.kill()


@dataclass(frozen=True)
class Program:
    name: str
    path: str
    is_floor: bool = False
    """It allows everything, and takes an address in place of OPA's command line."""
    wrapper: tuple[str, ...] = ()
    """A command that runs it, in the same process."""


@dataclass
class Server:
    program: Program
    pid: int
    port: int
    http_port: int
    folder: Path
    start_seconds: float
    client: Client

    def calls(self, checks: list[Check]) -> list[Call]:
        return prepared(checks, all_allowed=self.program.is_floor)

    def cpu_seconds(self) -> float:
        # Linux's id for the CPU clock of another process, which is finer than /proc's hundredths.
        return time.clock_gettime(~self.pid << 3 | 2)

    def mebibytes(self, measure: str = "VmRSS") -> float:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(status[measure].split()[0]) / 1024

    def peak_mebibytes(self) -> float:
        return self.mebibytes("VmHWM")

    def settle(self) -> None:
        """Waits, for a few seconds at most, until it has stopped working."""
        for _ in range(30):
            so_far = self.cpu_seconds()
            time.sleep(0.15)
            if self.cpu_seconds() - so_far < 0.005:
                break

    def microseconds_per_check(self, calls: list[Call], **bounds: float) -> float:
        """Its CPU time while it is kept busy, with what it finishes just afterwards, such as logs."""
        before = self.cpu_seconds()
        count = len(self.client.run(calls, **bounds).latencies)
        self.settle()
        return (self.cpu_seconds() - before) / count * 1e6

    def steady_microseconds(self, checks: list[Check], seconds: float) -> float:
        calls = self.calls(checks)
        self.client.run(calls, count=len(calls))
        return self.microseconds_per_check(calls, seconds=seconds)

    def logged_decisions(self) -> int:
        with (self.folder / "log").open("rb") as log:
            return sum(b"Decision Log" in line for line in log)

    def reloads(self) -> int:
        counter = 'regogate_policy_reloads_total{result="loaded"} '
        for line in (get(self.http_port, "/metrics") or "").splitlines():
            if line.startswith(counter):
                return int(line.removeprefix(counter))
        raise Failed(f"{self.program.name}'s /metrics has no {counter}")


def publish(folder: Path, policy: Reloadable, generation: int) -> None:
    """Replaces the policy that the server in `folder` watches, in one step."""
    (folder / "next").write_text(policy.modules(generation)["policy.rego"])
    (folder / "next").replace(folder / "policy/policy.rego")


@contextlib.contextmanager
def serving(
    program: Program, workload: Workload | Reloadable, *, decision_logs: bool = False, cores: set[int] = SERVER_CORE
) -> Iterator[Server]:
    port, http_port = free_port(), free_port()
    config: dict[str, Any] = {"decision_logs": {"console": True}} if decision_logs else {}
    config["plugins"] = {"envoy_ext_authz_grpc": {"addr": f"127.0.0.1:{port}", "path": "istio/authz/allow"}}
    if isinstance(workload, Reloadable):
        files, flags = workload.modules(0) | {"data.json": json.dumps(workload.data())}, ["--watch"]
    else:
        files, flags = workload.files(), []
    with tempfile.TemporaryDirectory(prefix="loadtest-") as name:
        folder = Path(name)
        (folder / "policy").mkdir()
        (folder / "config.yaml").write_text(json.dumps(config))
        for file, text in files.items():
            (folder / "policy" / file).write_text(text)
        flags += [f"--config-file={folder}/config.yaml", f"--addr=127.0.0.1:{http_port}", f"{folder}/policy"]
        arguments = [f"127.0.0.1:{port}"] if program.is_floor else ["run", "--server", "--skip-version-check", *flags]

        def ready() -> bool:
            return accepts(port) if program.is_floor else get(http_port, "/health?plugins") is not None

        began = time.monotonic()
        with running([*program.wrapper, program.path, *arguments], folder / "log", cores, ready) as pid:
            server = Server(program, pid, port, http_port, folder, time.monotonic() - began, Client(port))
            try:
                yield server
            finally:
                server.client.socket.close()


def await_generation(server: Server, generation: int, meanwhile: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not server.client.allows(Reloadable.probe(generation)):
        if time.monotonic() > deadline:
            raise Failed(f"generation {generation} of the policy never took effect")
        meanwhile()
