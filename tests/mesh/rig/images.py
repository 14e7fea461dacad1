"""Which local programs an image's name stands for. Nothing is pulled."""

import os
import shutil
import sysconfig
from pathlib import Path

from .node import Image

APPLICATION = Path(__file__).with_name("application.py")
# An image with this in its name holds the last release.
RELEASED = "released"


def program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise FileNotFoundError(f"{name} is not on PATH: run the tests with tests/mesh/run")
    return Path(found)


def envoy() -> Path:
    """The `envoy` on PATH is a Python script that starts this."""
    return Path(sysconfig.get_path("platlib"), "envoy/_bin/envoy")


def istio_source() -> Path:
    return Path(os.environ["ISTIO_SOURCE"])


def released_source() -> Path:
    return Path(os.environ["REGOGATE_RELEASED"])


def _installed(*programs: Path) -> dict[str, Path]:
    return {f"/usr/local/bin/{path.name}": path for path in programs}


def find(name: str, binaries: Path) -> Image:
    """`binaries` holds the regogate and regogate-webhook under test."""
    repository = name.partition(":")[0]
    if "regogate" in repository:
        folder = released_source() / "bin" if RELEASED in repository else binaries
        entrypoint = "regogate-webhook" if repository.endswith("-webhook") else "regogate"
        return Image([entrypoint], _installed(folder / "regogate", folder / "regogate-webhook"), 65532)
    if repository == "openpolicyagent/opa":
        plugin = Path(os.environ.get("OPA_ENVOY") or released_source() / "bin/regogate")
        return Image(["opa"], {"/usr/local/bin/opa": plugin if "-istio" in name else program("opa")}, 1000)
    if repository.endswith("/pilot"):
        return Image(["pilot-discovery"], _installed(program("pilot-discovery")), 1337)
    if repository.endswith("/proxyv2"):
        bootstrap = istio_source() / "tools/packaging/common/envoy_bootstrap.json"
        files = _installed(program("pilot-agent"), envoy())
        return Image(["pilot-agent"], files | {"/var/lib/istio/envoy/envoy_bootstrap_tmpl.json": bootstrap})
    return Image(["python3", "/application.py"], {"/application.py": APPLICATION})
