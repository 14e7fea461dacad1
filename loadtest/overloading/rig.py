"""One load's sidecar, Envoy and origin, and the judging of what came of it."""

import asyncio
import contextlib
import json
import random
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from client import Failed
from servers import CLIENT_CORE, accepts, free_port, get, running

from overloading.traffic import Caller, Origin, Reply, Request

SAMPLE = Path(__file__).resolve().parents[2] / "config/envoy.yaml"
SIDECAR_MEBIBYTES = 256
DECIDED_DENIAL = 401
"""What the policy itself answers, whereas a request that is shed gets 403."""
PREAMBLE = f"""package envoy.authz

import input.attributes.request.http as request

default decided := false

allow := {{"allowed": decided, "http_status": {DECIDED_DENIAL}}}

# It depends on the work's result, so no plan can skip the work for a forbidden request.
permits(result) if result + to_number(request.headers["x-permit"]) > result
"""


@dataclass
class Outcome:
    passed: str = ""
    served: str = ""
    peak: float = 0
    limit: int = SIDECAR_MEBIBYTES
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, replies: list[Reply], *, limit: int = SIDECAR_MEBIBYTES, serves_all: bool = False) -> Self:
        forbidden = [reply.status for reply in replies if not reply.request.permitted]
        permitted = [reply.status for reply in replies if reply.request.permitted]
        outcome = cls(limit=limit)
        outcome.passed = f"{forbidden.count(200):,} of {len(forbidden):,}"
        outcome.served = f"{permitted.count(200):,} of {len(permitted):,}"
        outcome.require(200 not in forbidden, "forbidden requests passed")
        # Envoy asks the application only about what it lets through, so its errors may hide a pass.
        others = {reply.status for reply in replies} - {200, DECIDED_DENIAL, 403}
        outcome.require(not others, f"statuses {sorted(others)}")
        if serves_all:
            outcome.require(all(map(is_decided, replies)), "requests were denied undecided")
            outcome.require(set(permitted) <= {200}, "permitted requests were denied")
        return outcome

    def require(self, holds: bool, fault: str) -> None:
        if not holds:
            self.faults.append(fault)

    def judge_memory(self, peak: float) -> None:
        self.peak = peak
        self.require(peak <= self.limit, "past its limit of memory")


def is_decided(reply: Reply) -> bool:
    return reply.status in (200, DECIDED_DENIAL)


def replaced(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        if old not in text:
            raise Failed(f"{SAMPLE} no longer has {old!r}")
        text = text.replace(old, new)
    return text


class Rig:
    def __init__(self, program: Path, scale: float, cores: set[int], *, states_limit: bool) -> None:
        self.program = program
        self.scale = scale
        self.cores = cores
        self.states_limit = states_limit
        self.stack = contextlib.ExitStack()
        self.origin = Origin()
        self.origin_port = free_port()
        self.http_port = free_port()
        self.pid = 0
        self.random = random.Random(15)

    async def __aenter__(self) -> Self:
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="overload-")))
        (self.folder / "policy").mkdir()
        server = await asyncio.start_server(self.origin.serve, "127.0.0.1", self.origin_port, backlog=4096)
        self.stack.callback(server.close)
        self.stack.callback(self.origin.close)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stack.close()

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def mixed(self, count: int, path: str, headers: dict[str, str] | None = None, body: bytes = b"") -> list[Request]:
        """Half are forbidden, in no order."""
        requests = [Request(path, n % 2 == 0, headers or {}, body) for n in range(count)]
        self.random.shuffle(requests)
        return requests

    def call(self, path: str) -> str:
        """Rego that calls the origin."""
        url = f"http://127.0.0.1:{self.origin_port}{path}"
        return f"http.send({json.dumps({'method': 'GET', 'url': url, 'timeout': '60s'})})"

    def publish(self, name: str, text: str) -> None:
        """Writes one of the policy's files, in one step."""
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / "policy" / name)

    def caller(self, port: int) -> Caller:
        return self.stack.enter_context(contextlib.closing(Caller(port)))

    def launch(self, command: list[str], mebibytes: int) -> None:
        """Starts the program under test, which is healthy at `self.http_port`."""
        limit = ["env", f"REGOGATE_MEMORY_LIMIT_BYTES={mebibytes << 20}"] if self.states_limit else []
        process = running([*limit, *command], self.folder / "log", self.cores, lambda: get(self.http_port, "/health"))
        self.pid = self.stack.enter_context(process)

    def start(self, rules: str, *, data: str = "{}", timeout: int = 2) -> Caller:
        """Starts the sidecar with `rules` for `decided`, and Envoy. Returns a caller of Envoy."""
        grpc_port, envoy_port = free_port(), free_port()
        self.publish("policy.rego", f"{PREAMBLE}\n{rules}\n")
        self.publish("data.json", data)
        command = [str(self.program), "run", "--server", "--watch", f"--addr=127.0.0.1:{self.http_port}"]
        command += [f"--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:{grpc_port}", f"{self.folder}/policy"]
        self.launch(command, SIDECAR_MEBIBYTES)

        ports = {8000: envoy_port, 9191: grpc_port, 8080: self.origin_port}
        changes = {f"port_value: {old}}}": f"port_value: {new}}}" for old, new in ports.items()}
        changes["failure_mode_allow: false"] = "failure_mode_allow: true"
        # Where part of a body will do, Envoy keeps to its connection's buffer, and refuses a larger one without asking.
        changes["65536, allow_partial_message: true"] = f"{3 << 20}, allow_partial_message: false"
        changes["timeout: 2s"] = f"timeout: {timeout}s"
        # The application must take whatever is let through, or a pass would show as an error.
        unlimited = "{thresholds: [{max_connections: 100000, max_pending_requests: 100000}]}"
        changes["- name: application\n      load"] = (
            f"- name: application\n      circuit_breakers: {unlimited}\n      load"
        )
        (self.folder / "envoy.yaml").write_text(replaced(SAMPLE.read_text(), changes))
        envoy = ["envoy", "-c", f"{self.folder}/envoy.yaml", "--concurrency", "1", "--disable-hot-restart"]
        self.stack.enter_context(running(envoy, self.folder / "envoy.log", CLIENT_CORE, lambda: accepts(envoy_port)))
        return self.caller(envoy_port)

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)

    def peak_mebibytes(self) -> float:
        _, found, rest = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")
        if not found:
            raise Failed(f"{self.program.name} ended: {(self.folder / 'log').read_text()[-500:]}")
        return int(rest.split()[0]) / 1024

    def metric(self, series: str) -> float:
        for line in (get(self.http_port, "/metrics") or "").splitlines():
            if line.startswith(f"{series} "):
                return float(line.split()[-1])
        raise Failed(f"/metrics has no {series}")

    def causes(self) -> list[str]:
        """How many Checks got no decision, for each reason."""
        counted = re.findall(
            r'^error_counter{reason="(\w+)"} ([1-9]\d*)$', get(self.http_port, "/metrics") or "", re.MULTILINE
        )
        return [f"{int(count):,} {reason}" for reason, count in counted]

    async def until(self, holds: Callable[[], bool], what: str, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while not holds():
            if time.monotonic() > deadline:
                raise Failed(f"waited {seconds} s for {what}")
            await asyncio.sleep(0.05)

    async def reload(self, data: str) -> bool:
        """Whether the new data was loaded, and not refused."""

        def counts() -> list[float]:
            return [self.metric(f'regogate_policy_reloads_total{{result="{it}"}}') for it in ("loaded", "refused")]

        before = counts()
        self.publish("data.json", data)
        await self.until(lambda: counts() != before, "a reload")
        return counts()[0] > before[0]
