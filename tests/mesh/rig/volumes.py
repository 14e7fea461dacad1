"""A pod's volumes, filled from the API server and swapped in the kubelet's steps."""

import base64
import re
import shutil
import time
from pathlib import Path

from .node import NODE_IP, Json, Node

Files = dict[str, bytes]


class PodFiles:
    """What a pod's containers see of the pod and of the objects that it names."""

    def __init__(self, node: Node, manifest: Json, ip: str, folder: Path) -> None:
        self.node = node
        self.manifest = manifest
        self.ip = ip
        self.folder = folder
        self.namespace: str = manifest["metadata"]["namespace"]
        self.mounted: dict[str, Files] = {}

    def field(self, path: str) -> str:
        """As the downward API gives it."""
        status = {"status.podIP": self.ip, "status.podIPs": self.ip, "status.hostIP": NODE_IP}
        known = status | {"spec.nodeName": self.node.name}
        parsed = re.fullmatch(r"(\w+)\.(\w+)(?:\['(.*)'\])?", path)
        assert parsed, path
        part, name, key = parsed.groups()
        value = known.get(path) or self.manifest[part].get(name, {})
        if not isinstance(value, dict):
            return str(value)
        if key:
            return str(value.get(key, ""))
        return "\n".join(f'{name}="{_escaped(text)}"' for name, text in value.items())

    def of(self, source: Json, held: Files) -> Files:
        """A volume's files. Raises LookupError while an object that it needs is missing."""
        if "projected" in source:
            parts = [self.of(part, held) for part in source["projected"]["sources"]]
            return {name: content for part in parts for name, content in part.items()}
        if "downwardAPI" in source:
            items = [item for item in source["downwardAPI"]["items"] if "fieldRef" in item]
            return {item["path"]: self.field(item["fieldRef"]["fieldPath"]).encode() for item in items}
        if token := source.get("serviceAccountToken"):
            return {token["path"]: held.get(token["path"]) or self._token(token.get("audience"))}
        kind = "configMap" if "configMap" in source else "secret"
        return self._object(kind, source[kind])

    def _token(self, audience: str | None) -> bytes:
        metadata = self.manifest["metadata"]
        bound = {"kind": "Pod", "apiVersion": "v1", "name": metadata["name"], "uid": metadata["uid"]}
        wanted = {"audiences": [audience] if audience else [], "boundObjectRef": bound}
        account = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{self.manifest['spec']['serviceAccountName']}"
        issued = self.node.api("POST", f"{account}/token", {"spec": wanted}) or {}
        return str(issued["status"]["token"]).encode()

    def _object(self, kind: str, wanted: Json) -> Files:
        name = wanted.get("name") or wanted["secretName"]
        found = self.node.api("GET", f"/api/v1/namespaces/{self.namespace}/{kind.lower()}s/{name}")
        if found is None:
            if wanted.get("optional"):
                return {}
            raise LookupError(name)
        encoded = found.get("data" if kind == "secret" else "binaryData", {})
        files = {key: text.encode() for key, text in found.get("data", {}).items()}
        files |= {key: base64.b64decode(text) for key, text in encoded.items()}
        return {item["path"]: files[item["key"]] for item in wanted["items"]} if "items" in wanted else files

    def mount(self) -> bool:
        """Brings every volume up to date. False while an object is missing."""
        for volume in self.manifest["spec"].get("volumes", []):
            root = self.folder / volume["name"]
            root.mkdir(parents=True, exist_ok=True)
            root.chmod(0o777)
            if "emptyDir" in volume:
                continue
            try:
                files = self.of(volume, self.mounted.get(volume["name"], {}))
            except LookupError:
                return False
            if files != self.mounted.get(volume["name"]):
                _swap(root, files)
                self.mounted[volume["name"]] = files
        return True


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _swap(root: Path, files: Files) -> None:
    """Replaces a volume's files at once, behind the `..data` link."""
    old = (root / "..data").resolve() if (root / "..data").exists() else None
    new = root / f"..{time.time_ns()}"
    new.mkdir()
    for name, content in files.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_bytes(content)
    (root / "..data_tmp").symlink_to(new.name)
    (root / "..data_tmp").rename(root / "..data")
    wanted = {name.split("/")[0] for name in files}
    present = {entry.name for entry in root.iterdir() if not entry.name.startswith("..")}
    for name in wanted - present:
        (root / name).symlink_to(f"..data/{name}")
    for name in present - wanted:
        (root / name).unlink()
    if old:
        shutil.rmtree(old)
