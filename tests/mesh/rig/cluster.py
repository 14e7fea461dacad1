"""A Kubernetes cluster of one node, which is a network namespace."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import threading
from pathlib import Path
from typing import Any

from . import images
from .node import API_SERVICE_IP, NODE_IP, Image, Json, until
from .pod import Pod

SERVICE_RANGE = "10.96.0.0/16"


class Cluster:
    def __init__(self, folder: Path, binaries: Path) -> None:
        self.name = f"mesh{os.getpid()}"
        self.folder = folder
        self.binaries = binaries
        self.pods: dict[str, Pod] = {}
        self.processes: list[subprocess.Popen[bytes]] = []
        self.stopping = threading.Event()
        self.kubelet = threading.Thread(target=self._keep_pods, daemon=True)

    def image(self, name: str) -> Image:
        return images.find(name, self.binaries)

    def hosts(self, namespace: str) -> Path:
        path = self.folder / f"{namespace}.hosts"
        path.touch()
        return path

    def api(self, method: str, path: str, body: Any = None) -> Json | None:
        """As the administrator. None if the call fails."""
        link = http.client.HTTPConnection("api")
        link.sock = socket.socket(socket.AF_UNIX)
        with contextlib.closing(link), contextlib.suppress(OSError):
            link.sock.connect(str(self.folder / "api.sock"))
            kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
            link.request(method, path, body and json.dumps(body), {"content-type": kind, "host": "localhost"})
            reply = link.getresponse()
            return dict(json.load(reply)) if reply.status < 300 else None
        return None

    def _on_node(self, *command: str) -> list[str]:
        variables = [
            f"PATH={self.binaries}:{os.environ['PATH']}",
            f"HOME={self.folder}",
            f"KUBECONFIG={self.folder}/kubeconfig",
        ]
        return ["ip", "netns", "exec", self.name, "env", "-i", *variables, *command]

    def shell(self, script: str, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs commands in the cluster's folder, where kubectl and helm reach it."""
        line = self._on_node("bash", "-ec", script)
        done = subprocess.run(line, input=stdin, capture_output=True, text=True, check=False, cwd=self.folder)
        if check and done.returncode:
            raise RuntimeError(f"{script}\n{done.stdout}{done.stderr}")
        return done

    def live_pods(self, namespace: str, prefix: str) -> list[Pod]:
        pods = [pod for pod in list(self.pods.values()) if pod.namespace == namespace and pod.name.startswith(prefix)]
        return [pod for pod in pods if not pod.gone.is_set()]

    def pod(self, namespace: str, prefix: str) -> Pod:
        """Waits for a ready pod whose name starts with `prefix`, and gives the newest."""

        def ready() -> list[Pod]:
            return [pod for pod in self.live_pods(namespace, prefix) if pod.ready]

        pods: list[Pod] = until(ready, f"the pod {namespace}/{prefix}", 180)
        return pods[-1]

    def _spawn(self, name: str, *flags: str) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            line = self._on_node(name, *flags)
            self.processes.append(subprocess.Popen(line, stdout=log, stderr=log, cwd=self.folder))

    def _prepare(self) -> None:
        certificate = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        script = f"""
            ip netns add {self.name}
            ip -n {self.name} link set lo up
            ip -n {self.name} addr add {NODE_IP}/32 dev lo
            ip -n {self.name} route add {SERVICE_RANGE} dev lo src {NODE_IP}
            ip netns exec {self.name} sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
            {certificate} -keyout ca.key -out ca.crt -subj /CN=ca
            {certificate} -keyout api.key -out api.crt -subj /CN=api -CA ca.crt -CAkey ca.key \\
                -addext subjectAltName=IP:{NODE_IP},IP:{API_SERVICE_IP} -addext basicConstraints=CA:FALSE
            echo admin,admin,admin,system:masters >tokens
            echo nameserver 127.0.0.1 >resolv.conf
        """
        subprocess.run(["sh", "-ec", script], check=True, cwd=self.folder, capture_output=True)
        server = {"server": f"https://{NODE_IP}:6443", "certificate-authority": str(self.folder / "ca.crt")}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "mesh",
            "clusters": [{"name": "mesh", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": "admin"}}],
            "contexts": [{"name": "mesh", "context": {"cluster": "mesh", "user": "admin"}}],
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def start(self) -> None:
        self._prepare()
        self._spawn("etcd", "--unsafe-no-fsync")
        self._spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={NODE_IP}",
            f"--advertise-address={NODE_IP}",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            "--service-account-key-file=api.key",
            "--service-account-signing-key-file=api.key",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
        )
        self._spawn("kubectl", "proxy", "--unix-socket=api.sock", "--disable-filter")
        until(lambda: self.api("GET", "/api/v1/namespaces/default/services/kubernetes"), "the API server", 180)
        status = {
            "addresses": [{"type": "InternalIP", "address": NODE_IP}],
            "conditions": [{"type": "Ready", "status": "True"}],
            # From 1.33, Istio injects its proxy as a native sidecar.
            "nodeInfo": {"kubeletVersion": "v1.34.0"},
        }
        self.api("POST", "/api/v1/nodes", {"metadata": {"name": self.name}, "status": status})
        self._spawn(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=api.key",
            "--controllers=*,-node-lifecycle-controller",
        )
        self._spawn(
            "kube-proxy",
            "--kubeconfig=kubeconfig",
            f"--hostname-override={self.name}",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--oom-score-adj=0",
        )
        self.kubelet.start()

    def _keep_pods(self) -> None:
        while not self.stopping.wait(0.3):
            services = self.api("GET", "/api/v1/services")
            pods = self.api("GET", "/api/v1/pods")
            if services is None or pods is None:
                continue
            for namespace in {pod["metadata"]["namespace"] for pod in pods["items"]}:
                self._write_hosts(namespace, services["items"])
            for manifest in pods["items"]:
                self._keep_pod(manifest)
            listed = {pod["metadata"]["uid"] for pod in pods["items"]}
            for uid, pod in self.pods.items():
                if uid not in listed and not pod.stopping.is_set():
                    pod.stop(0)

    def _write_hosts(self, namespace: str, services: list[Json]) -> None:
        lines = ["127.0.0.1 localhost"]
        for service in services:
            name = service["metadata"]["name"]
            home = service["metadata"]["namespace"]
            names = [f"{name}.{home}{tail}" for tail in ("", ".svc", ".svc.cluster.local")]
            if home == namespace:
                names.append(name)
            lines.append(" ".join([service["spec"].get("clusterIP", "None"), *names]))
        text = "\n".join(lines) + "\n"
        if text != self.hosts(namespace).read_text():
            self.hosts(namespace).write_text(text)

    def _keep_pod(self, manifest: Json) -> None:
        metadata = manifest["metadata"]
        pod = self.pods.get(metadata["uid"])
        if pod is None:
            pod = self.pods[metadata["uid"]] = Pod(self, manifest, len(self.pods))
            binding = {"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": self.name}}
            self.api("POST", f"{pod.path}/binding", binding)
        elif "deletionTimestamp" not in metadata:
            pod.update(manifest)
        elif pod.gone.is_set():
            self.api("DELETE", f"{pod.path}?gracePeriodSeconds=0")
        elif not pod.stopping.is_set():
            pod.stopping.set()
            threading.Thread(target=pod.stop, args=[metadata["deletionGracePeriodSeconds"]], daemon=True).start()

    def stop(self) -> None:
        self.stopping.set()
        if self.kubelet.is_alive():
            self.kubelet.join()
        for pod in self.pods.values():
            pod.stop(0)
            # It must not write a volume while the folder is being removed.
            pod.launcher.join(timeout=30)
        for process in self.processes:
            process.kill()
            process.wait()
        subprocess.run(["ip", "netns", "del", self.name], check=False)
