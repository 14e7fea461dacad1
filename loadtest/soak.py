"""Millions of Checks and many reloads, after which the server must hold no more memory than it did early on."""

import math
import statistics
import time

import workloads
from client import Failed
from report import row, table
from servers import Program, await_generation, publish, serving

STRETCHES = 10
ALLOWED_GROWTH = 0.10


def soak(program: Program, checks: int, reloads: int, seconds: float) -> None:
    parts = {"rbac": workloads.rbac(), "spiffe": workloads.spiffe(), "jwt": workloads.jwt()}
    parts |= {"routes": workloads.routes(50), "bigdata": workloads.bigdata(1000), "body": workloads.body(5)}
    policy = workloads.Reloadable(parts)
    table("Soak, on all six kinds of policy at once", "seconds", "Checks", "reloads", "median resident MiB", "highest")
    with serving(program, policy) as server:
        calls, began = server.calls(policy.checks()), time.monotonic()
        medians: list[float] = []
        resident = []
        for generation in range(1, reloads + 1):
            publish(server.folder, policy, generation)
            # Each reload is seen to take effect, with the load going on meanwhile.
            server.client.run(calls, count=math.ceil(checks / reloads))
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
