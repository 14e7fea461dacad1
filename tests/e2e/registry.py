"""The CNCF's registry, which checks tokens, with a token service on a host of its own. `oras` pushes to it."""

import json
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import jwt
from agents import clean_environment
from credentials import CA, DER, b64, issue
from processes import free_port, http_status, tool

USER = "robot"
PASSWORD = "HUSH-password"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


class Registry:
    """Anyone may pull from `public/`. All else needs the password. `tokens` is a `bundling.Server`."""

    def __init__(self, spawn: Any, folder: Path, tokens: Any) -> None:
        self.folder, self.tokens = folder, tokens
        self.host = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.host}"
        self.issuer = issue("tokens", None, CA)
        tokens.answer = self.grant
        (folder / "issuer.pem").write_text(self.issuer.pem)
        token = {"realm": f"{tokens.url}/token", "service": "registry", "issuer": "tokens"}
        config = {
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": self.host},
            "auth": {"token": token | {"rootcertbundle": str(folder / "issuer.pem")}},
        }
        (folder / "registry.yaml").write_text(json.dumps(config))
        process = spawn([tool("docker-registry"), "serve", folder / "registry.yaml"])
        process.wait_until(lambda: http_status(f"{self.url}/v2/") == 401, "the registry to start")

    def grant(self, handler: Any) -> None:
        shown = handler.headers["authorization"]
        if shown and shown != f"Basic {b64(f'{USER}:{PASSWORD}')}":
            handler.reply(401)
            return
        query = parse_qs(urlsplit(handler.path).query)
        scopes = [scope.split(":") for scope in query.get("scope", [])]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if shown else ["pull"]}
            for kind, name, actions in scopes
            if shown or name.startswith("public/")
        ]
        now = int(time.time())
        claims = {"iss": "tokens", "aud": query["service"][0], "nbf": now - 60, "exp": now + 3600, "access": access}
        chain = {"x5c": [b64(self.issuer.certificate.public_bytes(DER))]}
        key: Any = self.issuer.key
        handler.reply(200, json.dumps({"token": jwt.encode(claims, key, "ES256", chain), "expires_in": 3600}).encode())

    def oras(self, *arguments: str) -> str:
        command = [tool("oras"), *arguments, "--plain-http", "--username", USER, "--password", PASSWORD]
        environment = clean_environment({"HOME": self.folder})
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def push(self, name: str, tarball: bytes) -> dict[str, Any]:
        """As OPA's documentation does it. Returns the manifest's descriptor."""
        file = f"{uuid.uuid4()}.tar.gz"
        (self.folder / file).write_bytes(tarball)
        (self.folder / "config.json").write_text("{}")
        config = "--config=config.json:application/vnd.oci.image.config.v1+json"
        pushed = json.loads(self.oras("push", f"{self.host}/{name}", config, f"{file}:{LAYER}", "--format=json"))
        return {member: pushed[member] for member in ("mediaType", "digest", "size")}

    def push_index(self, name: str, manifests: list[dict[str, Any]]) -> None:
        index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}
        (self.folder / "index.json").write_text(json.dumps(index))
        self.oras("manifest", "push", f"{self.host}/{name}", "index.json")
