"""The program in every image that is not Istio's, OPA's or regogate's.

Port 80 answers HTTP with 200. It serves the files in /served, and keeps in /kept what is posted to /logs or /v1/traces.
Port 6379 answers a line with +PONG, as Redis would. SIGTERM ends it after STOP_SECONDS.
"""

import http.server
import os
import signal
import socketserver
import threading
import uuid
from pathlib import Path

KEPT_PATHS = {"/logs": "logs", "/v1/traces": "traces"}


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def do_GET(self) -> None:
        body = self.read_body()
        if kind := KEPT_PATHS.get(self.path):
            partial = Path("/kept", str(uuid.uuid4()))
            partial.write_bytes(body)
            partial.rename(partial.with_suffix(f".{kind}"))
        served = Path("/served", Path(self.path).name)
        answer = served.read_bytes() if served.is_file() else b""
        self.send_response(200)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)
        self.wfile.flush()
        if self.path == "/exit":
            os._exit(0)

    do_POST = do_PUT = do_DELETE = do_OPTIONS = do_GET


class Redis(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.rfile.readline()
        self.wfile.write(b"+PONG\r\n")


def stop(*_: object) -> None:
    threading.Timer(float(os.environ.get("STOP_SECONDS", "0")), os._exit, [0]).start()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=socketserver.ThreadingTCPServer(("", 6379), Redis).serve_forever, daemon=True).start()
    http.server.ThreadingHTTPServer(("", 80), Web).serve_forever()
