"""Runs a container of a stored pod as a local process: its own arguments, mounts and exec probes.

Only what a container's isolation would give is changed. Mounts move under a folder, and each address moves
to a free port on loopback.
"""

import base64
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster import Cluster, Json, direct_environment
from mounts import Mount
from processes import Process, binary, free_port

ENTRYPOINT = ["regogate"]


class Container:
    def __init__(self, cluster: Cluster, namespace: str, pod: Json, name: str, root: Path) -> None:
        self.cluster, self.namespace, self.pod = cluster, namespace, pod["spec"]
        self.spec = next(c for c in self.pod.get("initContainers", []) + self.pod["containers"] if c["name"] == name)
        self.ports: dict[int, int] = {}
        self.mounts: dict[str, tuple[Mount, Json]] = {}
        for mount in self.spec.get("volumeMounts", []):
            if mount["mountPath"].startswith("/var/run/secrets/"):
                continue  # `start` gives the service account's token.
            volume = next(volume for volume in self.pod["volumes"] if volume["name"] == mount["name"])
            assert "subPath" not in mount, "the kubelet never updates such a mount"
            self.mounts[mount["mountPath"]] = Mount(root / mount["mountPath"][1:], self._files(volume)), volume

    def _files(self, volume: Json) -> dict[str, str]:
        base = f"/api/v1/namespaces/{self.namespace}"
        if "secret" in volume:
            data = self.cluster.must("GET", f"{base}/secrets/{volume['secret']['secretName']}")["data"]
            return {name: base64.b64decode(value).decode() for name, value in data.items()}
        reply = self.cluster.call("GET", f"{base}/configmaps/{volume['configMap']['name']}")
        assert reply.status == 200 or volume["configMap"].get("optional"), reply.body
        return dict(reply.body.get("data", {}))

    def sync(self) -> None:
        """Brings the mounts up to date with the API server."""
        for mount, volume in self.mounts.values():
            mount.swap(self._files(volume))

    def port(self, inside: int) -> int:
        if inside not in self.ports:
            self.ports[inside] = free_port()
        return self.ports[inside]

    def _localise(self, command: list[str]) -> list[str]:
        def moved(argument: str) -> str:
            for path, (mount, _) in self.mounts.items():
                argument = re.sub(f"(^|=){path}(?=/|$)", rf"\g<1>{mount.path}", argument)
            return re.sub(r"=[0-9.]*:(\d+)$", lambda found: f"=127.0.0.1:{self.port(int(found[1]))}", argument)

        return [binary(command[0]), *map(moved, command[1:])]

    def start(self, spawn: Callable[..., Process], kubeconfig: Path | None = None) -> Process:
        environment: dict[str, Any] = {**direct_environment(), "KUBECONFIG": kubeconfig or "/dev/null"}
        if not kubeconfig and self.pod.get("automountServiceAccountToken", True):
            account = self.pod["serviceAccountName"]
            token = self.cluster.token_of(self.namespace, account)
            environment["KUBECONFIG"] = self.cluster.kubeconfig(f"{account}-{free_port()}", token, self.namespace)
        self.process = spawn(self._localise(self.spec.get("command", ENTRYPOINT) + self.spec["args"]), env=environment)
        return self.process

    def passes(self, probe: str) -> bool:
        command, limit = self._localise(self.spec[probe]["exec"]["command"]), self.spec[probe]["timeoutSeconds"]
        return subprocess.run(command, capture_output=True, timeout=limit, check=False).returncode == 0
