"""What the pinned OPA says that it can do, and its builtins' types in the notation of signatures.txt."""

import json
import subprocess
from functools import cache
from typing import Any

from processes import ROOT, tool

SIGNATURES = ROOT / "crates/rego/src/builtins/signatures.txt"
# OPA calls these nondeterministic because a schema may name a URL or a file. Here that stops the evaluation.
PURE_HERE = ("json.match_schema", "json.verify_schema")
# OPA does not, though they read the clock.
VARYING_HERE = ("crypto.x509.parse_and_verify_certificates", "crypto.x509.parse_and_verify_certificates_with_options")

Json = dict[str, Any]


@cache
def capabilities() -> Json:
    listing = subprocess.run([tool("opa"), "capabilities", "--current"], capture_output=True, check=True).stdout
    parsed: Json = json.loads(listing)
    return parsed


def is_varying(builtin: Json) -> bool:
    """Whether it can give different results for the same arguments."""
    name = builtin["name"]
    return name in VARYING_HERE or (bool(builtin.get("nondeterministic")) and name not in PURE_HERE)


def enclosed(opening: str, parts: list[str], closing: str) -> str:
    return opening + ", ".join(parts) + closing if parts else ""


def notation(declared: Json) -> str:
    kind: str = declared["type"]
    fixed = declared.get("static", [])
    others = [declared["dynamic"]] if "dynamic" in declared else []
    match kind:
        case "any" if "of" in declared:
            return "|".join(map(notation, declared["of"]))
        case "set":
            return f"set[{notation(declared['of'])}]"
        case "array":
            fixed_types = [notation(item) for item in fixed]
            other_types = [notation(item) for item in others]
        case "object":
            fixed_types = [f"{member['key']}: {notation(member['value'])}" for member in fixed]
            other_types = [f"{notation(member['key'])}: {notation(member['value'])}" for member in others]
        case _:
            return kind
    return kind + enclosed("<", fixed_types, ">") + enclosed("[", other_types, "]")


def signature(builtin: Json) -> str:
    declared = builtin["decl"]
    words = [f"{builtin['name']}({', '.join(map(notation, declared.get('args', [])))})"]
    if "result" in declared:
        words.append(notation(declared["result"]))
    if builtin.get("deprecated"):
        words.append("deprecated")
    if is_varying(builtin):
        words.append("varying")
    return " ".join(words)


def signatures() -> str:
    """What signatures.txt has to hold."""
    return "".join(signature(builtin) + "\n" for builtin in capabilities()["builtins"])
