"""Warnings about mistakes from `check` and the sidecar, `--strict` against the real OPA, and what stays OPA's."""

import json
import re
import subprocess

import pytest
from bundling import write
from processes import ROOT, eventually, tool
from sidecar import Envoy, Sidecar, application, config_arguments, policy_arguments

PAGE = (ROOT / "docs/mistakes.md").read_text()


def run(*command, cwd=None) -> subprocess.CompletedProcess:
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60, check=False)


def warnings(sidecar) -> list[tuple[str, str]]:
    lines = [json.loads(line) for line in sidecar.process.output().splitlines()]
    return [(line["line"].rsplit("/", 1)[1], line["msg"]) for line in lines if "line" in line]


def test_check_prints_what_the_page_shows_and_fails_only_when_strict(regogate, tmp_path):
    write(tmp_path, {"policy.rego": re.search(r"```rego\n(.*?)```", PAGE, re.DOTALL)[1]})
    done = run(regogate, "check", "policy.rego", cwd=tmp_path)
    assert done.returncode == 0
    assert f"$ regogate check policy.rego\n{done.stderr}```" in PAGE
    strict = run(regogate, "check", "--strict", "-f", "json", "policy.rego", cwd=tmp_path)
    errors = [(error["code"], error["location"]["row"]) for error in json.loads(strict.stdout)["errors"]]
    assert (strict.returncode, errors) == (1, [("regogate_mistake", 7), ("regogate_mistake", 9)])


@pytest.mark.parametrize("sample", ["policy.rego", "admission", "injector", "nodes", "oidc", "rbac"])
def test_the_samples_pass_a_strict_check(regogate, sample):
    done = run(regogate, "check", "--strict", ROOT / "config" / sample)
    assert (done.returncode, done.stderr) == (0, "")


def test_check_leaves_to_bundles_the_data_that_they_could_supply(regogate, tmp_path):
    policy = "package envoy.authz\nallow if data.envoy.open\nallow if data.users.bob\n"
    write(tmp_path, {"b/policy.rego": policy, "b/.manifest": '{"roots": ["envoy"]}'})
    config = config_arguments(tmp_path, services={"s": {"url": "http://127.0.0.1:1"}}, bundles={"more": {}})

    def missing(*flags):
        done = run(regogate, "check", *flags, tmp_path / "b")
        assert done.returncode == 0, done.stderr
        return re.findall(r"defines ([\w.]+)", done.stderr)

    assert missing() == ["data.envoy.open", "data.users"]
    assert missing("--bundle") == ["data.envoy.open"]
    assert missing(*config) == []


def test_the_sidecar_logs_each_mistake_once_and_spares_a_bundles_roots(spawn, tmp_path):
    rules = 'allow if http.method == "get"\nallow if data.users.bob\nallow if data.open'
    policy = policy_arguments(tmp_path, rules)
    write(tmp_path, {"bundle/.manifest": '{"roots": ["users"]}', "data.json": '{"open": false}'})
    config = config_arguments(tmp_path, bundles={"users": {"resource": f"file://{tmp_path}/bundle"}})
    sidecar = Sidecar(spawn, [*config, *policy, tmp_path / "data.json"])
    method = ("policy.rego:5", 'input.attributes.request.http.method is never "get": use "GET".')
    assert eventually(lambda: warnings(sidecar), "the warning") == [method]

    write(tmp_path, {"next": '{"opne": false}'})
    (tmp_path / "next").rename(tmp_path / "data.json")
    sidecar.process.wait_for_output("data.open")
    assert warnings(sidecar) == [method, ("policy.rego:7", "no rule or data file defines data.open: use data.opne.")]


def test_envoy_drops_just_the_values_that_are_warned_of(spawn, tmp_path):
    rules = """allow := {
        "allowed": http.path == "/",
        "headers": {"x-a": ["1", "2"]},
        "query_parameters_to_set": {"q": ["1", "2"]},
        "response_headers_to_add": {"x-b": ["1", "2"]},
    }"""
    sidecar = Sidecar(spawn, policy_arguments(tmp_path, rules))
    with application() as upstream:
        envoy = Envoy(spawn, tmp_path, sidecar.grpc_port, upstream)
        allowed = envoy.request("GET", "/")
        assert (allowed.upstream_header("x-a"), allowed.upstream()["path"]) == (["2"], "/?q=2")
        assert allowed.headers.get_all("x-b") == ["1", "2"]
        assert envoy.request("GET", "/denied").headers.get_all("x-a") == ["1", "2"]
    sidecar.process.wait_for_output("query_parameters_to_set")
    assert [line for line, _ in warnings(sidecar)] == ["policy.rego:7", "policy.rego:8"]


def test_configmap_names_a_file_that_no_sidecar_would_load(regogate, tmp_path):
    write(tmp_path, {"policy.rego": "package envoy.authz\nallow := true\n", "rbac/DATA.JSON": "{}"})
    done = run(regogate, "configmap", ".", cwd=tmp_path)
    assert done.stderr == "warning: ./rbac/DATA.JSON is left out: write its ending in lower case\n"
    assert done.stdout.endswith("\ndata:\n  policy.rego: |\n    package envoy.authz\n    allow := true\n")


STRICT = [
    "import data.a",
    "import input.a as b\np if a == 1\na := 1",
    "import input",
    "import input\np if input.a",
    "import data.a\np if { a := 1; a == 1 }",
    "import data.a\nf(a) := a",
    "import data.a\np if [1 | a[_]]",
    "import input.a\np if true with a as 1",
    "import data.t as own\nf(_) := 1\np := own.f(1)",
    "f(x) := 1",
    "f(_, _y) := 1",
    "f([x, y]) := x",
    "f(x, x) := 1",
    "default f(x) := 1",
    "f(x) := 1 if false else := x",
    "f(x) := [x | x := 1]",
    'f(x) := $"{x}"',
    "p if { x := 1 }",
    "p if { [x, _] := [1, 2] }",
    "p if { x = 1 }",
    "p if { some k, v in [1] }",
    "p[x] := y if { x := 1; y := 2 }",
    "p := [x | x := 1] if { x := 2 }",
    "p if { x := 1; [x | true] }",
    "p if { x := 1; [y | y := x; x := 2] }",
    "p if every x in [1] { y := x }",
    "p if { x := 1; true with input as x }",
    "import future.keywords.not\np if not { x := 1 }",
    "p { any([true]) }",
    "p { any([true]) }\nany(x) = x",
    "p { input := 1; input }",
    "data { true }",
    "import data.a\nimport input.a\np { a }",
]


@pytest.mark.parametrize("rules", STRICT)
def test_strict_refuses_what_opa_does(regogate, tmp_path, rules):
    write(tmp_path, {"t.rego": f"package t\n{rules}\n"})
    version = ["--v0-compatible"] if re.search(r"^\w+ \{", rules, re.MULTILINE) else []
    ours, opas = (run(program, "check", "--strict", *version, tmp_path) for program in (regogate, tool("opa")))
    assert ours.returncode == opas.returncode, ours.stderr + opas.stderr


def test_each_command_and_flag_of_opas_works_or_is_named_as_opas(regogate):
    def said(*arguments):
        return run(regogate, *arguments).stderr

    commands = re.findall(r"^  (\w+)  +[A-Z]", run(tool("opa"), "--help").stdout, re.MULTILINE)
    shared = {"check", "eval", "run", "test"}
    assert shared | {"fmt", "build", "bench"} < set(commands)
    for command in set(commands) - shared - {"completion", "help", "version"}:
        assert re.fullmatch(rf"error: `{command}` is OPA's command.*\n", said(command, "policy.rego"))
    for command in shared:
        listed = run(tool("opa"), command, "--help").stdout.split("\nFlags:\n")[1]
        flags = [
            flag for pair in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", listed, re.MULTILINE) for flag in pair if flag
        ]
        assert len(flags) > 10
        for flag in flags:
            # With --help after it, a flag that is known runs nothing.
            assert f"unexpected argument '{flag}'" not in said(command, flag, "--help")
    assert re.fullmatch(r"error: --schema is a flag of OPA's .*\n", said("check", "--schema=s.json", "."))
    assert "unexpected argument" in said("check", "--shcema", ".")
