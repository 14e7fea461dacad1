"""Istio in the cluster."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from .cluster import Cluster
from .images import istio_source
from .node import Json

# These turn off the filters that only Istio's own build of Envoy has.
STOCK_ENVOY = {
    "telemetry": {"enabled": False},
    "pilot": {
        "autoscaleEnabled": False,
        "env": {"PILOT_ENABLE_METADATA_EXCHANGE": "false", "PILOT_ENABLE_ALPN_FILTER": "false"},
    },
}
MESH_CONFIG = "/api/v1/namespaces/istio-system/configmaps/istio"


class Mesh(Cluster):
    def install_istio(self) -> None:
        charts = istio_source() / "manifests/charts"
        gateway_api = istio_source() / "tests/integration/pilot/testdata/gateway-api-crd.yaml"
        script = f"""
            kubectl apply --server-side -f {gateway_api}
            helm install istio-base {charts}/base -n istio-system --create-namespace
            helm install istiod {charts}/istio-control/istio-discovery -n istio-system -f- --wait
        """
        self.shell(script, json.dumps(STOCK_ENVOY))

    def configuration(self) -> Json:
        stored = self.api("GET", MESH_CONFIG)
        assert stored
        return dict(yaml.safe_load(stored["data"]["mesh"]))

    def configure(self, settings: Json) -> None:
        """Replaces top-level keys of the mesh configuration, as `kubectl edit configmap istio` would."""
        edited = self.configuration() | settings
        assert self.api("PATCH", MESH_CONFIG, {"data": {"mesh": yaml.safe_dump(edited)}})


@contextlib.contextmanager
def running(folder: Path, binaries: Path) -> Iterator[Mesh]:
    """`binaries` holds regogate, regogate-webhook and kubectl-regogate."""
    mesh = Mesh(folder, binaries)
    try:
        mesh.start()
        mesh.install_istio()
        yield mesh
    finally:
        mesh.stop()
