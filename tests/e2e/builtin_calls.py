"""Calls builtins in both regogate and the real OPA."""

import json
import subprocess

from processes import tool


def answers(program, calls, folder):
    """For each [builtin, *arguments], a list of its value, or an empty one if it is undefined."""
    rules = ["package calls", "results := [run(call) | some call in input]"]
    for name, count in {call[0]: len(call) - 1 for call in calls}.items():
        arguments = ", ".join(f"call[{position + 1}]" for position in range(count))
        rules.append(f'run(call) := [value | value := {name}({arguments})] if call[0] == "{name}"')
    (folder / "calls.rego").write_text("\n".join(rules))
    (folder / "input.json").write_text(json.dumps(calls))
    command = [program, "eval", "--format=json", "-d", "calls.rego", "-i", "input.json", "data.calls.results"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done
    return json.loads(done.stdout)["result"][0]["expressions"][0]["value"]


def assert_same(calls, regogate, folder):
    calls = list(calls)
    wanted = answers(tool("opa"), calls, folder)
    assert any(wanted)
    found = zip(calls, wanted, answers(regogate, calls, folder), strict=True)
    assert [(call, opa, ours) for call, opa, ours in found if opa != ours] == []
