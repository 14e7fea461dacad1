"""Asks the real OPA again for its builtins' types and the answers that `cargo test` expects, and rewrites the files.

    tests/e2e/run --exec python tests/e2e/record_opa_answers.py

The calls of the engine's builtins are seeded. Those that need keys get new throwaway keys on each run. To add a trap,
write its line in traps.jsonl without an answer, and run this.
"""

import hmac
import itertools
import json
import random
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import test_crypto_against_opa as keyed
from builtin_arguments import Arguments, rego
from credentials import token
from document_arguments import GRAPHQL_CASES, graphql_cases, request_to_sign
from opa_capabilities import SIGNATURES, capabilities, is_varying, signatures
from processes import ROOT, tool
from test_builtins_against_opa import ELSEWHERE, REFUSED

TRAPS = ROOT / "crates/rego/src/tests/recorded/traps.jsonl"
ENGINE_CALLS = ROOT / "crates/rego/src/tests/recorded/builtins.jsonl"
KEYED_CALLS = ROOT / "crates/rego-io/src/tests/builtins.jsonl"

# These cannot be called as functions. The traps and the worked cases cover the syntax that they stand for.
SYNTAX = ("assign", "eq", "print", "internal.print", "internal.template_string", "internal.test_case")
KEYED = ("crypto.", "providers.")
DRAWN = 60
KEPT = 12
# For a builtin that reads a notation of its own, such as a regular expression or a time layout.
KEPT_OF_NOTATION = 36
KEPT_OF_KEYED = 3

Json = dict[str, Any]


def evaluate(files: dict[str, str], *arguments: str) -> Json:
    """What `opa eval` prints, in a folder that holds the files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        command = [tool("opa"), "eval", "--format=json", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, check=False)
    if done.stderr.startswith(b"panic:"):
        return {"panic": True}
    printed: Json = json.loads(done.stdout, parse_float=Decimal)
    return printed


def record_trap(trap: Json) -> Json:
    trap = {key: value for key, value in trap.items() if key not in ("want", "undefined", "error")}
    modules = {f"m{number}.rego": text for number, text in enumerate(trap["modules"])}
    flags = [f"--data={name}" for name in modules] + (["--v0-compatible"] if trap.get("v0") else [])
    printed = evaluate(modules | {"input.json": rego(trap["input"])}, *flags, "--input=input.json", trap["rule"])
    if "errors" in printed:
        return trap | {"error": printed["errors"][0]["code"]}
    if "result" in printed:
        return trap | {"want": printed["result"][0]["expressions"][0]["value"]}
    return trap | {"undefined": True}


def record_calls(name: str, calls: list[list[Any]]) -> list[Json]:
    """Each call with `[type, value]` for each of its results. A call that OPA panics on is left out."""
    parameters = ", ".join(f"a[{position}]" for position in range(len(calls[0])))
    # OPA keeps the text that to_number read, and cannot print one like `.5` until it has computed with it.
    call = f"{name}({parameters})" + (" * 1" if name == "to_number" else "")
    # object.get hides the arguments' types from the checks at load. Only v0 has the deprecated builtins.
    policy = f"""package calls
        import future.keywords.in
        results := [{{[type_name(v), v] | v := {call}}} | some a in object.get({{}}, 0, {rego(calls)})]"""
    printed = evaluate({"calls.rego": policy}, "--v0-compatible", "--data=calls.rego", "data.calls.results")
    if "panic" in printed:
        return [found for one in calls for found in record_calls(name, [one])] if len(calls) > 1 else []
    if "errors" in printed:
        raise SystemExit(f"{name}: {printed['errors']}")
    answers = printed["result"][0]["expressions"][0]["value"]
    if name == "json.match_schema":
        # OPA reports an object's errors in no fixed order.
        for _, (_, errors) in itertools.chain(*answers):
            errors.sort(key=lambda error: error["error"])
    return [{"builtin": name, "args": args, "want": want} for args, want in zip(calls, answers, strict=True)]


def varied(records: list[Json], count: int) -> list[Json]:
    """Takes one record of each distinct answer in turn, so that a rare `true` is kept among many `false`."""
    by_answer = defaultdict(list)
    for record in {rego(record["args"]): record for record in records}.values():
        by_answer[rego(record["want"])].append(record)
    rounds = itertools.zip_longest(*by_answer.values())
    return [record for record in itertools.chain(*rounds) if record][:count]


def engine_calls(builtins: list[Json]) -> Iterable[Json]:
    for builtin in builtins:
        name = builtin["name"]
        if is_varying(builtin) or name in SYNTAX or name.startswith((*REFUSED, *ELSEWHERE, *KEYED)):
            continue
        arguments = Arguments(f"0 {name}")
        calls = [arguments.for_builtin(name, builtin["decl"]["args"]) for _ in range(DRAWN)]
        kept = KEPT_OF_NOTATION if arguments.particular(name) or name == "strings.render_template" else KEPT
        # As Rego, since JSON has no sets.
        yield from (record | {"args": rego(record["args"])} for record in varied(record_calls(name, calls), kept))


def secret_signatures() -> Iterable[tuple[Any, ...]]:
    for bits, secret in itertools.product((256, 384, 512), "st"):
        sign = partial(hmac.digest, b"s", digest=f"sha{bits}")
        yield f"io.jwt.verify_hs{bits}", token({"alg": f"HS{bits}"}, {}, sign), secret


def keyed_calls(builtins: list[Json]) -> Iterable[Json]:
    sources: list[Callable[[], Iterable[tuple[Any, ...]]]]
    sources = [secret_signatures, keyed.signatures, keyed.claims, keyed.signing, keyed.parsing]
    calls = defaultdict(list)
    for name, *args in itertools.chain(*(source() for source in sources)):
        calls[name].append(args)
    for builtin in builtins:
        if builtin["name"] in calls and not is_varying(builtin):
            yield from varied(record_calls(builtin["name"], calls[builtin["name"]]), KEPT_OF_KEYED)


def signed_requests() -> list[Json]:
    chance = random.Random(0)
    return record_calls("providers.aws.sign_req", [request_to_sign(chance) for _ in range(KEPT_OF_NOTATION)])


def record_verdicts(file: str, builtin: str, *schema: str) -> None:
    """Writes `valid` or `invalid` at the start of each line of GraphQL."""
    documents = graphql_cases(file)
    records = record_calls(builtin, [[document, *schema] for document in documents])
    verdicts = ["valid" if record["want"] == [["boolean", True]] else "invalid" for record in records]
    lines = [f"{verdict} {document}\n" for verdict, document in zip(verdicts, documents, strict=True)]
    (GRAPHQL_CASES / file).write_text("".join(lines))


def write(path: Path, records: Iterable[Json]) -> None:
    """A record holds no set, so its Rego is JSON, with every digit of each number."""
    path.write_text("".join(rego(record) + "\n" for record in records))


def main() -> None:
    builtins = capabilities()["builtins"]
    SIGNATURES.write_text(signatures())
    write(TRAPS, [record_trap(json.loads(line, parse_float=Decimal)) for line in TRAPS.read_text().splitlines()])
    write(ENGINE_CALLS, engine_calls(builtins))
    write(KEYED_CALLS, [*keyed_calls(builtins), *signed_requests()])
    record_verdicts("queries.txt", "graphql.is_valid", (GRAPHQL_CASES / "shop.graphql").read_text())
    record_verdicts("schemas.txt", "graphql.schema_is_valid")


if __name__ == "__main__":
    main()
