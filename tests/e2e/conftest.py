"""Fixtures that every end-to-end test may use. Plain helpers are in processes.py and mounts.py."""

from pathlib import Path

import pytest
from cluster import cluster  # noqa: F401
from processes import Process, binary


def _spawner(folder: Path):
    started: list[Process] = []

    def spawn(command, **options) -> Process:
        started.append(Process(command, folder / f"{len(started)}-{Path(command[0]).name}.log", **options))
        return started[-1]

    yield spawn
    for process in reversed(started):
        process.stop()
        print(f"--- {process.log}\n{process.output()[-3000:]}")


@pytest.fixture
def spawn(tmp_path_factory):
    """spawn(command, **popen_options) starts a Process that is killed when the test ends."""
    yield from _spawner(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def spawn_for_module(tmp_path_factory):
    yield from _spawner(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="session")
def regogate() -> str:
    return binary("regogate")


@pytest.fixture(scope="session")
def regogate_webhook() -> str:
    return binary("regogate-webhook")
