"""One mesh for all the tests. Each file installs regogate in it afresh."""

import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from installing import releasing
from processes import ROOT, binary
from rig.mesh import running
from workloads import MESHED, PROTECTED, Namespace, Store


@pytest.fixture(scope="session")
def mesh():
    # So that the namespaces and their processes are removed when the run is cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="mesh") as name:
        folder = Path(name)
        # Copies, so that a build meanwhile does not change what runs.
        (folder / "bin").mkdir()
        for program in ("regogate", "regogate-webhook", "kubectl-regogate"):
            shutil.copy(binary(program), folder / "bin")
        (folder / "deploy").symlink_to(ROOT / "deploy")
        with running(folder, folder / "bin") as started:
            yield started


@pytest.fixture(scope="module")
def release(mesh):
    """The chart with its defaults."""
    with releasing(mesh) as installed:
        installed.install()
        yield installed


def _namespaces(mesh):
    made = []

    def make(labels=PROTECTED, name=None):
        made.append(Namespace(mesh, labels, name))
        return made[-1]

    yield make
    for namespace in made:
        namespace.remove()


@pytest.fixture
def namespace(mesh):
    """namespace(labels) makes one that is removed when the test ends."""
    yield from _namespaces(mesh)


@pytest.fixture(scope="module")
def lasting_namespace(mesh):
    yield from _namespaces(mesh)


@pytest.fixture(scope="module")
def store(lasting_namespace):
    return Store(lasting_namespace(MESHED))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows the end of each running container's log beside a failure."""
    report = yield
    if report.failed and (mesh := item.funcargs.get("mesh")):
        for pod in list(mesh.pods.values())[-12:]:
            for name, container in pod.containers.items():
                if name != "istio-init" and (output := container.output()):
                    report.sections.append((f"{pod.namespace}/{pod.name} {name}", output[-1200:]))
    return report
