"""One pod, run in the kubelet's order: init containers, native sidecars and their start-up probes, then the rest.

It stops in the reverse order, when it is deleted or when the containers of a Job have ended. Its volumes are brought up
to date once a minute, or at once when its labels or annotations change.
"""

import subprocess
import threading
import time

from .container import Container
from .node import NODE_IP, Json, Node
from .volumes import PodFiles

SYNC_SECONDS = 60


class Pod:
    def __init__(self, node: Node, manifest: Json, number: int) -> None:
        self.node = node
        self.spec: Json = manifest["spec"]
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.ip = f"10.244.{1 + number // 250}.{1 + number % 250}"
        self.network = f"{node.name}-{number}"
        self.folder = node.folder / "pods" / f"{self.namespace}.{self.name}.{number}"
        self.folder.mkdir(parents=True)
        self.files = PodFiles(node, manifest, self.ip, self.folder / "volumes")
        self.stopping = threading.Event()
        self.gone = threading.Event()
        self.edited = threading.Event()
        # A test turns this off to show that an edit does not wait for the kubelet's next round.
        self.syncs_every_minute = True
        self.stop_seconds = 0.0
        self.init = [self._container(spec) for spec in self.spec.get("initContainers", [])]
        self.main = [self._container(spec) for spec in self.spec["containers"]]
        self.sidecars = [container for container in self.init if "restartPolicy" in container.spec]
        self.containers = {container.spec["name"]: container for container in self.init + self.main}
        self._connect(f"pod{number}")
        self.launcher = threading.Thread(target=self._launch, daemon=True)
        self.launcher.start()
        threading.Thread(target=self._report, daemon=True).start()

    def _container(self, spec: Json) -> Container:
        return Container(spec, self.files, self.network, self.stopping)

    def _connect(self, link: str) -> None:
        script = f"""
            ip netns add {self.network}
            ip -n {self.node.name} link add {link} type veth peer name eth0 netns {self.network}
            ip -n {self.node.name} link set {link} up
            ip -n {self.node.name} route add {self.ip} dev {link} src {NODE_IP}
            ip -n {self.network} link set lo up
            ip -n {self.network} link set eth0 up
            ip -n {self.network} addr add {self.ip}/32 dev eth0
            ip -n {self.network} route add default via {NODE_IP} dev eth0 onlink
            ip netns exec {self.network} sh -c 'echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start'
        """
        subprocess.run(["sh", "-ec", script], check=True)

    @property
    def ready(self) -> bool:
        return not self.stopping.is_set() and all(container.ready for container in self.main + self.sidecars)

    @property
    def labels(self) -> Json:
        return dict(self.files.manifest["metadata"].get("labels", {}))

    def _launch(self) -> None:
        while not self.files.mount():
            if self.stopping.wait(0.5):
                return
        for container in self.init + self.main:
            if self.stopping.is_set():
                return
            if container in self.init and container not in self.sidecars:
                while container.start().wait() != 0 and not self.stopping.wait(2):
                    pass
                continue
            threading.Thread(target=container.keep_running, daemon=True).start()
            while container in self.sidecars and not container.started and not self.stopping.wait(0.05):
                pass
        while not self.stopping.is_set():
            if not self.edited.wait(SYNC_SECONDS) and not self.syncs_every_minute:
                continue
            self.edited.clear()
            if not self.stopping.is_set():
                self.files.mount()

    def update(self, manifest: Json) -> None:
        before = self.files.manifest["metadata"]
        self.files.manifest = manifest
        if any(before.get(key) != manifest["metadata"].get(key) for key in ("labels", "annotations")):
            self.edited.set()

    def _report(self) -> None:
        told = None
        while not self.stopping.wait(0.1):
            if self.spec["restartPolicy"] != "Always" and all(container.has_ended for container in self.main):
                self.stop(self.spec["terminationGracePeriodSeconds"])
                self._set_status("Succeeded", ready=False)
            elif self.ready != told:
                told = self.ready
                self._set_status("Running", told)

    def _set_status(self, phase: str, ready: bool) -> None:
        state = {"running": {}} if phase == "Running" else {"running": None, "terminated": {"exitCode": 0}}
        # The API server lets a pod be resized only if its kubelet reports resources.
        common = {"ready": ready, "image": "", "imageID": "", "state": state, "resources": {}}
        containers = [common | {"name": c.spec["name"], "restartCount": max(c.starts - 1, 0)} for c in self.main]
        status = {
            "phase": phase,
            "podIP": self.ip,
            "podIPs": [{"ip": self.ip}],
            "hostIP": NODE_IP,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": containers,
        }
        self.node.api("PATCH", f"{self.path}/status", {"status": status})

    def stop(self, grace_seconds: float) -> None:
        self.stopping.set()
        self.edited.set()
        began = time.monotonic()
        deadline = began + grace_seconds
        order: list[tuple[Container, list[Container]]] = [(container, []) for container in self.main]
        order += [(container, self.main + self.init[n + 1 :]) for n, container in enumerate(self.init)]
        threads = [threading.Thread(target=container.stop, args=[after, deadline]) for container, after in order]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.stop_seconds = time.monotonic() - began
        subprocess.run(["ip", "netns", "del", self.network], check=False, capture_output=True)
        self.gone.set()
