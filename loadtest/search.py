"""Runs generated policies over growing data on two servers, and reports those on which the second does worse."""

import contextlib
import itertools
import json
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import generated
from client import Failed
from report import row, table
from servers import Program, Server, serving
from singly import Cost, cost
from workloads import Workload, module

BATCH = 2 * len(generated.SHAPES)
"""So many policies share one start of each server."""
QUICK_SECONDS = 0.004
CAREFUL_SECONDS = 0.06
SLOWEST_SECONDS = 0.5
"""A policy gets no more data once the first server would take this long over a Check."""
FASTER_GROWTH = 2
"""A cost grows faster than another, or than the data, if it grows this many times as much."""
LEAST_GROWTH = 3
"""Below this, growth is lost in the fixed cost of a Check."""
ANSWER = re.compile(rb"<<(.*)>>", re.DOTALL)
DECISION = """
default allow := {"allowed": true, "headers": {"x-answer": "<<undefined>>"}}

answer(value) := {"allowed": true, "headers": {"x-answer": concat("", ["<<", json.marshal(value), ">>"])}}
"""


def answers(found: Cost) -> list[str] | None:
    if found.responses is None:
        return None
    return [match[1].decode() if (match := ANSWER.search(response)) else "an error" for response in found.responses]


@dataclass
class Case:
    seed: int
    costs: dict[int, tuple[Cost, Cost]] = field(default_factory=dict)
    """By size: the first server's, and the second's."""
    refusal: str = ""
    """What the second server said, if it did not start."""

    def finding(self, ratio: float) -> str | None:
        if self.refusal:
            return "is refused"
        # Where the first server was given up on, there is nothing to hold the second to.
        answered = {size: pair for size, pair in self.costs.items() if pair[0].responses is not None}
        pairs = answered.values()
        if any(ours.responses is not None and answers(ours) != answers(theirs) for theirs, ours in pairs):
            return "answers otherwise"
        if any(theirs.seconds < ratio * ours.seconds for theirs, ours in pairs):
            return "costs more"
        return "grows faster" if len(pairs) > 1 and self.grows_faster(*list(answered)[-2:]) else None

    def grows_faster(self, small: int, large: int) -> bool:
        """Whether the second server would overtake the first, going by these two sizes."""
        theirs_before, ours_before = (one.seconds for one in self.costs[small])
        theirs, ours = (one.seconds for one in self.costs[large])
        if ours / ours_before <= max(LEAST_GROWTH, FASTER_GROWTH * theirs / theirs_before):
            return False
        # A cost that is in proportion to the data, and adds less for each item, stays the lower one.
        outgrows_data = ours / ours_before > FASTER_GROWTH * large / small
        return outgrows_data or ours - ours_before > theirs - theirs_before

    def can_grow(self) -> bool:
        """Whether the first server, at the rate that its cost has grown, would answer in time with more data."""
        theirs = [pair[0] for pair in self.costs.values()]
        if not theirs or self.refusal or theirs[-1].responses is None:
            return False
        growth = theirs[-1].seconds / theirs[-2].seconds if len(theirs) > 1 else 1
        return theirs[-1].seconds * max(growth, 10) < SLOWEST_SECONDS


def workload_of(cases: list[Case], size: int) -> Workload:
    """Each policy is a package, and a request's header chooses among them."""
    rules, modules = DECISION, {}
    for case in cases:
        rules += f'\nallow := answer(data.case{case.seed}.result) if http.headers["x-case"] == "{case.seed}"\n'
        modules[f"case{case.seed}.rego"] = module(f"case{case.seed}", generated.policy(case.seed))
    return Workload(rules, generated.requests(size, {"x-case": str(cases[0].seed)}), generated.data(size), modules)


@dataclass
class Search:
    first: Program
    second: Program
    sizes: list[int]
    ratio: float
    """The second server costs too much unless the first costs this many times more."""
    out: Path
    deadline: float
    invalid: int = 0
    """How many policies the first server refused."""

    def measure(self, cases: list[Case], size: int) -> None:
        """If a server refuses the policies, halves them until it finds which."""
        if not cases or time.monotonic() > self.deadline:
            return
        workload, servers = workload_of(cases, size), list[Server]()
        with contextlib.ExitStack() as stack:
            try:
                servers.extend(stack.enter_context(serving(one, workload)) for one in (self.first, self.second))
            except Failed as failure:
                refusal = str(failure)
            else:
                for server in servers:
                    server.settle()
                for case in itertools.takewhile(lambda _: time.monotonic() < self.deadline, cases):
                    self.measure_case(case, size, servers)
                return
        if len(cases) > 1:
            self.measure(cases[::2], size)
            self.measure(cases[1::2], size)
        elif servers:
            cases[0].refusal = refusal
        else:
            self.invalid += 1
            cases[0].costs.clear()
            print(f"{self.first.name} refuses policy {cases[0].seed}: {refusal}", file=sys.stderr)

    def measure_case(self, case: Case, size: int, servers: list[Server]) -> None:
        """A quick look, and a careful one at what seems to be a finding."""
        checks = generated.requests(size, {"x-case": str(case.seed)})
        for seconds in (QUICK_SECONDS, CAREFUL_SECONDS):
            theirs = cost(servers[0], checks, seconds, SLOWEST_SECONDS)
            ours = cost(servers[1], checks, seconds, 4 * SLOWEST_SECONDS)
            case.costs[size] = theirs, ours
            if not case.finding(self.ratio):
                return

    def write(self, case: Case, finding: str) -> None:
        """A folder that either server can be started on, with the requests and what came of them."""
        folder, size = self.out / str(case.seed), max(case.costs, default=self.sizes[0])
        (folder / "policy").mkdir(parents=True, exist_ok=True)
        workload = workload_of([case], size)
        for name, text in workload.files().items():
            (folder / "policy" / name).write_text(text)
        (folder / "requests.json").write_text(json.dumps([one.json() for one in workload.checks]))
        lines = [f"{self.second.name} {finding}", case.refusal]
        for size, pair in case.costs.items():
            for program, found in zip((self.first, self.second), pair, strict=True):
                lines.append(f"size {size}: {program.name} takes {found} ms, and answers {answers(found)}")
        (folder / "finding.txt").write_text("".join(f"{line}\n" for line in lines if line))

    def run(self, seed: int, most: float) -> None:
        """Tries the policies from `seed` on, until the deadline or until it has tried `most`."""
        columns = (f"{program.name}, CPU ms" for program in (self.first, self.second))
        sizes = " / ".join(f"{size:,}" for size in self.sizes)
        table(f"Policies on which {self.second.name} does worse, at the sizes {sizes}", "seed", "it", *columns)
        tried, found, end = 0, 0, seed + most
        while seed < end and time.monotonic() < self.deadline:
            cases = [Case(number) for number in range(seed, int(min(seed + BATCH, end)))]
            self.measure(cases, self.sizes[0])
            for size in self.sizes[1:]:
                self.measure([case for case in cases if case.can_grow()], size)
            for case in cases:
                if finding := case.finding(self.ratio):
                    self.write(case, finding)
                    costs = (" / ".join(str(pair[side]) for pair in case.costs.values()) for side in (0, 1))
                    row(str(case.seed), finding, *costs)
                    found += 1
            tried += sum(bool(case.costs or case.refusal) for case in cases)
            seed += len(cases)
        print(f"\nPolicies tried: {tried}. Findings: {found}. The next seed is {seed}.")
        if found:
            raise Failed(f"each finding has a folder in {self.out}")
        if self.invalid or not tried:
            raise Failed(f"{self.first.name} refused {self.invalid} policies, and ran {tried}")
