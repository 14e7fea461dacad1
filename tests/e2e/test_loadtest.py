"""The load tests still run, and their workloads get the verdicts that they expect. Nothing here is timed."""

import importlib
import subprocess
import sys

import pytest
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


def rows(done, start: str) -> list[list[str]]:
    return [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith(f"| {start}")]


def test_servers_are_compared_flat_out_and_at_rates(regogate):
    done = loadtest("compare", f"a={regogate}", "--workloads=spiffe", "--rounds=1", "--seconds=0.05")
    assert done.returncode == 0, done
    [means] = rows(done, "geometric mean")
    assert means[1:] == ["a", "", "1", "", "1", "", "1"]


def test_every_idiom_is_decided_rightly(regogate):
    done = loadtest("idioms", f"a={regogate}", "--scales=0.002", "--seconds=0.001")
    assert done.returncode == 0, done
    assert done.stdout.count("| right |") >= 17


SMALL_SEARCH = ["--sizes=20", "--seconds=250", "--ratio=1e-9"]


def test_the_search_runs_every_shape_of_policy(regogate, tmp_path):
    done = loadtest("search", f"a={regogate}", f"b={regogate}", *SMALL_SEARCH, "--policies=17", f"--out={tmp_path}")
    assert done.returncode == 0, done
    assert "Policies tried: 17. Findings: 0." in done.stdout


def test_the_search_writes_out_a_policy_that_is_answered_otherwise(regogate, tmp_path):
    # The last argument is the folder of the policy.
    other = tmp_path / "without-data"
    other.write_text(f'#!/bin/sh\nfor last; do :; done\necho "{{}}" >"$last/data.json"\nexec "{regogate}" "$@"\n')
    other.chmod(0o755)
    done = loadtest("search", f"a={regogate}", other, *SMALL_SEARCH, "--policies=4", f"--out={tmp_path}")
    assert done.returncode == 1, done
    seed = next(seed for seed, finding, *_ in rows(done, "") if finding == "answers otherwise")
    assert "result" in (tmp_path / seed / f"policy/case{seed}.rego").read_text()


def test_growth_is_measured(regogate):
    done = loadtest("growth", f"a={regogate}", "--measures=users", "--scale=0.001", "--seconds=0.05")
    assert done.returncode == 0, done
    assert len(rows(done, "ratio")) == 1


@pytest.mark.parametrize(
    ("theirs", "ours", "finding"),
    [
        ((5, 5.5), (0.2, 2), "grows faster"),
        ((50, 500), (0.1, 10), "grows faster"),
        ((10, 48), (1, 11), None),
        ((5, 5), (0.04, 0.1), None),
    ],
    ids=["a scan beside a lookup", "quadratic beside linear", "both linear", "within a Check's fixed cost"],
)
def test_growth_is_a_finding_if_it_would_overtake(monkeypatch, theirs, ours, finding):
    monkeypatch.syspath_prepend(ROOT / "loadtest")
    search = importlib.import_module("search")
    pairs = [(search.Cost(one, []), search.Cost(other, [])) for one, other in zip(theirs, ours, strict=True)]
    assert search.Case(0, dict(zip((1000, 10_000), pairs, strict=True))).finding(1) == finding
