"""The ghz scenarios: Check at a fixed rate, and flat out."""

import json
import shutil
import subprocess
from pathlib import Path

from checks import Check
from client import IN_FLIGHT, Failed, Run
from servers import Server

PROTO = Path(__file__).resolve().parents[1] / "proto/external_auth.proto"
VARIETY = 200


def require() -> None:
    if not shutil.which("ghz"):
        raise Failed("ghz is not on PATH. To install it: go install github.com/bojand/ghz/cmd/ghz@v0.93.0")


def run(server: Server, checks: list[Check], seconds: float, rate: int) -> Run:
    """A rate of 0 is flat out."""
    requests = server.folder / "requests.json"
    requests.write_text(json.dumps([one.json() for one in checks[:VARIETY]]))
    command = ["ghz", "--insecure", f"--proto={PROTO}", "--call=envoy.service.auth.v3.Authorization/Check"]
    command += [f"--data-file={requests}", "--format=json", f"--concurrency={IN_FLIGHT}", f"--rps={rate}"]
    command += [f"--duration={seconds}s", "--duration-stop=wait", f"127.0.0.1:{server.port}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 60, check=False)
    if done.returncode:
        raise Failed(f"ghz failed: {done.stderr}")
    report = json.loads(done.stdout)
    if set(report["statusCodeDistribution"]) != {"OK"}:
        raise Failed(f"ghz's calls failed: {report['errorDistribution']}")
    return Run(report["total"] / 1e9, [call["latency"] / 1e9 for call in report["details"]])
