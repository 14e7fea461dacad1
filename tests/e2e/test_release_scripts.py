"""The steps of the release workflow that need neither GitHub nor Docker."""

import re
import shutil
import subprocess
import tarfile
import tomllib

import pytest
from processes import ROOT, tool

SCRIPTS = ROOT / ".ci/release"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def run(*command) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def output(*command) -> str:
    done = run(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tag_of_this_version_names_an_image_after_the_repository():
    printed = output(SCRIPTS / "names", f"v{VERSION}", "Some-Owner/RegoGate")
    assert printed == f"version={VERSION}\nimage=ghcr.io/some-owner/regogate\n"


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("Cargo.toml", 'version = "{}"', "the workspace's version"),
        ("deploy/chart/Chart.yaml", "version: {}", "the chart's version"),
        ("deploy/chart/Chart.yaml", "appVersion: {}", "the chart's appVersion"),
    ],
)
def test_a_tag_that_differs_from_any_version_is_refused(tmp_path, file, line, cause):
    for name in ".ci/release/names", "Cargo.toml", "deploy/chart/Chart.yaml":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    text = (tmp_path / file).read_text()
    (tmp_path / file).write_text(text.replace(f"\n{line.format(VERSION)}", f"\n{line.format('9.9.9')}"))
    done = run(tmp_path / ".ci/release/names", f"v{VERSION}", "owner/regogate")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{cause} is 9.9.9" in done.stderr


def test_the_packaged_chart_runs_and_injects_the_published_image(tmp_path):
    image = "registry.example/owner/regogate"
    output(SCRIPTS / "chart", image, tmp_path)
    manifest = output(tool("helm"), "template", "regogate", tmp_path / f"regogate-{VERSION}.tgz")
    assert re.findall(r'(?:image: "|--image=)([^"\s]+)', manifest) == [f"{image}:{VERSION}"] * 2


def test_an_archive_holds_the_binaries_as_programs_and_the_licence(tmp_path):
    (tmp_path / "program").touch(0o755)
    output(SCRIPTS / "archive", tmp_path / "assets/packed.tar.gz", tmp_path / "program")
    with tarfile.open(tmp_path / "assets/packed.tar.gz") as archive:
        assert {member.name: bool(member.mode & 0o100) for member in archive} == {"LICENSE": False, "program": True}


def test_the_workflows_pin_each_action_to_a_commit():
    workflows = "".join(path.read_text() for path in (ROOT / ".github/workflows").iterdir())
    actions = [action for action in re.findall(r"uses: (\S+)", workflows) if not action.startswith("./")]
    assert actions
    assert [action for action in actions if not re.search("@[0-9a-f]{40}$", action)] == []
