"""What ten times the rules, data, body, tokens or reloads do to one server."""

import itertools
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import workloads
from client import Run
from report import PERCENTILES, row, table
from servers import ALL_CORES, Program, await_generation, publish, serving
from workloads import Reloadable

RELOADS_PER_SECOND = 10
ROUNDS = 3


@dataclass
class Growth:
    program: Program
    floor: Program | None
    seconds: float
    scale: float
    rate: int

    def size(self, usual: int) -> int:
        return max(2, round(usual * self.scale))

    def tenfold(self, unit: str, usual: int, make: Callable[[int], workloads.Workload]) -> None:
        table(f"Ten times the {unit}", unit, "CPU µs per Check", "start ms", "peak MiB", "resident MiB")
        found = []
        for size in (self.size(usual), 10 * self.size(usual)):
            workload = make(size)
            with serving(self.program, workload) as server:
                cpu = server.steady_microseconds(workload.checks, self.seconds)
                found.append([cpu, server.start_seconds * 1e3, server.peak_mebibytes(), server.mebibytes()])
            row(size, *found[-1])
        row("ratio", *(large / small for small, large in zip(*found, strict=True)))

    def rules(self) -> None:
        self.tenfold("rules", 500, workloads.routes)

    def users(self) -> None:
        self.tenfold("users", 100_000, workloads.bigdata)

    def sharing(self) -> None:
        users = self.size(1_000_000)
        policy = Reloadable({"bigdata": workloads.bigdata(users)})
        columns = ("cores", "resident MiB", "peak MiB in a reload", "resident MiB after it")
        table(f"One copy of {users:,} users, and a reload of them", *columns)
        for cores in ({max(ALL_CORES)}, ALL_CORES):
            with serving(self.program, policy, cores=cores) as server:
                calls = server.calls(policy.checks())
                server.client.run(calls, count=len(calls))
                before = server.mebibytes()
                # Other bytes, so that a server cannot keep the data that it has.
                (server.folder / "next").write_text((server.folder / "policy/data.json").read_text() + "\n")
                (server.folder / "next").replace(server.folder / "policy/data.json")
                publish(server.folder, policy, 1)
                await_generation(server, 1, lambda: time.sleep(0.05))
                server.client.run(calls, seconds=self.seconds, rate=100)
                row(len(cores), before, server.peak_mebibytes(), server.mebibytes())

    def bodies(self) -> None:
        self.tenfold("lines in a body", 40, workloads.body)
        text = workloads.body(10 * self.size(40)).checks[0].body
        table("A body that no rule reads, in CPU µs per Check", "server", "no body", f"{len(text):,} bytes", "added")
        for program in filter(None, (self.program, self.floor)):
            costs = []
            for workload in (workloads.rbac(), workloads.rbac(text)):
                with serving(program, workload) as server:
                    costs.append(server.steady_microseconds(workload.checks, self.seconds))
            row(program.name, *costs, costs[1] - costs[0])

    def tokens(self) -> None:
        columns = ("CPU µs, new token", "CPU µs, known token", "resident MiB after a tenth", "half", "all")
        table("Tokens that are all different", "algorithm", "tokens", *columns)
        # Signing 100,000 tokens with RSA would take longer than all else here.
        for algorithm, usual in (("RS256", 5_000), ("ES256", 100_000)):
            tenth = self.size(usual // 10)
            workload = workloads.jwt(10 * tenth, algorithm)
            with serving(self.program, workload) as server:
                calls, resident, new = server.calls(workload.checks), [], 0.0
                for tenths in (1, 4, 5):
                    new = server.microseconds_per_check(calls, count=tenths * tenth)
                    resident.append(server.mebibytes())
                known = server.steady_microseconds(workload.checks[:200], self.seconds)
            row(algorithm, 10 * tenth, new, known, *resident)

    def reloads(self) -> None:
        policy = Reloadable({"rbac": workloads.rbac()})
        table(f"Reloads under {self.rate:,} Checks a second", "policy", "reloads per s", *PERCENTILES)
        runs = {"left alone": Run(), "rewritten": Run()}
        reloads = dict.fromkeys(runs, 0)
        with serving(self.program, policy) as server:
            calls = server.calls(policy.checks())
            server.client.run(calls, count=len(calls))
            # The writer runs in both cases, since it takes time from the client.
            (decoy := server.folder / "decoy").joinpath("policy").mkdir(parents=True)
            for _, (name, folder) in itertools.product(range(ROUNDS), zip(runs, (decoy, server.folder), strict=True)):
                before = server.reloads()
                writer = multiprocessing.Process(target=rewrite, args=(folder, policy), daemon=True)
                writer.start()
                run = server.client.run(calls, seconds=self.seconds, rate=self.rate)
                reloads[name] += server.reloads() - before
                writer.kill()
                time.sleep(0.5)
                runs[name].seconds += run.seconds
                runs[name].latencies += run.latencies
        for name, run in runs.items():
            row(name, reloads[name] / run.seconds, *run.percentiles())
        row("ratio", "", *(busy / calm for calm, busy in zip(*map(Run.percentiles, runs.values()), strict=True)))


MEASURES = {
    measure.__name__: measure
    for measure in (Growth.rules, Growth.users, Growth.sharing, Growth.bodies, Growth.tokens, Growth.reloads)
}


def rewrite(folder: Path, policy: Reloadable) -> None:
    while True:
        publish(folder, policy, time.monotonic_ns())
        time.sleep(-time.monotonic() % (1 / RELOADS_PER_SECOND))
