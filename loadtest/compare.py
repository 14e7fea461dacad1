"""Servers side by side: what a Check costs each, and how long it takes."""

import statistics
from pathlib import Path

import ghz
from report import PERCENTILES, plot, row, table
from servers import Program, serving
from workloads import WORKLOADS, Workload

HELD = 0.97
"""A server holds a rate if it answers this share of it."""
SATURATED = 0.8
"""Below this share, no higher rate is tried."""


def cost(programs: list[Program], names: list[str], seconds: float) -> None:
    first = programs[0].name
    columns = ("CPU µs per Check", f"{first}'s CPU over this", "peak MiB", "start ms")
    table("Cost, with each server kept busy on one core", "workload", "server", *columns)
    ratios: dict[str, list[float]] = {program.name: [] for program in programs}
    for name, logs in [*((name, False) for name in names), (names[0], True)]:
        workload, costs = WORKLOADS[name](), []
        for program in (program for program in programs if not (logs and program.is_floor)):
            with serving(program, workload, decision_logs=logs) as server:
                costs.append(server.steady_microseconds(workload.checks, seconds))
                label = name
                if logs:
                    # A server that drops events does less work, so the share that it wrote goes with its cost.
                    label += f", {server.logged_decisions() / server.client.started:.1%} of decisions logged"
                else:
                    ratios[program.name].append(costs[0] / costs[-1])
                memory, start = server.peak_mebibytes(), server.start_seconds * 1e3
                row(label, program.name, costs[-1], costs[0] / costs[-1], memory, start)
    for name, found in ratios.items():
        row("geometric mean, without logs", name, "", statistics.geometric_mean(found), "", "")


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
