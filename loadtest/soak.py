"""Millions of Checks, many reloads and bursts, after which the server must hold no more memory than it did early on."""

import math
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import workloads
from checks import check
from client import IN_FLIGHT, Call, Client, Failed
from report import row, table
from servers import Program, Server, await_generation, publish, serving

STRETCHES = 10
ALLOWED_GROWTH = 0.10
RELOADS_PER_BURST = 20
MOST_CONNECTIONS = 32


def slow() -> workloads.Workload:
    """Too slow for the thread that reads Checks, so that each takes a stack and waits for its turn."""
    rules = """
default allow := false

allow if {
    rows := to_number(http.headers["x-rows"])
    count([row | some row in numbers.range(1, rows); (row + rows) % 2 == 0]) * 2 == rows
}
"""
    rng = random.Random(workloads.SEED)
    checks = [check(rng, "GET /", {"x-rows": str(rows)}, allowed=rows % 2 == 0) for rows in range(3000, 3010)]
    return workloads.Workload(rules, checks)


def burst(server: Server, calls: list[Call], size: int) -> None:
    """That many calls at once, on new connections."""

    def on_one_connection(_: int) -> None:
        client = Client(server.port)
        with client.socket:
            client.run(calls, count=min(size, IN_FLIGHT))

    connections = min(math.ceil(size / IN_FLIGHT), MOST_CONNECTIONS)
    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(on_one_connection, range(connections)))


def soak(program: Program, checks: int, reloads: int, seconds: float) -> None:
    parts = {"rbac": workloads.rbac(), "spiffe": workloads.spiffe(), "jwt": workloads.jwt()}
    parts |= {"routes": workloads.routes(50), "bigdata": workloads.bigdata(1000), "body": workloads.body(5)}
    steady = workloads.Reloadable(parts).checks()
    sudden = [replace(one, headers=one.headers | {"x-part": "slow"}) for one in slow().checks]
    policy = workloads.Reloadable(parts | {"slow": slow()})
    table(
        "Soak, on all six kinds of policy at once, with bursts of slow Checks",
        "seconds",
        "Checks",
        "reloads",
        "median resident MiB",
        "highest",
    )
    with serving(program, policy) as server:
        calls, began = server.calls(steady), time.monotonic()
        medians: list[float] = []
        resident = []
        for generation in range(1, reloads + 1):
            publish(server.folder, policy, generation)
            # Each reload is seen to take effect, with the load going on meanwhile.
            server.client.run(calls, count=math.ceil(checks / reloads))
            if generation % RELOADS_PER_BURST == 1:
                burst(server, server.calls(sudden), math.ceil(checks / reloads / 20))
            await_generation(server, generation, lambda: server.client.run(calls, count=100))
            resident.append(server.mebibytes())
            elapsed = time.monotonic() - began
            late = elapsed > seconds and generation < reloads
            if late or generation * STRETCHES // reloads > len(medians):
                medians.append(statistics.median(resident))
                row(elapsed, server.client.started, generation, medians[-1], max(resident))
                resident.clear()
            if late:
                raise Failed(f"stopped after {seconds:g} s, before the end")
    # The first stretch fills the caches.
    early, last = medians[1], medians[-1]
    verdict = f"resident memory went from {early:.1f} MiB in the second tenth to {last:.1f} MiB in the last"
    if last > early * (1 + ALLOWED_GROWTH):
        raise Failed(f"not flat: {verdict}")
    print(f"\nFlat, and every verdict was right: {verdict}")
