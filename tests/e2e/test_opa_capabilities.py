"""regogate has all that the pinned OPA says it has. A failure names what is missing."""

import subprocess

import pytest
from opa_capabilities import SIGNATURES, capabilities, signatures
from processes import tool

LACKING_BUILTINS = {"rego.parse_module": "it gives OPA's own syntax tree, which our parser does not build"}
# These are syntax, or what OPA rewrites syntax to. No policy calls them by name.
SYNTAX = ("assign", "eq", "internal.print", "internal.template_string", "internal.test_case")
# For each feature, the files of a bundle that needs it.
FEATURES = {
    "keywords_in_refs": {"p.rego": "package p\na := input.if.not.package"},
    "rego_v1": {"p.rego": "package p\na contains 1 if true"},
    "rego_v2": {"p.rego": "package p\na if input.b or input.c", ".manifest": '{"rego_version": 2}'},
    "rego_v2_import": {"p.rego": "package p\nimport rego.v2\na if input.b and input.c"},
    "template_strings": {"p.rego": 'package p\na := $"{input.b}"'},
}


@pytest.fixture
def loads(tmp_path_factory):
    def loads(program, files: dict[str, str]) -> bool:
        folder = tmp_path_factory.mktemp("bundle")
        for name, text in files.items():
            (folder / name).write_text(text)
        return subprocess.run([program, "check", "--bundle", folder], capture_output=True, check=False).returncode == 0

    return loads


def test_signatures_are_opas():
    """record_opa_answers.py writes the file anew."""
    assert SIGNATURES.read_text().splitlines() == signatures().splitlines()


def test_no_builtin_is_lacking(regogate, loads):
    def policy(builtin) -> dict[str, str]:
        arguments = ", ".join("input" for _ in builtin["decl"].get("args", []))
        # Only Rego v0 has the deprecated ones.
        return {"p.rego": f"package p\na {{ {builtin['name']}({arguments}) }}"}

    builtins = [builtin for builtin in capabilities()["builtins"] if builtin["name"] not in SYNTAX]
    assert {builtin["name"] for builtin in builtins if not loads(regogate, policy(builtin))} == LACKING_BUILTINS.keys()


def test_no_future_keyword_is_lacking(regogate, loads):
    def policy(keyword: str) -> dict[str, str]:
        return {"p.rego": f"package p\nimport future.keywords.{keyword}"}

    assert not loads(regogate, policy("made_up"))
    assert [keyword for keyword in capabilities()["future_keywords"] if not loads(regogate, policy(keyword))] == []


def test_no_feature_is_lacking(regogate, loads):
    features = capabilities()["features"]
    assert [feature for feature in features if feature not in FEATURES] == [], "write a bundle that needs each"
    assert [feature for feature in features if not loads(tool("opa"), FEATURES[feature])] == []
    assert [feature for feature in features if not loads(regogate, FEATURES[feature])] == []
