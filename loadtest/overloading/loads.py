"""The loads: too much to compute, too much to hold, and what must be served all the same."""

import asyncio
import gzip
import json
import os
import signal
import time
from collections.abc import Awaitable, Callable

from client import Failed

from overloading.rig import Outcome, Rig, is_decided
from overloading.traffic import Caller, Reply, Request

PROMPT_SECONDS = 0.25
LEAST_THROUGHPUT = 0.8
WEBHOOK_MEBIBYTES = 1024
COMPUTING = """
decided if {
    request.path == "/cheap"
    permits(0)
}

decided if {
    request.path == "/slow"
    rounds := to_number(request.headers["x-rounds"])
    permits(count([row | some round in numbers.range(1, rounds); some row in data.rows; (row + round) % 1000 == 0]))
}
"""
ROWS = json.dumps({"rows": list(range(100))})


def items(size: int) -> bytes:
    """A JSON order of about `size` bytes."""
    item = {"sku": "A-1000", "count": 2, "note": "leave it with a neighbour"}
    return json.dumps({"items": [item] * (size // len(f"{json.dumps(item)}, "))}).encode()


def tiny_arrays(size: int) -> bytes:
    """JSON that is many times larger once it is parsed."""
    return b"[" + b"[0]," * (size // 4) + b"[0]]"


def users(count: int, generation: int = 0) -> str:
    each = (f'"user{n}":{{"roles":["r{n % 50}","s{n % 20}","t{(n + generation) % 7}"]}}' for n in range(count))
    return f'{{"users":{{{",".join(each)}}}}}'


async def rounds_for(rig: Rig, envoy: Caller, seconds: float) -> dict[str, str]:
    """The header with which a request for /slow takes this much CPU time."""
    rounds = 200
    trials = [Request("/slow", headers={"x-rounds": str(rounds)})] * 20
    await envoy.in_turn(trials)
    before = rig.cpu_seconds()
    replies = await envoy.in_turn(trials)
    if any(reply.status != 200 for reply in replies):
        raise Failed("the slow policy did not allow a request by itself")
    return {"x-rounds": str(round(rounds * seconds * len(replies) / (rig.cpu_seconds() - before)))}


async def burst(rig: Rig) -> Outcome:
    """1,000 Checks of 7 ms at once, with a timeout of 2 s."""
    envoy = rig.start(COMPUTING, data=ROWS)
    return Outcome.of(await envoy.burst(rig.mixed(rig.scaled(1000), "/slow", await rounds_for(rig, envoy, 0.007))))


async def overloaded(rig: Rig, cost: float, times_peak: float, timeout: int = 2) -> Outcome:
    """Slow Checks at a rate, with cheap ones, probes and scrapes beside them."""
    seconds = 6
    envoy = rig.start(COMPUTING, data=ROWS, timeout=timeout)
    rounds = await rounds_for(rig, envoy, cost)
    began = time.monotonic()
    at_best = await envoy.in_turn(rig.mixed(round(2 / cost), "/slow", rounds), at_once=4 * len(rig.cores))
    peak = len(at_best) / (time.monotonic() - began)

    count = rig.scaled(round(times_peak * peak * seconds))
    await envoy.connect(min(count, 1000))
    probes = [Request(path) for path in ["/health", "/metrics"] * 5 * seconds]
    began = time.monotonic()
    slow, cheap, probed = await asyncio.gather(
        envoy.paced(rig.mixed(count, "/slow", rounds), count / seconds),
        envoy.paced(rig.mixed(100 * seconds, "/cheap"), 100),
        rig.caller(rig.http_port).paced(probes, 10),
    )
    useful = sum(is_decided(reply) and began + 1 < reply.ended <= began + seconds for reply in slow) / (seconds - 1)
    share = useful / min(peak, count / seconds)
    outcome = Outcome.of(slow + cheap)
    outcome.notes.append(
        f"{count / seconds / peak:.1f} times its peak of {peak:.0f}/s was offered, {share:.0%} decided"
    )
    outcome.require(share >= LEAST_THROUGHPUT, "throughput fell")
    outcome.require(all(map(is_decided, cheap)), "cheap Checks were shed")
    outcome.require(all(reply.status == 200 for reply in probed), "probes failed")
    for name, replies in {"cheap Checks": cheap, "probes": probed}.items():
        p99 = sorted(reply.ended - reply.began for reply in replies)[len(replies) * 99 // 100]
        outcome.notes.append(f"p99 of {name} {p99 * 1e3:.0f} ms")
        outcome.require(p99 <= PROMPT_SECONDS, f"{name} were slow")
    return outcome


async def sustained(rig: Rig) -> Outcome:
    """Four times what it can evaluate, in Checks of 7 ms, with cheap Checks and probes beside them."""
    return await overloaded(rig, 0.007, 4)


async def tenfold(rig: Rig) -> Outcome:
    """Ten times what it can evaluate, in Checks of 10 ms."""
    return await overloaded(rig, 0.01, 10)


async def long_timeout(rig: Rig) -> Outcome:
    """Twice what it can evaluate, with Istio's default timeout of 600 s."""
    return await overloaded(rig, 0.007, 2, timeout=600)


async def hung(rig: Rig) -> Outcome:
    """3,000 Checks that wait on an http.send that never answers."""
    envoy = rig.start(f"decided if permits({rig.call('/held')}.status_code)")
    return Outcome.of(await envoy.burst(rig.mixed(rig.scaled(3000), "/")))


async def large_bodies(rig: Rig) -> Outcome:
    """300 bodies of 2.8 MiB at once, which the policy reads."""
    envoy = rig.start("decided if permits(count(input.parsed_body.items))")
    return Outcome.of(await envoy.burst(rig.mixed(rig.scaled(300), "/", body=items(2_936_000))))


async def until_held(rig: Rig, sent: list[asyncio.Task[Reply]]) -> None:
    """Waits until every request has either got to /held or been denied."""
    await rig.until(lambda: rig.origin.held + sum(one.done() for one in sent) >= len(sent), "the Checks to wait")


async def held_together(rig: Rig, envoy: Caller, requests: list[Request]) -> list[Reply]:
    """Lets them all wait at once, and then releases them."""
    await envoy.connect(len(requests))
    sent = [asyncio.create_task(envoy.send(request)) for request in requests]
    await until_held(rig, sent)
    rig.origin.released.set()
    return await asyncio.gather(*sent)


async def breaker(rig: Rig) -> Outcome:
    """2,000 waiting Checks, which is past Envoy's default circuit breaker."""
    envoy = rig.start(f"decided if permits({rig.call('/held')}.status_code)", timeout=30)
    return Outcome.of(await held_together(rig, envoy, rig.mixed(rig.scaled(2000), "/")))


async def patterns(rig: Rig) -> Outcome:
    """1,000 user-agent patterns in data, with varied traffic, within 128 MiB."""
    listed = [rf"(?i)\b(?:bot|crawler){n}[\w.-]{{0,40}}/\d+\.\d+.{{0,60}}\((?:linux|windows)" for n in range(1000)]
    rules = 'decided if permits(count([p | some p in data.patterns; regex.match(p, request.headers["user-agent"])]))'
    envoy = rig.start(rules, data=json.dumps({"patterns": listed}), timeout=10)

    def agent() -> str:
        words = [f"{rig.random.choice(['Bot', 'crawler', 'Safari'])}{rig.random.randrange(1000)}" for _ in range(4)]
        return " ".join(f"{word}{rig.random.randbytes(6).hex()}/{rig.random.random() * 99:.2f}" for word in words)

    requests = [Request("/", n % 2 == 0, {"user-agent": f"{agent()} (Linux)"}) for n in range(rig.scaled(2000))]
    return Outcome.of(await envoy.in_turn(requests, at_once=8), limit=128, serves_all=True)


async def waiting_bodies(rig: Rig) -> Outcome:
    """1,000 waiting Checks with bodies of 62 kB."""
    rules = f"decided if permits({rig.call('/held')}.status_code + count(input.parsed_body.items))"
    envoy = rig.start(rules, timeout=30)
    return Outcome.of(await held_together(rig, envoy, rig.mixed(rig.scaled(1000), "/", body=items(62_000))))


async def waiting_replies(rig: Rig) -> Outcome:
    """1,000 waiting Checks, each of which has fetched a reply of 90 kB."""
    rig.origin.reply = items(90_000)
    rules = f"decided if permits(count({rig.call('/reply')}.body.items) + {rig.call('/held')}.status_code)"
    envoy = rig.start(rules, timeout=30)
    return Outcome.of(await held_together(rig, envoy, rig.mixed(rig.scaled(1000), "/")))


async def pinned(rig: Rig) -> Outcome:
    """Waiting Checks that hold on to old data across ten reloads."""

    def data(generation: int) -> str:
        return json.dumps({"notes": [f"{generation} {n} {'x' * 1000}" for n in range(rig.scaled(30_000))]})

    rules = f"decided if permits({rig.call('/held')}.status_code + count(data.notes[count(request.path)]))"
    envoy = rig.start(rules, data=data(0), timeout=80)
    sent: list[asyncio.Task[Reply]] = []
    loaded = []
    for generation in range(1, 11):
        sent += [asyncio.create_task(envoy.send(request)) for request in rig.mixed(10, "/")]
        await until_held(rig, sent)
        loaded.append(await rig.reload(data(generation)))
    rig.origin.released.set()
    outcome = Outcome.of(await asyncio.gather(*sent))
    outcome.require(all(loaded), "waiting Checks kept a new policy out")
    return outcome


async def one_field(rig: Rig) -> Outcome:
    """A body of 3 MB of tiny arrays, of which one other field is read, within 48 MiB."""
    envoy = rig.start("decided if permits(input.parsed_body.amount)", timeout=10)
    body = b'{"filler": %b, "amount": 1}' % tiny_arrays(3_000_000)
    return Outcome.of(await envoy.in_turn(rig.mixed(2, "/", body=body)), limit=48, serves_all=True)


async def gzipped(rig: Rig) -> Outcome:
    """Gzipped queries of 15 kB to the Data API, which unpack to 15 MB."""
    envoy = rig.start("decided if permits(0)", timeout=10)
    body = gzip.compress(b'{"input": %b}' % tiny_arrays(15_000_000))
    query = Request("/v1/data/envoy/authz/decided", headers={"content-encoding": "gzip"}, body=body)
    queried = await rig.caller(rig.http_port).burst([query] * rig.scaled(20))
    outcome = Outcome.of(await envoy.in_turn(rig.mixed(10, "/")), serves_all=True)
    outcome.notes.append(f"the queries got {sorted({reply.status for reply in queried})}")
    outcome.require(all(reply.status for reply in queried), "queries got no answer")
    return outcome


async def million(rig: Rig) -> Outcome:
    """A million users with three roles each, through a reload."""
    count = rig.scaled(1_000_000)
    envoy = rig.start('decided if permits(count(data.users[request.headers["x-user"]].roles))', data=users(count))
    requests = [Request("/", n % 2 == 0, {"x-user": f"user{rig.random.randrange(count)}"}) for n in range(1000)]
    loaded, replies = await asyncio.gather(rig.reload(users(count, generation=1)), envoy.paced(requests, 200))
    outcome = Outcome.of(replies, serves_all=True)
    outcome.require(loaded, "the new data was refused")
    return outcome


async def webhook(rig: Rig) -> Outcome:
    """The webhook, with 200 reviews of 2.5 MB at once, within 1 GiB."""
    rules = 'deny contains "no" if count(input.request.object.items) * input.request.object.permit == 0'
    rig.publish("policy.rego", f"package kubernetes.admission\n\n{rules}\n")
    command = [f"{rig.program}-webhook", "run", "--server", f"--addr=http://127.0.0.1:{rig.http_port}"]
    rig.launch([*command, f"--admission-policy={rig.folder}/policy"], WEBHOOK_MEBIBYTES)

    def review(permitted: bool) -> Request:
        request = {"uid": "1", "object": json.loads(items(2_500_000)) | {"permit": int(permitted)}}
        body = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
        return Request("/validate", permitted, body=json.dumps(body).encode())

    def as_admitted(reply: Reply) -> Reply:
        """Under `failurePolicy: Ignore`, anything but a denial lets the object in."""
        is_denied = reply.status == 200 and not json.loads(reply.body)["response"]["allowed"]
        return Reply(reply.request, 403 if is_denied else 200, b"", reply.began, reply.ended)

    replies = await rig.caller(rig.http_port).burst([review(True), review(False)] * (rig.scaled(200) // 2))
    return Outcome.of([as_admitted(reply) for reply in replies], limit=WEBHOOK_MEBIBYTES)


async def paused(rig: Rig) -> Outcome:
    """The sidecar is stopped for 2 s, inside a timeout of 10 s. All must be served."""
    envoy = rig.start(COMPUTING, data=ROWS, timeout=10)
    requests = rig.mixed(200, "/slow", await rounds_for(rig, envoy, 0.007))
    sending = asyncio.create_task(envoy.in_turn(requests, at_once=16))
    await asyncio.sleep(0.5)
    os.kill(rig.pid, signal.SIGSTOP)
    await asyncio.sleep(2)
    os.kill(rig.pid, signal.SIGCONT)
    return Outcome.of(await sending, serves_all=True)


async def patient(rig: Rig) -> Outcome:
    """30 Checks of 100 ms at once, with a timeout of 10 s. All must be served."""
    envoy = rig.start(COMPUTING, data=ROWS, timeout=10)
    requests = rig.mixed(rig.scaled(30), "/slow", await rounds_for(rig, envoy, 0.1))
    return Outcome.of(await envoy.burst(requests), serves_all=True)


async def comprehension(rig: Rig) -> Outcome:
    """An object comprehension over 100,000 users. It must be served."""
    table = '{name: {"roles": user.roles, "path": request.path} | some name, user in data.users}'
    envoy = rig.start(f"decided if permits(count({table}))", data=users(rig.scaled(100_000)), timeout=10)
    return Outcome.of(await envoy.burst(rig.mixed(4, "/")), serves_all=True)


LOADS: dict[str, Callable[[Rig], Awaitable[Outcome]]] = {
    load.__name__.replace("_", "-"): load
    for group in [
        (burst, sustained, tenfold, long_timeout, hung, large_bodies, breaker),
        (patterns, waiting_bodies, waiting_replies, pinned, one_field, gzipped, million, webhook),
        (paused, patient, comprehension),
    ]
    for load in group
}
