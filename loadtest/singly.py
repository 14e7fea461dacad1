"""What a Check costs a server that gets one at a time, with a bound on how long a slow one is waited for."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from checks import Check
from client import Client, Failed
from idioms import IDIOMS
from report import row, shown, table
from servers import Program, Server, serving

MAX_PASSES = 500
SLOWEST_IDIOM_SECONDS = 20


@dataclass
class Cost:
    seconds: float
    """Of CPU, for one Check."""
    responses: list[bytes] | None
    """Each CheckResponse, or an empty one for a gRPC error. With None a Check was given up, and `seconds` is a bound."""

    def __str__(self) -> str:
        return ("over " if self.responses is None else "") + shown(self.seconds * 1e3)


def cost(server: Server, checks: list[Check], seconds: float, slowest: float, *, settles: bool = False) -> Cost:
    """Goes round `checks` for `seconds` of the server's CPU, and gives up on a Check that takes `slowest`.

    The first pass warms the server up. It is counted only if it is too slow to repeat. With `settles`, what it
    leaves for other threads, such as explaining the first denial, is waited for and not counted.
    """
    requests = [request for request, _ in server.calls(checks)]

    def ask(request: bytes) -> bytes | None:
        limit = server.cpu_seconds() + slowest
        return server.client.ask(request, lambda: server.cpu_seconds() < limit)

    def one_pass() -> list[bytes] | None:
        responses = []
        for request in requests:
            if (response := ask(request)) is None:
                # Closing the connection cancels the Check.
                server.client.socket.close()
                server.client = Client(server.port)
                server.settle()
                return None
            responses.append(response)
        return responses

    began, passes = server.cpu_seconds(), 1
    responses = one_pass()
    if responses is not None and server.cpu_seconds() - began < 10 * seconds:
        if settles:
            server.settle()
        began, passes = server.cpu_seconds(), 0
        while responses is not None and passes < MAX_PASSES and (not passes or server.cpu_seconds() - began < seconds):
            responses = one_pass()
            passes += 1
    if responses is None:
        return Cost(slowest / len(requests), None)
    return Cost((server.cpu_seconds() - began) / passes / len(requests), responses)


class AlwaysOk(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: object) -> None:
        """A server under test is killed with its connections open."""


@contextlib.contextmanager
def upstream() -> Iterator[str]:
    """Yields the URL of a server for `http.send` to call."""
    with Upstream(("127.0.0.1", 0), AlwaysOk) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def verdicts(found: Cost, checks: list[Check]) -> str:
    if found.responses is None:
        return "too slow"
    allowed = [response.startswith(Client.ALLOWED) for response in found.responses]
    return "right" if all(found.responses) and allowed == [one.allowed for one in checks] else "WRONG"


def idioms(programs: list[Program], names: list[str], scales: list[float], seconds: float) -> None:
    """Fails at the end if any server gave a wrong verdict, or if any but the first was too slow to give one."""
    first = programs[0]
    columns = ("CPU ms per Check", f"{first.name}'s CPU over this", "verdicts", "start ms", "peak MiB")
    table("Idioms, one Check at a time", "idiom", "size", "server", *columns)
    failures = []
    with upstream() as url:
        for name in names:
            for size in (max(2, round(IDIOMS[name].size * scale)) for scale in scales):
                workload, costs = IDIOMS[name].workload(size, url), []
                for program in programs:
                    with serving(program, workload) as server:
                        server.settle()
                        costs.append(cost(server, workload.checks, seconds, SLOWEST_IDIOM_SECONDS, settles=True))
                        outcome = verdicts(costs[-1], workload.checks)
                        ratio, start = costs[0].seconds / costs[-1].seconds, server.start_seconds * 1e3
                        row(name, size, program.name, costs[-1], ratio, outcome, start, server.peak_mebibytes())
                    if outcome == "WRONG" or (outcome != "right" and program != first):
                        failures.append(f"{program.name} on {name} at {size:,}")
    if failures:
        raise Failed(f"not every verdict was right: {', '.join(failures)}")
