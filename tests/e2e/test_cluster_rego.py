"""The `test_` rules of the Rego that is shipped for clusters, in regogate and in OPA."""

import re
import subprocess

import pytest
from processes import ROOT, tool


@pytest.mark.parametrize("folder", ["admission", "nodes", "rbac"])
def test_the_shipped_tests_pass(regogate, folder):
    path = ROOT / "config" / folder
    count = sum(len(re.findall("(?m)^test_", file.read_text())) for file in path.glob("*_test.rego"))
    assert count > 0
    for program in [regogate, tool("opa")]:
        command = [program, "test", "--timeout=60s", *(["--v0-compatible"] if folder == "admission" else []), path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0 and f"PASS: {count}/{count}" in done.stdout, done.stdout + done.stderr


def test_roles_are_aggregated_and_indexed_at_load(regogate):
    command = [regogate, "check", "--plan", ROOT / "config/rbac"]
    plan = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    for rule in ["aggregation.rules", "roles.rules", "roles.bound"]:
        assert re.search(rf"data\.kubernetes\.{rule}\s+computed once, at load", plan), plan
