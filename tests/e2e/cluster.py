"""A real kube-apiserver and etcd on loopback. There is no kubelet and no controller."""

import contextlib
import http.client
import json
import os
import re
import secrets
import ssl
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from certificates import self_signed
from mounts import Mount
from processes import Process, accepts, free_port, tool

Json = dict[str, Any]


@dataclass
class Reply:
    status: int
    body: Any
    warnings: list[str]

    @classmethod
    def read(cls, response: http.client.HTTPResponse) -> "Reply":
        text, is_json = response.read().decode(), response.headers.get_content_type() == "application/json"
        return cls(response.status, json.loads(text) if is_json else text, response.headers.get_all("Warning", []))


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.token = secrets.token_hex()
        self.processes: list[Process] = []
        self.pki = Mount(
            folder / "pki", {**self_signed(), "tokens.csv": f"{self.token},admin,admin,system:masters"}
        ).path
        self.trust = ssl.create_default_context(cafile=self.pki / "tls.crt")
        self.admin = self.kubeconfig("admin", self.token, "default")

    def start(self, *flags: str) -> None:
        """Each of `flags` is for the API server, and replaces a default of the same name."""
        port, peers = free_port(), f"http://127.0.0.1:{free_port()}"
        store = f"http://127.0.0.1:{port}"
        etcd = self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        etcd.wait_until(lambda: accepts(port), "etcd")
        defaults = [
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.pki / 'tls.crt'}",
            f"--tls-private-key-file={self.pki / 'tls.key'}",
            f"--token-auth-file={self.pki / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer=https://127.0.0.1:{self.port}",
            f"--service-account-key-file={self.pki / 'tls.key'}",
            f"--service-account-signing-key-file={self.pki / 'tls.key'}",
            "--service-cluster-ip-range=127.96.0.0/24",
        ]
        given = {flag.partition("=")[0] for flag in flags}
        server = self._spawn("kube-apiserver", *(f for f in defaults if f.partition("=")[0] not in given), *flags)
        server.wait_until(lambda: accepts(self.port) and self.call("GET", "/readyz").status == 200, "readiness", 180)

    def stop(self) -> None:
        for process in reversed(self.processes):
            process.stop()

    def _spawn(self, name: str, *flags: str) -> Process:
        self.processes.append(Process([tool(name), *flags], self.folder / f"{name}.log", env=direct_environment()))
        return self.processes[-1]

    def kubeconfig(self, name: str, token: str, namespace: str) -> Path:
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.pki / "tls.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name, "namespace": namespace}}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def token_of(self, namespace: str, account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.must("POST", path, {"spec": {}})["status"]["token"])

    def call(
        self, method: str, path: str, body: Any = None, token: str | None = None, headers: Json | None = None
    ) -> Reply:
        """A PATCH is a JSON patch if `body` is a list, and a merge patch otherwise."""
        patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
        headers = {
            "Authorization": f"Bearer {token or self.token}",
            "Content-Type": f"application/{patch if method == 'PATCH' else 'json'}",
            **(headers or {}),
        }
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.trust, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            return Reply.read(connection.getresponse())

    def must(self, method: str, path: str, body: Any = None) -> Any:
        reply = self.call(method, path, body)
        assert reply.status < 300, reply.body
        return reply.body

    def _as_admin(self, program: str, *arguments: Any, stdin: str) -> subprocess.CompletedProcess[str]:
        environment = {**direct_environment(), "KUBECONFIG": str(self.admin), "HOME": str(self.folder)}
        command = [tool(program), *map(str, arguments)]
        return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=False)

    def kubectl(self, *arguments: Any, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return self._as_admin("kubectl", *arguments, stdin=stdin)

    def run(self, program: str, *arguments: Any, stdin: str = "") -> str:
        """Runs kubectl or helm, which must succeed with no warning."""
        done = self._as_admin(program, *arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr, done.stderr
        return done.stdout

    def alias(self, namespace: str, service: str) -> None:
        """A Service that leads to loopback. The API server still verifies a webhook by the Service's name."""
        alias = {"metadata": {"name": service}, "spec": {"type": "ExternalName", "externalName": "127.0.0.1"}}
        self.must("POST", f"/api/v1/namespaces/{namespace}/services", alias)

    def configmap(self, namespace: str, name: str, data: dict[str, str]) -> None:
        self.must("POST", f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": name}, "data": data})

    def namespace(self, labels: dict[str, str]) -> str:
        name = str(self.must("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-"}})["metadata"]["name"])
        self.prepare(name, labels)
        return name

    def prepare(self, namespace: str, labels: dict[str, str]) -> None:
        """Labels a namespace, and gives it the service account that a controller would."""
        self.must("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}})
        self.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "default"}})


def direct_environment() -> dict[str, str]:
    """Without what could lead off the machine: proxy settings, and the address of a cluster that runs the tests."""
    return {name: value for name, value in os.environ.items() if not re.search("(?i)_proxy$|^kube", name)}


@contextlib.contextmanager
def running(folder: Path, *flags: str) -> Iterator[Cluster]:
    """A cluster of a test's own, for API server flags that the shared one lacks."""
    started = Cluster(folder)
    try:
        started.start(*flags)
        yield started
    finally:
        started.stop()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with running(tmp_path_factory.mktemp("cluster")) as shared:
        yield shared
