"""Flags and manifests choose Rego v2 as they do in OPA, and a changed `not` draws a warning."""

import json
import subprocess

import pytest
from processes import tool
from sidecar import Sidecar, policy_arguments

# True under the new `not`, and undefined under the old.
NEGATION = 'not startswith(input.parsed_query.missing[0], "a")'


def evaluate(program, folder, *arguments):
    done = subprocess.run([program, "eval", *arguments], cwd=folder, capture_output=True, check=False)
    printed = json.loads(done.stdout)
    return "refused" if "errors" in printed else printed["result"][0]["expressions"][0]["value"]


@pytest.mark.parametrize(
    ("manifest", "flags", "read_as_v2"),
    [
        ({}, [], []),
        ({}, ["--compatible=v2"], ["a", "b"]),
        ({}, ["--compatible=v2", "--compatible=v1"], []),
        ({"rego_version": 2}, [], ["a", "b"]),
        ({"rego_version": 1}, ["--compatible", "v2"], []),
        ({"file_rego_versions": {"/in/a.rego": 2}}, [], ["a"]),
        ({"rego_version": 2, "file_rego_versions": {"**a.rego": 1, "/in/a*": 2}}, [], ["b"]),
        ({"rego_version": 3}, [], None),
        ({"rego_version": "2"}, [], None),
    ],
)
def test_each_file_gets_opas_version(regogate, tmp_path, manifest, flags, read_as_v2):
    (tmp_path / "bundle/in").mkdir(parents=True)
    (tmp_path / "bundle/.manifest").write_text(json.dumps(manifest))
    for name in "ab":
        (tmp_path / f"bundle/in/{name}.rego").write_text(f'package t\nv2 contains "{name}" if {NEGATION}')
    for program in (tool("opa"), regogate):
        answer = evaluate(program, tmp_path, *flags, "-b", "bundle", "data.t.v2")
        assert answer == ("refused" if read_as_v2 is None else read_as_v2), program


@pytest.mark.parametrize("flag", ["--compatible=v2", "--v2-compatible"])
def test_the_flag_covers_queries_and_the_server(regogate, spawn, tmp_path, flag):
    assert evaluate(regogate, tmp_path, flag, "false or true") is True
    sidecar = Sidecar(spawn, [flag, *policy_arguments(tmp_path, f"allow if false or {NEGATION}")])
    assert sidecar.check().status.code == 0


def test_a_changed_not_is_named_by_check_and_in_the_log(regogate, spawn, tmp_path):
    arguments = policy_arguments(tmp_path, f"import future.keywords\nallow if {NEGATION}\nother if not input.a")
    [policy] = tmp_path.rglob("*.rego")
    line = next(number for number, text in enumerate(policy.read_text().splitlines(), 1) if NEGATION in text)
    checked = subprocess.run([regogate, "check", policy], capture_output=True, text=True, check=True)
    [warning] = checked.stderr.splitlines()
    assert warning.startswith(f"warning: {policy}:{line}: `import future.keywords` changes the meaning")
    Sidecar(spawn, arguments).process.wait_for_output(f"{policy.name}:{line}")
