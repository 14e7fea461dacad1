"""Finds the functions that a sidecar runs, so that the linker can put them side by side."""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from client import Failed
from idioms import IDIOMS
from servers import Program, get, serving
from workloads import WORKLOADS, Workload

CHECKS = 300
COMMON_IDIOMS = ("print", "one-key-of-an-object-rule", "scan")
IDIOM_SIZE = 50
HEADING = """\
# The functions that a sidecar runs, which build.rs has the linker put side by side. `loadtest/run link-order` writes
# this file. A name that is out of date only costs memory.
"""
CALLED = re.compile(r"^c?fn=\(\d+\) ([^'\n]+)", re.MULTILINE)
# The standard library's hashes and AWS-LC's version. build.rs deals with the hash at the end of other names.
UNSTABLE = re.compile(r"(?<=Cs)[0-9A-Za-z]{8,12}(?=_)|(?<=^aws_lc_)\d+_\d+_\d+")
# Link-time optimisation numbers functions of one name, but not their sections.
NUMBER = re.compile(r"(\.llvm)?\.\d+$")


def section_pattern(function: str) -> str:
    name = NUMBER.sub("", function)
    return name if name.startswith("_ZN") else UNSTABLE.sub("*", name)


def functions_of(program: Program) -> set[str]:
    listed = subprocess.run(["nm", "--defined-only", program.path], capture_output=True, text=True, check=True)
    return {name for _, kind, name in map(str.split, listed.stdout.splitlines()) if kind in "tT"}


def functions_run(program: Program, workload: Workload, *, decision_logs: bool) -> set[str]:
    with tempfile.TemporaryDirectory(prefix="link-order-") as folder:
        callgrind = ("valgrind", "--tool=callgrind", "--demangle=no", f"--callgrind-out-file={folder}/calls")
        with serving(replace(program, wrapper=callgrind), workload, decision_logs=decision_logs) as server:
            server.client.run(server.calls(workload.checks), count=CHECKS)
            get(server.http_port, "/metrics")
            server.settle()
            subprocess.run(["callgrind_control", "--dump", str(server.pid)], capture_output=True, check=True)
        return set(CALLED.findall(Path(folder, "calls.1").read_text()))


def write(program: Program, path: Path) -> None:
    """Each run adds a paragraph, so that a sidecar maps little of what only other policies need."""
    own = functions_of(program)
    if not own:
        raise Failed(f"{program.path} has no symbols")
    runs = [(workload(), False) for workload in WORKLOADS.values()]
    runs += [(WORKLOADS["rbac"](), True)]
    runs += [(IDIOMS[name].workload(IDIOM_SIZE, ""), False) for name in COMMON_IDIOMS]
    seen: set[str] = set()
    paragraphs = [HEADING]
    for workload, decision_logs in runs:
        run = functions_run(program, workload, decision_logs=decision_logs)
        new = {section_pattern(function) for function in run & own} - seen
        seen |= new
        paragraphs.append("".join(f"{function}\n" for function in sorted(new)))
    path.write_text("\n".join(paragraphs))
    print(f"{path} names {len(seen):,} functions")
