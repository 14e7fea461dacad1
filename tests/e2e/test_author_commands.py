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


COVERED = """package p

default allow := false

allow if {
    input.method == "GET"
    some role in input.roles
    lower(role) == "admin"
}

allow if {
    input.method == "POST"
    not blocked
}

blocked if input.user == "eve"

names := {"a",
    "b"}

deny contains message if {
    some position
    input.sizes[position] > 3
    message := sprintf("%v", [position])
}

sign(x) := 1 if {
    x > 1
} else := 2 if {
    x < 0
} else := 3

in_range if {
    every size in input.sizes {
        size > 0
        size < 100
    }
    large := [size |
        some size in input.sizes
        size > 1
    ]
    count(large) > 0
}

unused(x) := upper(x)

kind("a", _) if input.a

kind("b", [x]) if x
"""
COVERING = """package p_test

import data.p

test_get if p.allow with input as {"method": "GET", "roles": ["Admin"]}

test_put if not p.allow with input as {"method": "PUT"}

test_sizes if {
    p.sign(-1) == 2
    not p.kind("b", [false])
    p.in_range with input.sizes as [1, 2]
    count(p.deny) == 0 with input.sizes as [1]
}
"""


def command(program, folder, *arguments):
    return subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, check=False)


def by_line(report):
    """OPA also lists the parts of an expression as ranges of their own, which adds no line."""
    for file in report["files"].values():
        for kind in {"covered", "not_covered"} & file.keys():
            file[kind] = {row for one in file[kind] for row in range(one["start"]["row"], one["end"]["row"] + 1)}
    return report


def test_coverage_is_opas(regogate, tmp_path):
    (tmp_path / "p.rego").write_text(COVERED)
    (tmp_path / "p_test.rego").write_text(COVERING)

    def both(*flags):
        return [command(program, tmp_path, "test", *flags, ".") for program in (regogate, tool("opa"))]

    ours, opas = (json.loads(done.stdout) for done in both("--coverage"))
    inexact = [one for one in ours["files"]["p.rego"]["covered"] if one not in opas["files"]["p.rego"]["covered"]]
    assert [COVERED.splitlines()[one["start"]["row"] - 1] for one in inexact] == ["} else := 2 if {"]
    assert by_line(ours) == by_line(opas)
    assert 50 < ours["coverage"] < 90

    for flags, code in [(["--threshold=90", "-v"], 2), (["--threshold=50"], 0), (["--threshold=101"], 1)]:
        ours, opas = both(*flags)
        assert (ours.returncode, ours.stderr) == (opas.returncode, opas.stderr)
        assert ours.returncode == code
    (tmp_path / "q.rego").write_text("package q\ntest_fails if false\n")
    assert [done.returncode for done in both("-c")] == [1, 1]


def test_a_failed_test_shows_its_line_and_values(regogate, tmp_path):
    (tmp_path / "p.rego").write_text(COVERED)
    tests = """package p
test_reader if {
    request := {"method": "GET", "roles": ["Reader"]}
    allow with input as request
}
test_signs[name] if {
    some name, case in {"good": [5, 1], "bad": [0, 2], "fine": [-1, 2]}
    sign(case[0]) == case[1]
}
"""
    (tmp_path / "p_test.rego").write_text(tests)
    done = command(regogate, tmp_path, "test", ".")
    assert done.returncode == 2
    for shown in [
        "p_test.rego:4: data.p.test_reader failed at: allow with input as request\n",
        'p.rego:8: data.p.allow failed at: lower(role) == "admin"\n',
        'lower(role) is "reader"\n',
        "p_test.rego:8: data.p.test_signs failed at: sign(case[0]) == case[1]\n",
        "sign(case[0]) is 3\n",
    ]:
        assert shown in done.stdout


@pytest.mark.parametrize("flag", ["--show-builtin-errors", "--strict-builtin-errors"])
@pytest.mark.parametrize(("query", "count"), [("data.e.inverses", 2), ("data.e.typed", 1), ("data.e.indexed", 0)])
def test_builtin_errors_are_where_opa_finds_them(regogate, tmp_path, flag, query, count):
    rules = """package e
inverses := [y | some x in ["a", 1, "0"]; y := 1 / to_number(x)]
typed := lower(input.n)
indexed if { to_number(input.text) > 0; input.n == 2 }
indexed if input.n == 1
"""
    (tmp_path / "e.rego").write_text(rules)
    (tmp_path / "input.json").write_text('{"n": 1, "text": "a"}')

    def answer(program):
        done = command(program, tmp_path, "eval", flag, "-d", "e.rego", "-i", "input.json", query)
        printed = json.loads(done.stdout)
        errors = [(one["code"], one["location"], one["message"].split(":")[0]) for one in printed.get("errors", [])]
        return done.returncode, printed.get("result"), errors

    ours = answer(regogate)
    assert ours == answer(tool("opa"))
    assert len(ours[2]) == (count if flag == "--show-builtin-errors" else min(count, 1))
