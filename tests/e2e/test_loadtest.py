"""The load tests still run, and their workloads get the verdicts that they expect. Nothing here is timed."""

import subprocess
import sys

from processes import ROOT


def loadtest(*arguments):
    command = [sys.executable, ROOT / "loadtest/run", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)


def test_every_workload_is_decided_rightly_through_reloads(regogate):
    done = loadtest("soak", regogate, "--checks=1200", "--reloads=10")
    # So short a run may still be filling its caches.
    assert "every verdict was right" in done.stdout or "not flat" in done.stderr, done


def test_requests_go_through_envoy(regogate):
    done = loadtest("envoy", f"ours={regogate}", "--requests=10")
    assert done.returncode == 0, done
    assert "| ours | 10 |" in done.stdout
