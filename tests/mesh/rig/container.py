"""One container, as a local program with its own files and user, in its pod's network. It has no resource limits."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

from .node import API_SERVICE_IP, Json
from .volumes import PodFiles

HOST_FILES = ["/etc/alternatives", "/etc/passwd", "/etc/protocols", "/etc/ssl"]


class Container:
    def __init__(self, spec: Json, files: PodFiles, network: str, stopping: threading.Event) -> None:
        self.spec = spec
        self.files = files
        self.network = network
        self.stopping = stopping
        self.pod_spec: Json = files.manifest["spec"]
        self.image = files.node.image(spec["image"])
        self.log = files.folder.parent / f"{spec['name']}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.started = False
        self.ready = False
        self.starts = 0
        self.env = {
            "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
            "HOME": "/tmp",
            "HOSTNAME": files.manifest["metadata"]["name"],
            "KUBERNETES_SERVICE_HOST": API_SERVICE_IP,
            "KUBERNETES_SERVICE_PORT": "443",
        }
        for entry in spec.get("envFrom", []):
            self.env |= self._variables(entry)
        for entry in spec.get("env", []):
            self.env[entry["name"]] = self._variable(entry)

    def _variables(self, entry: Json) -> dict[str, str]:
        kind = "secret" if "secretRef" in entry else "configMap"
        found = self.files.of({kind: entry[f"{kind}Ref"] | {"optional": True}}, {})
        return {entry.get("prefix", "") + key: value.decode() for key, value in found.items()}

    def _variable(self, entry: Json) -> str:
        source = entry.get("valueFrom", {})
        if "fieldRef" in source:
            return self.files.field(source["fieldRef"]["fieldPath"])
        for kind in ("secret", "configMap"):
            if reference := source.get(f"{kind}KeyRef"):
                return self.files.of({kind: reference | {"optional": True}}, {}).get(reference["key"], b"").decode()
        return self._expand(entry.get("value", ""))

    def _expand(self, text: str) -> str:
        return re.sub(r"\$\((\w+)\)", lambda found: self.env.get(found[1], found[0]), text)

    def _mounts(self) -> list[str]:
        node = self.files.node
        files = {path: Path(path) for path in HOST_FILES}
        files |= {"/etc/hosts": node.hosts(self.files.namespace), "/etc/resolv.conf": node.folder / "resolv.conf"}
        mounts = [("--ro-bind", source, target) for target, source in (files | self.image.files).items()]
        for mount in sorted(self.spec.get("volumeMounts", []), key=lambda mount: len(mount["mountPath"])):
            source = self.files.folder / mount["name"] / mount.get("subPath", "")
            mounts.append(("--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]))
        flags = []
        for kind, source, target in mounts:
            flags += ["--dir", str(Path(target).parent), kind, str(source.resolve()), target]
        return flags

    def _inside(self, command: list[str]) -> list[str]:
        """The command line that runs `command` with this container's network, files and user."""
        security = self.pod_spec.get("securityContext", {}) | self.spec.get("securityContext", {})
        user = security.get("runAsUser", self.image.user)
        line = ["ip", "netns", "exec", self.network, "bwrap", "--unshare-pid", "--as-pid-1", "--chdir", "/"]
        line += ["--ro-bind", "/usr", "/usr", "--tmpfs", "/usr/local", "--proc", "/proc", "--dev", "/dev"]
        line += ["--perms", "1777", "--tmpfs", "/tmp", "--dir", "/run"]
        for name in ("bin", "sbin", "lib", "lib64"):
            line += ["--symlink", f"usr/{name}", f"/{name}"]
        line += self._mounts()
        line += ["setpriv", f"--reuid={user}", f"--regid={security.get('runAsGroup', user)}", "--clear-groups"]
        return [*line, "env", "-i", *(f"{name}={value}" for name, value in self.env.items()), *command]

    def run(self, *command: str, seconds: float = 60) -> subprocess.CompletedProcess[str]:
        """Stands in for `kubectl exec`."""
        line = self._inside(["timeout", str(seconds), *command])
        return subprocess.run(line, capture_output=True, text=True, check=False)

    def output(self) -> str:
        """Stands in for `kubectl logs`."""
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def start(self) -> subprocess.Popen[bytes]:
        words = (self.spec.get("command") or self.image.entrypoint) + self.spec.get("args", [])
        line = self._inside([self._expand(word) for word in words])
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(line, stdout=log, stderr=log, start_new_session=True)
        self.started = False
        self.starts += 1
        return self.process

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def has_ended(self) -> bool:
        return self.process is not None and not self.running

    def _send(self, number: int) -> None:
        if self.process is None or not self.running:
            return
        sandbox = self.process.pid
        with contextlib.suppress(OSError, IndexError):
            os.kill(int(Path(f"/proc/{sandbox}/task/{sandbox}/children").read_text().split()[0]), number)

    def _passes(self, probe: Json) -> bool:
        """Also runs a lifecycle hook."""
        if "sleep" in probe:
            time.sleep(probe["sleep"]["seconds"])
            return True
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        how = probe.get("httpGet") or probe.get("tcpSocket") or probe["grpc"]
        named = {port.get("name"): port["containerPort"] for port in self.spec.get("ports", [])}
        port = named.get(how["port"], how["port"])
        if "httpGet" in probe:
            url = f"{how.get('scheme', 'http').lower()}://{self.files.ip}:{port}{how.get('path', '')}"
            call = ["curl", "-skf", "-m", "5", "--noproxy", "*", url]
        else:
            call = ["timeout", "5", "bash", "-c", f": </dev/tcp/{self.files.ip}/{port}"]
        line = ["ip", "netns", "exec", self.files.node.name, *call]
        return subprocess.run(line, capture_output=True, check=False).returncode == 0

    def keep_running(self) -> None:
        """Starts, probes and restarts the container until the pod stops."""
        while not self.stopping.is_set():
            self.start()
            self._probe_while_running()
            self.ready = False
            if self.spec.get("restartPolicy", self.pod_spec["restartPolicy"]) != "Always":
                return
            self.stopping.wait(2)

    def _probe_while_running(self) -> None:
        last_passed = time.monotonic()
        while self.running and not self.stopping.is_set():
            probe = self.spec.get("livenessProbe" if self.started else "startupProbe")
            if not probe or self._passes(probe):
                self.started = True
                last_passed = time.monotonic()
            elif time.monotonic() - last_passed > _tolerated_seconds(probe):
                self._send(signal.SIGKILL)
            if self.started:
                self.ready = "readinessProbe" not in self.spec or self._passes(self.spec["readinessProbe"])
            self.stopping.wait(5 if self.ready else 0.5)

    def stop(self, after: list["Container"], deadline: float) -> None:
        """Every container's preStop hook starts at once. Only its SIGTERM waits for the containers in `after`."""
        hook = self.spec.get("lifecycle", {}).get("preStop")
        if hook and self.running and time.monotonic() < deadline:
            self._passes(hook)
        _wait_for(after, deadline)
        self._send(signal.SIGTERM)
        _wait_for([self], deadline)
        while self.running:
            self._send(signal.SIGKILL)
            time.sleep(0.05)


def _tolerated_seconds(probe: Json) -> float:
    return float(probe.get("initialDelaySeconds", 0) + probe["periodSeconds"] * probe["failureThreshold"])


def _wait_for(containers: list[Container], deadline: float) -> None:
    while any(container.running for container in containers) and time.monotonic() < deadline:
        time.sleep(0.05)
