"""The `test_` rules of the Rego that is shipped for clusters, in regogate and in OPA."""

import re
import shutil
import subprocess

import pytest
from processes import ROOT, tool
from sidecar import Sidecar

FAILING = 'regogate_policy_failing_test{test="data.kubernetes.validity.test_roles_and_bindings_are_valid"}'


@pytest.mark.parametrize("folder", ["admission", "nodes", "rbac"])
def test_the_shipped_tests_pass(regogate, folder):
    path = ROOT / "config" / folder
    count = sum(len(re.findall("(?m)^test_", file.read_text())) for file in path.glob("*.rego"))
    assert count > 0
    for program in [regogate, tool("opa")]:
        command = [program, "test", "--timeout=60s", *(["--v0-compatible"] if folder == "admission" else []), path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        # Each case of a test counts as one.
        passed = re.search(r"PASS: (\d+)/\1$", done.stdout)
        assert done.returncode == 0 and passed and int(passed[1]) >= count, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("roles", "fault"),
    [
        ("items: [{kind: ClusterRole, rules: []}]", "ClusterRole has no metadata.name"),
        ("{kind: ClusterRole, metadata: {name: a}}", "a lone ClusterRole is not loaded"),
    ],
)
def test_a_sidecar_reports_a_faulty_roles_file(spawn, regogate, tmp_path, roles, fault):
    folder = shutil.copytree(ROOT / "config/rbac", tmp_path / "rbac")
    (folder / "roles.yaml").write_text(roles)
    sidecar = Sidecar(spawn, ["--set=plugins.envoy_ext_authz_grpc.path=istio/authz/allow", folder])
    assert sidecar.metrics()[FAILING] == 1
    assert fault in sidecar.process.output()


def test_roles_are_aggregated_and_indexed_at_load(regogate):
    command = [regogate, "check", "--plan", ROOT / "config/rbac"]
    plan = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    for rule in ["aggregation.rules", "roles.rules", "roles.bound"]:
        assert re.search(rf"data\.kubernetes\.{rule}\s+computed once, at load", plan), plan
