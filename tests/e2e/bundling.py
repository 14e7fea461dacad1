"""Bundles that the real `opa` builds, a server for them, and a sidecar's view of them."""

import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from certificates import self_signed
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from processes import tool, whole_body
from sidecar import check_request, config_arguments

RESOURCE = "/bundles/authz"
POLICY = """package envoy.authz

default allow := false

allow := {"allowed": true, "headers": {"x-revision": data.access.revision}} if {
    input.attributes.request.http.method == data.access.methods[_]
}
"""


def files_of(revision: str, methods=("GET",)) -> dict[str, str]:
    # OPA signs data in a form of its own, in which these are easy to get wrong.
    awkward = '"text": "<é&\\u2028>", "half": "\\ud83d", "numbers": [1.0, 1e3, 12345678901234567890]'
    data = f'{{"revision": "{revision}", "methods": {json.dumps(methods)}, {awkward}}}'
    return {"policy.rego": POLICY, "access/data.json": data, "access/more/data.yaml": "b: [1, two]\na: 1.5\n"}


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def opa(*arguments, cwd: Path) -> None:
    done = subprocess.run([tool("opa"), *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def build(folder: Path, revision: str, *flags, files: dict[str, str] | None = None) -> bytes:
    source = write(folder / str(uuid.uuid4()), files or files_of(revision))
    opa("build", "--bundle", ".", "--revision", revision, "--output", f"{source}.tar.gz", *flags, cwd=source)
    return Path(f"{source}.tar.gz").read_bytes()


def repack(tarball: bytes, changes: dict[str, bytes | None], level: int = 6) -> bytes:
    """The bundle with these files added, replaced or, for None, taken out."""
    with tarfile.open(fileobj=io.BytesIO(tarball)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    return pack(files | changes, level)


def pack(files: dict[str, bytes | None], level: int = 6) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=level) as archive:
        for name, content in files.items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Key:
    def __init__(self, folder: Path, algorithm: str = "ES256") -> None:
        self.algorithm, self.file = algorithm, folder / f"{uuid.uuid4()}.key"
        if algorithm.startswith("HS"):
            self.public = self.private = uuid.uuid4().hex * 2
        else:
            curve = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}.get(algorithm)
            if algorithm == "EdDSA":
                key = ed25519.Ed25519PrivateKey.generate()
            else:
                key = ec.generate_private_key(curve()) if curve else rsa.generate_private_key(65537, 2048)
            pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
            self.private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain).decode()
            self.public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
        self.file.write_text(self.private)
        self.signing = ["--signing-key", self.file, "--signing-alg", algorithm]
        self.settings = {"keys": {"release": {"algorithm": algorithm, "key": self.public}}}


@dataclass
class Seen:
    path: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.body = whole_body(self)
        if self.body is None:
            return
        self.server.seen.append(Seen(self.path, self.headers, self.body))
        self.server.answer(self)

    do_POST = do_PUT = do_HEAD = do_GET

    def reply(self, status: int, body: bytes = b"", headers: dict | None = None) -> None:
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def as_a_bundle_server(self) -> None:
        server = self.server
        if self.command == "POST" or self.path not in server.bundles:
            return self.reply(200 if self.command == "POST" else 404)

        def etag() -> str:
            return f'"{hashlib.md5(server.bundles[self.path]).hexdigest()}"'

        _, holds, seconds = self.headers.get("prefer", "").partition("wait=")
        with server.changed:
            is_new = server.changed.wait_for(lambda: etag() != self.headers["if-none-match"], int(seconds or 0))
            kind = "application/vnd.openpolicyagent.bundles" if holds else "application/gzip"
            tarball, headers = server.bundles[self.path], {"etag": etag(), "content-type": kind}
        return self.reply(200, tarball, headers) if is_new else self.reply(304, b"", headers)

    def log_message(self, *_) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Serves what is published, takes every POST, and keeps each request. Set `answer` for it to do otherwise."""

    def __init__(self, tls: ssl.SSLContext | None = None, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.bundles: dict[str, bytes] = {}
        self.seen: list[Seen] = []
        self.changed = threading.Condition()
        self.answer: Callable[[Handler], None] = Handler.as_a_bundle_server
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def publish(self, tarball: bytes, path: str = RESOURCE) -> None:
        with self.changed:
            self.bundles[path] = tarball
            self.changed.notify_all()

    def requests(self, path: str = RESOURCE) -> list[Seen]:
        return [seen for seen in self.seen if seen.path == path]

    def handle_error(self, *_) -> None:
        """A client that hangs up on a bad reply is what the tests want."""

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()


def serving_tls(folder: Path, *hosts: str) -> ssl.SSLContext:
    """The certificate, which is its own CA, is left in `folder` as tls.crt."""
    write(folder, self_signed(*hosts))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    return context


def configure(folder: Path, url: str, service=None, bundle=None, **sections) -> list:
    """The arguments of a sidecar that polls `url` for the bundle `authz` as often as it can."""
    polling = {"min_delay_seconds": 0.1, "max_delay_seconds": 0.1}
    config = {
        "services": {"main": {"url": url, **(service or {})}},
        "bundles": {"authz": {"polling": polling, **(bundle or {})}},
        **sections,
    }
    return config_arguments(folder, **config)


def request(method: str = "GET", path: str = "/", headers: dict | None = None) -> bytes:
    return check_request(path, headers, method=method)


def served_revision(sidecar) -> str | None:
    """As the policy of `files_of` tells it to Envoy. None if a GET is denied."""
    return next((option.header.value for option in sidecar.check(request()).ok_response.headers), None)
