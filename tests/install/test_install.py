"""The last commit installs from a git URL and from its packages, and runs the README's example outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from processes import ROOT, Process, free_port, http_status

BINARIES = ["kubectl-regogate", "regogate", "regogate-webhook"]
LIBRARIES = ["regogate-kubernetes", "regogate-rego", "regogate-rego-io", "regogate-runtime"]


def run(*command, cwd: Path) -> None:
    subprocess.run(command, cwd=cwd, check=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", "--no-hardlinks", ROOT, ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A target folder with the checkout's compiled dependencies. They are copied, so that cargo changes none of them."""
    folder = tmp_path_factory.mktemp("target")
    built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug")
    ours = shutil.ignore_patterns("*regogate*")
    for part in ".fingerprint", "build", "deps":
        shutil.copytree(built / part, folder / "debug" / part, symlinks=True, ignore=ours)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def install(target, tmp_path, monkeypatch):
    """install(SOURCE ARGUMENTS) returns the folder of the binaries."""
    monkeypatch.setenv("CARGO_INCREMENTAL", "0")
    root = tmp_path / "installed"

    def install(*source) -> Path:
        run("cargo", "install", "--locked", "--debug", "--root", root, "--target-dir", target, *source, cwd=tmp_path)
        assert sorted(path.name for path in (root / "bin").iterdir()) == BINARIES
        for name in BINARIES:
            run(root / "bin" / name, "--version", cwd=tmp_path)
        return root / "bin"

    yield install
    shutil.rmtree(root, ignore_errors=True)


def without_ids(answer: str) -> str:
    return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", answer).strip()


def check_readme_example(binaries: Path, source: Path, log: Path) -> None:
    """Runs the commands of the README in `source`. Only their ports are changed."""
    readme = (source / "README.md").read_text()
    serve = re.search(r"(?m)^regogate (run .*)$", readme)
    questions = re.findall(r"(?m)^\$ regogate (ask .*)\n((?:[^$`\n].*\n)+)", readme)
    assert serve, "the README has no `regogate run`"
    assert {answer.split()[0] for _, answer in questions} == {"ALLOWED", "DENIED"}

    regogate = binaries / "regogate"
    grpc = f"127.0.0.1:{free_port()}"
    http = f"127.0.0.1:{free_port()}"
    addresses = [f"--addr={http}", f"--set=plugins.envoy_ext_authz_grpc.addr={grpc}"]
    sidecar = Process([regogate, *shlex.split(serve[1], comments=True), *addresses], log, cwd=source)
    try:
        sidecar.wait_until(lambda: http_status(f"http://{http}/health") == 200, "health")
        for question, answer in questions:
            command = [regogate, *shlex.split(question, comments=True), f"--addr={grpc}"]
            done = subprocess.run(command, cwd=source, capture_output=True, text=True, check=False)
            assert without_ids(done.stdout) == without_ids(answer), done.stderr
            assert done.returncode == (0 if answer.startswith("ALLOWED") else 1)
    finally:
        sidecar.stop()


def test_from_a_git_url(clone, install, tmp_path):
    binaries = install("--git", clone.as_uri(), "regogate")
    check_readme_example(binaries, clone, tmp_path / "sidecar.log")


def test_from_packages(clone, install, tmp_path):
    run("cargo", "package", "--frozen", "--no-verify", "--target-dir", tmp_path, cwd=clone)
    packages = {}
    for crate in (tmp_path / "package").glob("*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(tmp_path / "unpacked", filter="data")
        packages[re.split(r"-\d", crate.name)[0]] = tmp_path / "unpacked" / crate.stem
    assert sorted(packages) == ["regogate", *LIBRARIES]

    # The libraries are not on crates.io, where the package looks for them.
    patches = [f"--config=patch.crates-io.{name}.path='{packages[name]}'" for name in LIBRARIES]
    binaries = install("--offline", "--path", packages["regogate"], *patches)
    check_readme_example(binaries, packages["regogate"], tmp_path / "sidecar.log")
