"""regogate and the real OPA, started with the same arguments and sent the same requests."""

import json
from typing import Any

from processes import accepts, free_port, tool
from sidecar import Reply, Sidecar, request


class Opa:
    """`opa run --server ARGUMENTS` on a free port, once it listens."""

    def __init__(self, spawn, arguments, **options) -> None:
        self.http_port = free_port()
        flags = ["--server", "--skip-version-check", f"--addr=127.0.0.1:{self.http_port}"]
        self.process = spawn([tool("opa"), "run", *flags, *arguments], **options)
        self.process.wait_until(lambda: accepts(self.http_port), "OPA to listen")

    def request(self, method: str, path: str, headers: dict | None = None, body: bytes | None = None) -> Reply:
        return request(self.http_port, method, path, headers, body)

    events = Sidecar.events


def send(server, method: str, path: str, body: Any = None, headers: dict | None = None) -> Reply:
    """`body` is sent as it is if it is text or bytes, and as JSON otherwise."""
    encoded = body if body is None or isinstance(body, bytes) else body if isinstance(body, str) else json.dumps(body)
    return server.request(method, path, headers, encoded.encode() if isinstance(encoded, str) else encoded)


def essence(reply: Reply) -> tuple[int, Any]:
    """What both must agree on: the status, and the result or else the codes of the errors."""
    if not reply.body or "json" not in reply.headers.get("content-type", ""):
        return reply.status, None
    answer = json.loads(reply.body)
    if reply.status >= 400:
        return reply.status, [answer["code"], *sorted({error["code"] for error in answer.get("errors", [])})]
    if isinstance(answer, dict):
        answer.pop("decision_id", None)
    return reply.status, answer


def assert_alike(ours, theirs, *call, **options) -> tuple[int, Any]:
    expected = essence(send(theirs, *call, **options))
    assert essence(send(ours, *call, **options)) == expected, call
    return expected
