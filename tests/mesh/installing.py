"""Installing regogate in the mesh, by the chart or by following a page of the manual."""

import contextlib
import json
import re
import shlex
import textwrap

import yaml
from processes import ROOT
from rig.node import until
from workloads import ONLY_GET, PROTECTED, Namespace, manifest, template

HOME = "regogate-system"
CHART = ROOT / "deploy/chart"


class Release:
    def __init__(self, mesh, name):
        self.mesh = mesh
        self.name = name
        self.home = Namespace(mesh, {}, HOME)

    def install(self, values=None, chart=CHART, flags=""):
        """Installs or upgrades, names the providers that Helm prints, and waits until only the new pods answer."""
        command = f"helm upgrade --install {self.name} {chart} -n {HOME} -f- --wait {flags}"
        notes = self.mesh.shell(command, json.dumps(values or {})).stdout
        self.mesh.configure(yaml.safe_load(re.search(r"extensionProviders:\n( .*\n)+", notes)[0]))
        self.wait()

    def wait(self):
        self.home.kubectl("rollout status deployment --timeout=3m")
        until(lambda: not self.stopping_pods(), "the old pods to go", pause=0.3)
        trial = Namespace(self.mesh, PROTECTED)
        pod = json.dumps(manifest("Pod", "trial", template("trial")["spec"]))
        create = "create --dry-run=server -ojson -f-"
        until(lambda: "opa-istio" in trial.kubectl(create, pod, check=False).stdout, "injection", pause=0.3)
        until(lambda: trial.policy(ONLY_GET, check=False).returncode == 0, "validation", pause=0.3)
        trial.remove()

    def stopping_pods(self):
        """Asks the API server: the kubelet may not know yet that a pod was deleted."""
        pods = json.loads(self.home.kubectl("get pods -ojson").stdout)["items"]
        return [pod for pod in pods if "deletionTimestamp" in pod["metadata"]]

    def remove(self):
        self.mesh.shell(f"helm uninstall {self.name} -n {HOME} --ignore-not-found")
        self.home.kubectl("delete pods,configmaps,secrets --all --force --grace-period=0")
        self.mesh.configure({"extensionProviders": []})


@contextlib.contextmanager
def releasing(mesh, name="regogate"):
    release = Release(mesh, name)
    try:
        yield release
    finally:
        release.remove()


def blocks(page, language):
    """The page's code blocks in that language."""
    found = re.findall(
        rf"^( *)```{language}\n(.*?)^\1```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return [textwrap.dedent(text) for _, text in found]


def follow(mesh, block):
    """Runs a block as it is written, but for what needs a Docker engine. The rig has every image."""
    lines = [line for line in block.splitlines() if not line.startswith("docker ")]
    return mesh.shell("\n".join(lines))


def follow_exec(mesh, line):
    """What a `kubectl -n NAMESPACE exec POD -- COMMAND` line prints. The stand-in kubelet serves no exec."""
    kubectl, _, namespace, verb, pod, _, *command = shlex.split(line, comments=True)
    assert (kubectl, verb) == ("kubectl", "exec"), line
    return mesh.pod(namespace, pod).main[0].run(*command).stdout.strip()
