"""Servers side by side: what a Check costs each, and how long it takes."""

import contextlib
import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import ghz
from checks import Check
from client import Call
from report import PERCENTILES, plot, row, shown, table
from servers import Program, Server, serving
from workloads import WORKLOADS, Workload

HELD = 0.97
"""A server holds a rate if it answers this share of it."""
SATURATED = 0.8
"""Below this share, no higher rate is tried."""


@dataclass
class Sample:
    microseconds: float
    has_kept_up: bool


Samples = dict[tuple[Program, int], list[Sample]]
"""One for each round, by server and rate."""


def sample(server: Server, calls: list[Call], rate: int, seconds: float) -> Sample:
    """A rate of 0 is as many Checks as the server answers."""
    before = server.cpu_seconds()
    run = server.client.run(calls, seconds=seconds, rate=rate)
    server.settle()
    return Sample((server.cpu_seconds() - before) / len(run.latencies) * 1e6, run.rate >= SATURATED * rate)


def in_rounds(servers: list[Server], checks: list[Check], rates: list[int], rounds: int, seconds: float) -> Samples:
    """The servers take turns, so that a change in the machine's speed touches them alike."""
    calls = {server.program: server.calls(checks) for server in servers}
    for server in servers:
        server.client.run(calls[server.program], count=len(checks))
        server.settle()
    samples: Samples = defaultdict(list)
    for _, rate, server in itertools.product(range(rounds), rates, servers):
        samples[server.program, rate].append(sample(server, calls[server.program], rate, seconds))
    return samples


def cost(programs: list[Program], names: list[str], rates: list[int], rounds: int, seconds: float) -> None:
    first, rates = programs[0], [0, *rates]
    loads = [f"{rate:,}/s" if rate else "saturated" for rate in rates]
    columns = [column for load in loads for column in (f"CPU µs, {load}", "ratio (range)")]
    title = f"CPU per Check on one core, in medians of {rounds} rounds. A ratio is {first.name}'s over this server's"
    table(title, "workload", "server", *columns, "peak MiB", "start ms")
    medians: dict[tuple[Program, int], list[float]] = defaultdict(list)
    for name, logs in [*((name, False) for name in names), (names[0], True)]:
        workload = WORKLOADS[name]()
        with contextlib.ExitStack() as stack:
            chosen = (program for program in programs if not (logs and program.is_floor))
            servers = [stack.enter_context(serving(program, workload, decision_logs=logs)) for program in chosen]
            samples = in_rounds(servers, workload.checks, rates, rounds, seconds)
            for server in servers:
                cells = []
                for rate in rates:
                    own = samples[server.program, rate]
                    pairs = zip(samples[first, rate], own, strict=True)
                    ratios = [theirs.microseconds / ours.microseconds for theirs, ours in pairs]
                    cells += [median_cost(own), median_ratio(ratios)]
                    if not logs:
                        medians[server.program, rate].append(statistics.median(ratios))
                label = name
                if logs:
                    # A server that drops events does less work, so the share that it wrote goes with its cost.
                    label += f", {server.logged_decisions() / server.client.started:.1%} of decisions logged"
                row(label, server.program.name, *cells, server.peak_mebibytes(), server.start_seconds * 1e3)
    for program in programs:
        means = [cell for rate in rates for cell in ("", statistics.geometric_mean(medians[program, rate]))]
        row("geometric mean, without logs", program.name, *means, "", "")


def median_cost(samples: list[Sample]) -> str:
    note = "" if all(one.has_kept_up for one in samples) else " (fell behind)"
    return shown(statistics.median(one.microseconds for one in samples)) + note


def median_ratio(ratios: list[float]) -> str:
    return f"{shown(statistics.median(ratios))} ({shown(min(ratios))} to {shown(max(ratios))})"


def with_ghz(programs: list[Program], workload: Workload, rates: list[int], seconds: float) -> None:
    table("Latency as ghz sees it", "server", "offered per s", "answered per s", *PERCENTILES)
    for program in programs:
        with serving(program, workload) as server:
            server.client.run(server.calls(workload.checks), count=len(workload.checks))
            for rate in rates:
                run = ghz.run(server, workload.checks, seconds, rate)
                row(program.name, rate or "flat out", run.rate, *run.percentiles())


def against_load(programs: list[Program], name: str, rates: list[int], seconds: float, svg: Path) -> None:
    """Each server's line ends at the last rate that it holds."""
    table("Latency from when each call was due", "server", "offered per s", "answered per s", *PERCENTILES)
    workload = WORKLOADS[name]()
    held: dict[str, dict[int, list[float]]] = {program.name: {} for program in programs}
    for program in programs:
        with serving(program, workload) as server:
            calls = server.calls(workload.checks)
            server.client.run(calls, count=len(calls))
            for rate in sorted(rates):
                run = server.client.run(calls, seconds=seconds, rate=rate)
                row(program.name, rate, run.rate, *run.percentiles())
                if run.rate >= HELD * rate:
                    held[program.name][rate] = run.percentiles()
                elif run.rate < SATURATED * rate:
                    break
    if any(held.values()):
        svg.write_text(plot(f"Check latency on one core ({name}), up to the last rate that each server holds", held))
        print(f"\nThe plot is in {svg}")
    else:
        print("\nNo server held any of the rates, so there is no plot")
