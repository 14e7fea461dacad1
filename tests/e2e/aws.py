"""MinIO as an S3 and STS that check signatures, and a check of our own for the services that it lacks."""

import datetime
import hashlib
import hmac
import re
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from agents import clean_environment
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from processes import free_port, http_status, tool
from sidecar import Reply, request

REGION = "eu-west-1"
KEY_ID = "regogate"
SECRET = "HUSH/secret+key"
ROOT_KEYS = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": REGION}
ASSUME_ROLE = b"Action=AssumeRole&Version=2011-06-15"
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def string_to_sign(algorithm: str, scope: str, method: str, target: str, headers: dict[str, str], body: bytes) -> bytes:
    path, _, query = target.partition("?")
    pairs = sorted(f"{quote(name, '')}={quote(value, '')}" for name, value in parse_qsl(query))
    lines = [f"{name}:{headers[name]}" for name in sorted(headers)]
    canonical = "\n".join([method, path, "&".join(pairs), *lines, "", ";".join(sorted(headers)), sha256(body)])
    return "\n".join([algorithm, headers["x-amz-date"], scope, sha256(canonical.encode())]).encode()


def v4_signature(scope: str, message: bytes) -> str:
    key = f"AWS4{SECRET}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.digest(key, message, "sha256").hex()


def v4a_key() -> ec.EllipticCurvePublicKey:
    context = b"\0\0\0\1AWS4-ECDSA-P256-SHA256\0" + KEY_ID.encode() + b"\1" + (256).to_bytes(4)
    candidate = int.from_bytes(hmac.digest(f"AWS4A{SECRET}".encode(), context, "sha256"))
    assert candidate < P256_ORDER - 1
    return ec.derive_private_key(candidate + 1, ec.SECP256R1()).public_key()


def verified_scope(handler: Any) -> str:
    """The scope of a request that the root keys signed. It raises for any other."""
    pattern = r"(\S+) Credential=(\w+)/(\S+?), ?SignedHeaders=(\S+?), ?Signature=(\w+)"
    [(algorithm, key_id, scope, names, signature)] = re.findall(pattern, handler.headers["authorization"])
    headers = {name: handler.headers[name] for name in names.split(";")}
    message = string_to_sign(algorithm, scope, handler.command, handler.path, headers, handler.body)
    if algorithm == "AWS4-ECDSA-P256-SHA256":
        v4a_key().verify(bytes.fromhex(signature), message, ec.ECDSA(hashes.SHA256()))
    else:
        assert signature == v4_signature(scope, message)
    assert key_id == KEY_ID
    return str(scope.partition("/")[2])


class Minio:
    """It has the bucket `bundles`, which only a signed request can read."""

    def __init__(self, spawn: Any, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": SECRET, "SITE_REGION": REGION, "CI_CD": "on"}
        settings |= {"UPDATE": "off", "BROWSER": "off"}
        environment = clean_environment({f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": folder})
        command = [tool("minio"), "server", "--quiet", f"--address=127.0.0.1:{self.port}", folder / "data"]
        process = spawn(command, env=environment)
        process.wait_until(lambda: http_status(f"{self.url}/minio/health/cluster") == 200, "MinIO to start")
        process.wait_until(lambda: self.call("s3", "PUT", "/bundles").status == 200, "the bucket")
        process.wait_until(lambda: self.call("sts", "POST", "/", ASSUME_ROLE).status == 200, "its STS")

    def call(self, service: str, method: str, path: str, body: bytes = b"") -> Reply:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
        scope = f"{now[:8]}/{REGION}/{service}/aws4_request"
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-date": now, "x-amz-content-sha256": sha256(body)}
        headers["content-type"] = "application/x-www-form-urlencoded"
        signature = v4_signature(scope, string_to_sign("AWS4-HMAC-SHA256", scope, method, path, headers, body))
        proof = f"Credential={KEY_ID}/{scope},SignedHeaders={';'.join(sorted(headers))},Signature={signature}"
        return request(self.port, method, path, headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}, body)

    def put(self, key: str, content: bytes) -> None:
        assert self.call("s3", "PUT", f"/bundles/{quote(key)}", content).status == 200

    def temporary_keys(self) -> dict[str, str]:
        """AccessKeyId, SecretAccessKey, SessionToken and Expiration."""
        reply = self.call("sts", "POST", "/", ASSUME_ROLE)
        assert reply.status == 200, reply.body
        return dict(re.findall(r"<(AccessKeyId|SecretAccessKey|SessionToken|Expiration)>([^<]+)", reply.body.decode()))


class Tunnel(ThreadingHTTPServer):
    """An HTTPS proxy that leads to one port on loopback, whichever host is asked for."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        class Connect(BaseHTTPRequestHandler):
            def do_CONNECT(self) -> None:
                with socket.create_connection(("127.0.0.1", port)) as far:
                    self.send_response(200)
                    self.end_headers()
                    other = {far: self.connection, self.connection: far}
                    while (ready := select.select(list(other), [], [], 60)[0]) and (piece := ready[0].recv(65536)):
                        other[ready[0]].sendall(piece)

        super().__init__(("127.0.0.1", 0), Connect)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
