"""`eval`, `check` and `test` take the real OPA's arguments, and print its JSON."""

import json
import subprocess

import pytest
from processes import tool

POLICY = """package t

test_only_data_json_is_read if {
    data.kept == 1
    not data.other
}

test_cases[name] if {
    some name in ["a", "b"]
    name == "a"
}

test_no_cases[name] := false if some name in []

test_prints if print("seen")
"""


def run(program, arguments, folder):
    done = subprocess.run([program, *arguments], cwd=folder, input=b"data.kept", capture_output=True, check=False)
    printed = json.loads(done.stdout or "null")
    if arguments[0] == "test":
        printed = {
            result["name"]: result | {"duration": 0, "location": result["location"]["row"]} for result in printed
        }
    return done.returncode, printed


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("eval -b bundle data.t", 0),
        ("eval -b bundle --stdin", 0),
        ("eval -b bundle --fail data.other", 1),
        ("check -b bundle -m 5", 0),
        ("test -b bundle -f json -p 1", 2),
        ("test bundle -f json", 2),
    ],
)
def test_a_command_answers_as_opa(regogate, tmp_path, command, code):
    (tmp_path / "bundle").mkdir()
    for name, text in [("t.rego", POLICY), ("data.json", '{"kept": 1}'), ("other.json", '{"other": 1}')]:
        (tmp_path / "bundle" / name).write_text(text)
    ours = run(regogate, command.split(), tmp_path)
    assert ours == run(tool("opa"), command.split(), tmp_path)
    assert ours[0] == code
