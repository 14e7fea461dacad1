"""A proxy in front of the API server, which records requests and can make watches miss events and expire."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cluster import Cluster

EXPIRED = {"type": "ERROR", "object": {"status": "Failure", "reason": "Expired", "message": "too old", "code": 410}}


class ApiProxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, cluster: Cluster, token: str) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.cluster = cluster
        self.token = token
        self.requests: list[tuple[str, str]] = []
        # The plural names of the kinds whose watches get no events.
        self.withheld: set[str] = set()
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def kubeconfig(self, namespace: str) -> Path:
        path = self.cluster.kubeconfig(f"proxy-{self.server_port}", "", namespace)
        config = json.loads(path.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        path.write_text(json.dumps(config))
        return path

    def withhold(self, *kinds: str) -> None:
        self.released = threading.Event()
        self.withheld = set(kinds)

    def expire(self) -> None:
        """Ends each watch that has missed an event, as the API server does when it no longer has the event."""
        self.withheld = set()
        self.released.set()

    def writes(self, kind: str) -> list[str]:
        return [path for method, path in self.requests if method != "GET" and f"/{kind}/" in path]


class _Forwarder(BaseHTTPRequestHandler):
    server: ApiProxy

    def forward(self) -> None:
        proxy = self.server
        path = self.path.partition("?")[0]
        proxy.requests.append((self.command, path))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name: self.headers[name] for name in ("accept", "content-type") if name in self.headers}
        link = http.client.HTTPSConnection("127.0.0.1", proxy.cluster.port, context=proxy.cluster.trust)
        with contextlib.closing(link), contextlib.suppress(OSError, http.client.HTTPException):
            link.request(self.command, self.path, body, headers | {"authorization": f"Bearer {proxy.token}"})
            reply = link.getresponse()
            self.send_response(reply.status)
            self.end_headers()
            for line in reply:
                if "watch=true" in self.path and path.rpartition("/")[2] in proxy.withheld:
                    proxy.released.wait()
                    self.wfile.write(json.dumps(EXPIRED).encode() + b"\n")
                    return
                self.wfile.write(line)

    do_GET = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, format: str, *args: object) -> None:
        pass
