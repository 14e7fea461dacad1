"""regogate and the real OPA under one configuration, so that a test can hold both to the same behaviour."""

import json
import os
from pathlib import Path
from typing import Any

from processes import binary, free_port, http_status, tool
from sidecar import request

PROGRAMS = ["regogate", "opa"]
# With one of the machine's own, a test could reach a real cloud.
CLOUD_VARIABLES = ("AWS_", "IDENTITY_", "GCE_", "MINIO_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")

Json = dict[str, Any]


def clean_environment(variables: dict[str, Any]) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(CLOUD_VARIABLES)}
    return kept | {name: str(value) for name, value in variables.items()}


def polling_config(program: str, service: Json, polling: Json | None = None, **bundle: Any) -> Json:
    """Has `program` ask for the bundle `authz` as often as it can."""
    delay = 1 if program == "opa" else 0.1
    polling = {"min_delay_seconds": delay, "max_delay_seconds": delay, **(polling or {})}
    return {"services": {"main": service}, "bundles": {"authz": {"service": "main", "polling": polling, **bundle}}}


class Agent:
    """`PROGRAM run --server`, once it answers. If OPA_ENVOY names OPA's Envoy plugin, that stands for `opa`."""

    def __init__(
        self, program: str, spawn: Any, folder: Path, config: Json, *arguments: Any, variables: Json | None = None
    ) -> None:
        self.port = free_port()
        path = binary(program) if program == "regogate" else os.environ.get("OPA_ENVOY")
        if path:
            config = config | {"plugins": {"envoy_ext_authz_grpc": {"addr": f"127.0.0.1:{free_port()}"}}}
        file = folder / f"config-{self.port}.json"
        file.write_text(json.dumps({"status": {"console": True}, **config}))
        flags = ["--skip-version-check", f"--addr=http://127.0.0.1:{self.port}", f"--config-file={file}", *arguments]
        environment = clean_environment({"HOME": folder, "TMPDIR": folder, **(variables or {})})
        self.process = spawn([path or tool("opa"), "run", "--server", *flags], env=environment, cwd=folder)
        self.process.wait_until(lambda: http_status(f"http://127.0.0.1:{self.port}/health"), "an answer")

    def data(self, path: str) -> Any:
        reply = request(self.port, "GET", f"/v1/data/{path}")
        return json.loads(reply.body).get("result") if reply.status == 200 else None

    def bundle_status(self) -> Json:
        reply = request(self.port, "GET", "/v1/status")
        status: Json = (
            (json.loads(reply.body)["result"].get("bundles") or {}).get("authz", {}) if reply.status == 200 else {}
        )
        return status

    def wait_for(self, revision: str) -> None:
        """As the data of `bundling.files_of` gives it."""
        self.process.wait_until(lambda: self.data("access/revision") == revision, f"revision {revision}")

    def wait_for_error(self, text: str = "") -> None:
        def has_failed() -> bool:
            status = self.bundle_status()
            return "code" in status and text in status["message"]

        self.process.wait_until(has_failed, f"{text!r} in the bundle's status")

    def all_that_it_tells(self) -> str:
        return str(self.process.output()) + json.dumps(self.bundle_status())
