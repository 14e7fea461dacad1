"""regogate-webhook on a free port with a mounted certificate, and its registration with an API server."""

import base64
import contextlib
import http.client
import json
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from certificates import self_signed
from cluster import Cluster, Json, Reply, direct_environment
from mounts import Mount
from processes import Process, accepts, binary, free_port

VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def https(
    port: int,
    trust: ssl.SSLContext,
    method: str,
    path: str,
    body: bytes | None = None,
    name: str = "127.0.0.1",
    **more: Any,
) -> Reply:
    """One request to loopback, on a new connection that verifies the server as `name`."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    with contextlib.closing(connection):
        connection.sock = trust.wrap_socket(socket.create_connection(("127.0.0.1", port), 60), server_hostname=name)
        connection.request(method, path, body, **more)
        return Reply.read(connection.getresponse())


def review(manifest: Json, version: str = "v1", **request: Any) -> Json:
    kind = {"group": "", "version": "v1", "kind": manifest["kind"]}
    request = {"uid": "u-1", "kind": kind, "operation": "CREATE", "namespace": "shop", "object": manifest, **request}
    return {"apiVersion": f"admission.k8s.io/{version}", "kind": "AdmissionReview", "request": request}


class Webhook:
    """`regogate-webhook run FLAGS`, once it listens. Its certificate is for 127.0.0.1 and `hosts`."""

    def __init__(
        self,
        spawn: Callable[..., Process],
        folder: Path,
        *flags: Any,
        env: Json | None = None,
        hosts: tuple[str, ...] = (),
    ) -> None:
        files, self.port = self_signed(*hosts), free_port()
        self.ca, certs = files["tls.crt"], Mount(folder / f"certs-{self.port}", files).path
        command = [binary("regogate-webhook"), "run", "--server", f"--tls-cert-file={certs}/tls.crt"]
        command += [f"--tls-private-key-file={certs}/tls.key", f"--addr=127.0.0.1:{self.port}", *flags]
        self.process = spawn(command, env={**direct_environment(), "KUBECONFIG": os.devnull, **(env or {})})
        self.process.wait_until(lambda: accepts(self.port), "the port")

    def url(self, path: str) -> str:
        return f"https://127.0.0.1:{self.port}{path}"

    def call(self, method: str, path: str, body: bytes | None = None, **more: Any) -> Reply:
        return https(self.port, ssl.create_default_context(cadata=self.ca), method, path, body, **more)

    def ask(self, asked: Json, path: str) -> Any:
        reply = self.call("POST", path, json.dumps(asked).encode())
        assert reply.status == 200, reply.body
        return reply.body


@contextlib.contextmanager
def validating(cluster: Cluster, webhook: Webhook, path: str, rules: list[Json], **fields: Any) -> Iterator[None]:
    """Registers the webhook. The API server takes a moment to learn of that, and of the end."""
    entry = {
        "name": "test.regogate.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "rules": rules,
        "clientConfig": {"url": webhook.url(path)},
        **fields,
    }
    entry["clientConfig"] = {"caBundle": base64.b64encode(webhook.ca.encode()).decode(), **entry["clientConfig"]}
    created = cluster.must("POST", VALIDATING, {"metadata": {"generateName": "test-"}, "webhooks": [entry]})
    try:
        yield
    finally:
        cluster.must("DELETE", f"{VALIDATING}/{created['metadata']['name']}")
