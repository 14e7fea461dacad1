"""The chart, installed in the test cluster, with its webhook's replicas running behind its Service."""

import base64
import contextlib
import functools
import itertools
import json
import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cluster import Cluster, Json, Reply
from kubelet import Container
from processes import ROOT, Process, eventually
from reviewing import https

CHART = ROOT / "deploy/chart"
INJECTED = {"opa-istio-injection": "enabled"}
CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/regogate-webhook"


def pod(metadata: Json | None = None, **spec: Any) -> Json:
    """A pod with no name, labels, annotations or volumes."""
    spec = {"containers": [{"name": "app", "image": "app"}], "automountServiceAccountToken": False, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "app-", **(metadata or {})}, "spec": spec}


def container_names(stored: Json) -> list[str]:
    return [c["name"] for c in stored["spec"].get("initContainers", []) + stored["spec"]["containers"]]


class Balancer(socketserver.ThreadingTCPServer):
    """Stands where kube-proxy would: each connection goes to the next ready replica."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.ready: list[int] = []
        self.turns = itertools.count()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        if not (ready := self.ready):
            return
        address = "127.0.0.1", ready[next(self.turns) % len(ready)]
        with contextlib.suppress(OSError), socket.create_connection(address) as replica:
            other = {request: replica, replica: request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(65536)):
                        return
                    other[end].sendall(data)


class Release:
    def __init__(self, cluster: Cluster, spawn: Callable[..., Process], folder: Path) -> None:
        self.cluster, self.spawn, self.folder = cluster, spawn, folder
        self.namespace = cluster.namespace({"pod-security.kubernetes.io/warn": "restricted"})
        self.service = Balancer()
        self.replicas: list[Container] = []

    def install(self, values: Json) -> None:
        """Installs or upgrades, and then points the webhook's Service at the balancer."""
        webhook = {"servicePort": self.service.server_address[1], **values.get("webhook", {})}
        values = {"istio": {"enabled": False}, **values, "webhook": webhook}
        service = f"/api/v1/namespaces/{self.namespace}/services/regogate-webhook"
        self.cluster.call("DELETE", service)
        arguments = ["upgrade", "--install", "regogate", CHART, "-n", self.namespace, "-f-"]
        self.cluster.run("helm", *arguments, stdin=json.dumps(values))
        if webhook.get("enabled", True):
            self.cluster.must("DELETE", service)
            self.cluster.alias(self.namespace, "regogate-webhook")

    def configure(self, field: str, value: Any) -> None:
        """Sets a field of the injector's entry."""
        names = [webhook["name"] for webhook in self.cluster.must("GET", CONFIGURATION)["webhooks"]]
        path = f"/webhooks/{names.index('inject.regogate.io')}/{field}"
        self.cluster.must("PATCH", CONFIGURATION, [{"op": "add", "path": path, "value": value}])

    def container(self, component: str) -> Container:
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/regogate-{component}"
        template = self.cluster.must("GET", path)["spec"]["template"]
        return Container(
            self.cluster, self.namespace, template, component, self.folder / f"{component}{len(self.replicas)}"
        )

    def add_replicas(self, count: int, kubeconfig: Path | None = None) -> None:
        """Starts them at the same moment, and waits until they are ready."""
        for _ in range(count):
            self.replicas.append(self.container("webhook"))
        for replica in self.replicas[-count:]:
            replica.start(self.spawn, kubeconfig)
        for replica in self.replicas[-count:]:
            replica.process.wait_until(functools.partial(self.is_trusted, replica), "a trusted certificate")
            self.service.ready = [*self.service.ready, replica.port(8443)]

    def running(self) -> list[Container]:
        return [replica for replica in self.replicas if replica.process.popen.poll() is None]

    def stop_replicas(self) -> None:
        self.service.ready = []
        for replica in self.replicas:
            replica.process.stop()

    def wait_until_injecting(self) -> str:
        """Returns a labelled namespace, once the API server's caches have caught up."""
        namespace = self.cluster.namespace(INJECTED)

        def injecting() -> bool:
            reply = self.create(namespace, pod())
            return reply.status == 201 and len(container_names(reply.body)) > 1

        eventually(injecting, "injection", pause=0.1)
        return namespace

    def wait_until_validating(self, namespace: str) -> None:
        broken = {"metadata": {"name": "opa-policy"}, "data": {"policy.rego": "broken"}}
        path = f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All"
        eventually(lambda: self.cluster.call("POST", path, broken).status == 400, "validation", pause=0.1)

    def create(self, namespace: str, manifest: Json) -> Reply:
        return self.cluster.call("POST", f"/api/v1/namespaces/{namespace}/pods", manifest)

    def ca_bundle(self) -> str:
        client = self.cluster.must("GET", CONFIGURATION)["webhooks"][-1]["clientConfig"]
        return base64.b64decode(client.get("caBundle", "")).decode()

    def is_trusted(self, replica: Container) -> bool:
        """Whether a new connection from the API server would succeed now."""
        if not (bundle := self.ca_bundle()):
            return False
        name = f"regogate-webhook.{self.namespace}.svc"
        try:
            return (
                https(replica.port(8443), ssl.create_default_context(cadata=bundle), "GET", "/health", name=name).status
                == 200
            )
        except OSError:
            return False

    def remove(self) -> None:
        self.stop_replicas()
        self.service.shutdown()
        self.service.server_close()
        self.cluster.run("helm", "uninstall", "regogate", "-n", self.namespace, "--ignore-not-found")


@contextlib.contextmanager
def releasing(cluster: Cluster, spawn: Callable[..., Process], folder: Path) -> Iterator[Release]:
    release = Release(cluster, spawn, folder)
    try:
        yield release
    finally:
        release.remove()
