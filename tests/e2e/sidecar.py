"""A running regogate, and a real Envoy and application around it."""

import contextlib
import http.client
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import yaml
from envoy.service.auth.v3 import external_auth_pb2
from processes import ROOT, accepts, binary, eventually, free_port, http_status, tool, whole_body

CHECK = "/envoy.service.auth.v3.Authorization/Check"
SAMPLE = ["--config-file", ROOT / "config/config.yaml", ROOT / "config/policy.rego"]


class Sidecar:
    """`regogate run --server ARGUMENTS` on free ports, once it is healthy or, without `healthy`, answers at all."""

    def __init__(self, spawn, arguments, healthy=True, **options) -> None:
        self.grpc_port, self.http_port = free_port(), free_port()
        addresses = [
            f"--addr=http://127.0.0.1:{self.http_port}",
            f"--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:{self.grpc_port}",
        ]
        self.process = spawn([binary("regogate"), "run", "--server", *addresses, *arguments], **options)
        self.process.wait_until(lambda: self.get("/health") in ([200] if healthy else [200, 500]), "health")

    def get(self, path: str) -> int | None:
        return http_status(f"http://127.0.0.1:{self.http_port}{path}")

    def request(self, method: str, path: str, headers: dict | None = None, body: bytes | None = None) -> "Reply":
        return request(self.http_port, method, path, headers, body)

    def status(self) -> dict:
        return self.request("GET", "/v1/status").json()["result"]

    def metrics(self) -> dict[str, float]:
        return metrics(self.http_port)

    def events(self, count: int = 0) -> list[dict]:
        """The decision log's lines on the console, once there are at least `count`."""

        def found():
            lines = self.process.output().split("\n")[:-1]
            return [json.loads(line) for line in lines if '"openpolicyagent.org/decision_logs"' in line]

        eventually(lambda: len(found()) >= count, f"{count} events")
        return found()

    def denial(self, response: external_auth_pb2.CheckResponse) -> dict:
        """The one line that the denial has in the log."""
        decision_id = response.dynamic_metadata["decision_id"]

        def found():
            lines = [json.loads(line) for line in self.process.output().splitlines() if decision_id in line]
            return [line for line in lines if "type" not in line]

        [line] = eventually(found, f"the line of {decision_id}")
        return line

    def terminate(self) -> None:
        self.process.popen.terminate()
        assert self.process.popen.wait(60) == 0

    def channel(self) -> grpc.Channel:
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_send_message_length", -1)]
        return grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", options)

    def check(self, request: bytes = b"", **options) -> external_auth_pb2.CheckResponse:
        with self.channel() as channel:
            return external_auth_pb2.CheckResponse.FromString(channel.unary_unary(CHECK)(request, 30, **options))


def request(port: int, method: str, path: str, headers: dict | None = None, body: bytes | None = None) -> "Reply":
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def metrics(http_port: int) -> dict[str, float]:
    """Each series by its name and labels, as they are written."""
    lines = request(http_port, "GET", "/metrics").body.decode().splitlines()
    return {line.rsplit(" ", 1)[0]: float(line.rsplit(" ", 1)[1]) for line in lines if not line.startswith("#")}


def check_request(path: str = "/", headers: dict | None = None, **http_fields) -> bytes:
    fields = {"method": "GET", "path": path, "headers": {":path": path, **(headers or {})}, **http_fields}
    return external_auth_pb2.CheckRequest(attributes={"request": {"http": fields}}).SerializeToString()


def config_arguments(folder: Path, **sections) -> list:
    (folder / "config.yaml").write_text(json.dumps(sections))
    return ["--config-file", folder / "config.yaml"]


def policy_arguments(folder: Path, rules: str) -> list:
    """Writes a policy whose decision is the default one, and returns its path as an argument."""
    imports = "" if "http.send" in rules else "import input.attributes.request.http"
    (folder / "policy.rego").write_text(f"package envoy.authz\n\n{imports}\n\n{rules}\n")
    return [folder / "policy.rego"]


class Echo(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = whole_body(self)
        if body is None:
            return
        seen = json.dumps({"path": self.path, "headers": self.headers.items(), "body": body.decode("latin-1")}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(seen)))
        self.end_headers()
        self.wfile.write(seen)

    do_POST = do_DELETE = do_GET


@contextlib.contextmanager
def application():
    """Yields the port of an upstream that answers with what it was sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self
        return json.loads(self.body)

    def upstream(self) -> dict:
        return self.json()

    def upstream_header(self, name: str) -> list[str]:
        return [value for key, value in self.upstream()["headers"] if key.lower() == name]


class Envoy:
    """config/envoy.yaml on free ports. `ext_authz` overrides settings of the filter, and `edit` any others."""

    def __init__(self, spawn, folder: Path, grpc_port: int, application_port: int, edit=None, **ext_authz) -> None:
        self.port = free_port()
        config = yaml.safe_load((ROOT / "config/envoy.yaml").read_text())
        [listener], clusters = config["static_resources"]["listeners"], config["static_resources"]["clusters"]
        endpoints = [cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"] for cluster in clusters]
        ports = {8000: self.port, 9191: grpc_port, 8080: application_port}
        for holder in [listener, *endpoints]:
            address = holder["address"]["socket_address"]
            address["port_value"] = ports[address["port_value"]]
        listener["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"][0]["typed_config"] |= ext_authz
        if edit:
            edit(config)
        path = folder / f"envoy-{self.port}.json"
        path.write_text(json.dumps(config))
        self.process = spawn([tool("envoy"), "-c", path, "--disable-hot-restart", "--concurrency", "1", "-l", "warn"])
        self.process.wait_until(lambda: accepts(self.port), "Envoy to listen")

    def request(self, method: str, path: str, headers: dict | None = None, body: bytes | None = None) -> Reply:
        return request(self.port, method, path, headers, body)
