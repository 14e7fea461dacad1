"""Every pure builtin gives the real OPA's answers on generated arguments.

BUILTIN_SEED and BUILTIN_CALLS (for each builtin) make another or a longer round.
"""

import json
import os
import subprocess
from decimal import Decimal

from builtin_arguments import Arguments, rego
from opa_capabilities import capabilities, is_varying
from processes import tool

SEED = os.environ.get("BUILTIN_SEED", "0")
CALLS = int(os.environ.get("BUILTIN_CALLS", "60"))
REFUSED = ("rego.",)
SYNTAX = ("assign", "eq", "print", "walk", "internal.print", "internal.template_string", "internal.test_case")
# These need keys and certificates, which test_crypto_against_opa.py makes.
ELSEWHERE = ("io.jwt.", "crypto.x509.", "crypto.parse_private_keys")
BATCH = 1500


def answers(program, calls, folder):
    """For each call [its type, its value], [] if it is undefined, or the reason why the program stopped."""
    rules = ["package calls"]
    names = list(dict.fromkeys(name for name, _ in calls))
    for position, name in enumerate(names):
        lists = [arguments for called, arguments in calls if called == name]
        call = f"{name}({', '.join(f'a[{n}]' for n in range(len(lists[0])))})"
        # OPA keeps the text that to_number read, and cannot print one like `.5` until it has computed with it.
        call += " * 1" if name == "to_number" else ""
        # object.get hides the arguments' types from the checks at load.
        rules.append(f"arguments{position} := object.get({{}}, 0, {rego(lists)})")
        rules.append(f"r{position} := [[[type_name(v), v] | v := {call}] | some a in arguments{position}]")
    rules.append(f"results := [{', '.join(f'r{position}' for position in range(len(names)))}]")
    (folder / "calls.rego").write_text("\n".join(rules))
    command = [program, "eval", "--format=json", "-d", "calls.rego", "data.calls.results"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)
    if done.returncode == 0:
        results = json.loads(done.stdout, parse_float=Decimal)["result"][0]["expressions"][0]["value"]
        return [found[0] if found else [] for of_builtin in results for found in of_builtin]
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert '"rego_' not in output, output[:2000]
    if len(calls) == 1:
        return [" ".join(output.split())[:200]]
    half = len(calls) // 2
    return answers(program, calls[:half], folder) + answers(program, calls[half:], folder)


def same(left, right):
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def settled(name, answer):
    """OPA reports an object's schema errors in no fixed order."""
    if name == "json.match_schema" and isinstance(answer, list) and answer:
        answer[1][1].sort(key=lambda error: error["error"])
    return answer


def test_pure_builtins_agree(regogate, tmp_path):
    calls = []
    for builtin in capabilities()["builtins"]:
        name = builtin["name"]
        impure = is_varying(builtin) or builtin.get("deprecated")
        if not (impure or name in SYNTAX or name.startswith(REFUSED + ELSEWHERE)):
            arguments = Arguments(f"{SEED} {name}")
            calls += [(name, arguments.for_builtin(name, builtin["decl"]["args"])) for _ in range(CALLS)]
    differences, never_defined = [], {name for name, _ in calls}
    for start in range(0, len(calls), BATCH):
        batch = calls[start : start + BATCH]
        theirs, ours = (answers(program, batch, tmp_path) for program in (tool("opa"), regogate))
        for (name, arguments), wanted, got in zip(batch, theirs, ours, strict=True):
            never_defined -= {name} if wanted else set()
            crashed = isinstance(wanted, str) and wanted.startswith("panic:")
            if not crashed and not same(settled(name, wanted), settled(name, got)):
                differences.append(f"{name}({rego(arguments)[1:-1]})\n  OPA  {wanted!r}\n  ours {got!r}")
    (tmp_path / "differences.txt").write_text("\n".join(differences))
    assert not differences, f"{len(differences)} of {len(calls)} calls, all in {tmp_path}:\n" + "\n".join(
        differences[:20]
    )
    assert not never_defined
