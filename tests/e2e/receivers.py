"""What a sidecar reports to: an HTTP service, and an OTLP collector built on OpenTelemetry's own messages."""

import contextlib
import gzip
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from processes import whole_body


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        receiver = self.server
        body = whole_body(self)
        if body is None:
            return
        receiver.attempts += 1
        receiver.flowing.wait()
        status = receiver.status
        if status == 200 and self.command == "POST":
            receiver.taken.append((self.path, self.headers, body))
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(receiver.content)))
            self.end_headers()
            self.wfile.write(receiver.content)

    do_GET = do_POST

    def log_message(self, *_) -> None:
        pass


class Receiver(ThreadingHTTPServer):
    """Answers `status` and `content`, and keeps what is posted. While `flowing` is clear, it answers nothing."""

    def __init__(self, tls: Path | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.status, self.content, self.attempts, self.taken = 200, b"", 0, []
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_) -> None:
        self.close()

    def close(self) -> None:
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def events(self) -> list[dict]:
        uploads = [body for _, headers, body in self.taken if headers["content-encoding"] == "gzip"]
        return [event for body in uploads for event in json.loads(gzip.decompress(body))]


class GrpcReceiver:
    """Keeps what is exported to it, as Receiver does."""

    def __init__(self, tls: Path | None = None) -> None:
        def export(body, context):
            self.taken.append(("/v1/traces", dict(context.invocation_metadata()), body))
            return b""

        self.taken = []
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
        self.server = grpc.server(ThreadPoolExecutor(2), [service])
        if tls:
            key, certificate = (tls / "tls.key").read_bytes(), (tls / "tls.crt").read_bytes()
            credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, require_client_auth=True)
            port = self.server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self.server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        self.server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.server.stop(0)


def spans(receiver) -> list[dict]:
    """Each span's ids, name and attributes, and those of its resource."""

    def attributes(holder) -> dict:
        return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}

    exports = [ExportTraceServiceRequest.FromString(body) for path, _, body in receiver.taken if path == "/v1/traces"]
    return [
        {"trace": span.trace_id.hex(), "span": span.span_id.hex(), "parent": span.parent_span_id.hex()}
        | {"name": span.name, **attributes(group.resource), **attributes(span)}
        for export in exports
        for group in export.resource_spans
        # The second field has gone by two names.
        for scope in getattr(group, group.DESCRIPTOR.fields_by_number[2].name)
        for span in scope.spans
    ]
