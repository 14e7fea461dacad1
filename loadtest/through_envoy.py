"""The latency that asking each server adds to a request through a real Envoy."""

import contextlib
import http.client
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from checks import Check
from client import Failed, Run
from report import PERCENTILES, row, table
from servers import CLIENT_CORE, Program, accepts, free_port, running, serving
from workloads import rbac

Json = dict[str, Any]
BASELINE = "no ext_authz"
WARM_UP = 200


def typed(kind: str, **settings: Any) -> Json:
    return {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **settings}


def address(port: int) -> Json:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def cluster(port: int, *, grpc: bool) -> Json:
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]
    kind = "upstreams.http.v3.HttpProtocolOptions"
    http2 = {f"envoy.extensions.{kind}": typed(kind, explicit_http_config={"http2_protocol_options": {}})}
    return {
        "name": str(port),
        "load_assignment": {"cluster_name": str(port), "endpoints": endpoints},
        "typed_extension_protocol_options": http2 if grpc else {},
    }


def listener(port: int, action: Json, authorizer: int | None = None) -> Json:
    filters = [typed("filters.http.router.v3.Router")]
    if authorizer:
        service = {"envoy_grpc": {"cluster_name": str(authorizer)}, "timeout": "10s"}
        filters.insert(0, typed("filters.http.ext_authz.v3.ExtAuthz", transport_api_version="V3", grpc_service=service))
    host = {"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, **action}]}
    manager = typed(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=str(port),
        route_config={"virtual_hosts": [host]},
        http_filters=[{"name": f"filter{n}", "typed_config": config} for n, config in enumerate(filters)],
    )
    return {"address": address(port), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]}


def configuration(fronts: dict[int, int | None]) -> Json:
    """A listener for each authorizer's port, or none, before an application that Envoy itself plays."""
    application = free_port()
    listeners = [listener(application, {"direct_response": {"status": 200}})]
    listeners += [listener(port, {"route": {"cluster": str(application)}}, asked) for port, asked in fronts.items()]
    clusters = [cluster(application, grpc=False), *(cluster(asked, grpc=True) for asked in fronts.values() if asked)]
    return {"static_resources": {"listeners": listeners, "clusters": clusters}}


def request(link: http.client.HTTPConnection, check: Check, status: int) -> float:
    headers = {name: value for name, value in check.headers.items() if not name.startswith(":")}
    began = time.perf_counter()
    link.request(check.method, check.path, headers=headers)
    with link.getresponse() as response:
        seconds = time.perf_counter() - began
        response.read()
    if response.status != status:
        raise Failed(f"Envoy answered {response.status} in place of {status}")
    return seconds


def measure(programs: list[Program], requests: int, seconds: float) -> None:
    if not shutil.which("envoy"):
        raise Failed("envoy is not on PATH. `tests/e2e/run --exec loadtest/run envoy` installs it")
    workload = rbac()
    allowed = [one for one in workload.checks if one.allowed]
    denied = next(one for one in workload.checks if not one.allowed)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loadtest-")))
        asked = {program.name: stack.enter_context(serving(program, workload)).port for program in programs}
        ports = {name: free_port() for name in (BASELINE, *asked)}
        (folder / "envoy.json").write_text(json.dumps(configuration({ports[name]: asked.get(name) for name in ports})))
        command = ["envoy", "--config-path", f"{folder}/envoy.json", "--concurrency", "1", "--disable-hot-restart"]
        stack.enter_context(running(command, folder / "log", CLIENT_CORE, lambda: all(map(accepts, ports.values()))))
        links = {name: http.client.HTTPConnection("127.0.0.1", port, timeout=30) for name, port in ports.items()}
        for program in programs:
            request(links[program.name], denied, 200 if program.is_floor else 403)
        runs, deadline = {name: Run() for name in links}, time.monotonic() + seconds
        # The listeners take turns, so that whatever else the machine does falls on all alike.
        for n in range(-WARM_UP, requests):
            for name, link in links.items():
                latency = request(link, allowed[n % len(allowed)], 200)
                runs[name].latencies += [latency] * (n >= 0)
            if n >= 0 and time.monotonic() > deadline:
                break
    added = (f"added {column}" for column in PERCENTILES)
    table("Allowed requests through Envoy, one at a time", "server", "requests", *PERCENTILES, *added)
    for name, run in runs.items():
        over = (ours - plain for ours, plain in zip(run.percentiles(), runs[BASELINE].percentiles(), strict=True))
        row(name, len(run.latencies), *run.percentiles(), *over)
