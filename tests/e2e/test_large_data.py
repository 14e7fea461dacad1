"""Data that is large enough to stay packed, and policies and data that do not fit the memory limit."""

import io
import json
import os
import random
import tarfile
from pathlib import Path

import pytest
from bundling import Key, Server, configure, opa, request, write
from mounts import Mount
from processes import eventually
from sidecar import Sidecar

MIB = 1 << 20
SLOW_LOAD_SECONDS = 120
POLICY = """package envoy.authz

default allow := false

allow if "reader" in data.users[input.parsed_path[0]].roles
"""


def users(numbers, role: str = "reader") -> dict:
    return {"users": {f"user{n}": {"roles": [f"team{n % 50}", role], "id": n} for n in numbers}}


def allows(sidecar, user: str) -> bool:
    return sidecar.check(request("GET", f"/{user}")).status.code == 0


def mebibytes(sidecar, measure: str) -> float:
    lines = Path(f"/proc/{sidecar.process.popen.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(measure)) / 1024


def peak_without_code(sidecar) -> float:
    """The kernel drops a program's own pages before it kills, and an unoptimised build has many."""
    return mebibytes(sidecar, "VmHWM") - mebibytes(sidecar, "RssFile")


def wait_for(sidecar, text: str) -> None:
    sidecar.process.wait_until(lambda: text in sidecar.process.output(), f"{text!r} in the output", SLOW_LOAD_SECONDS)


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_users_from_several_large_files_are_merged_and_reloaded(spawn, tmp_path):
    in_yaml = "users:\n" + "".join(f"  user{n}: {{roles: [reader]}}\n" for n in range(1, 4000, 2))
    files = {"policy.rego": POLICY, "a.json": json.dumps(users(range(0, 60_000, 2))), "b.yaml": in_yaml}
    mount = Mount(tmp_path / "policy", files)
    sidecar = Sidecar(spawn, [mount.path])
    assert [allows(sidecar, f"user{n}") for n in (0, 3999, 4001, 59_998)] == [True, True, False, True]

    mount.swap(files | {"b.yaml": "users: {user4001: {roles: [reader]}}"})
    eventually(lambda: allows(sidecar, "user4001"), "the new user", SLOW_LOAD_SECONDS)
    assert [allows(sidecar, f"user{n}") for n in (3999, 59_998)] == [False, True]

    mount.swap(files | {"b.yaml": "users: {user8: {id: 1}}"})
    wait_for(sidecar, "merge error: another file also gives data")
    assert allows(sidecar, "user4001")


def test_opas_signature_holds_for_large_files_however_they_are_laid_out(spawn, tmp_path):
    shuffled = random.Random(1).sample(range(2000), 2000)
    in_yaml = "".join(f"name{n}: {{z: {n}, a: [1.5, é]}}\n" for n in shuffled)
    files = {"policy.rego": POLICY, "data.json": json.dumps(users(shuffled), indent=2), "more/data.yaml": in_yaml}
    folder, key = write(tmp_path / "bundle", files), Key(tmp_path, "HS256")
    opa("sign", "--bundle", ".", "-o", folder, *key.signing, cwd=folder)
    sidecar = Sidecar(spawn, ["--bundle", folder, f"--verification-key={key.public}", "--signing-alg=HS256"])
    assert allows(sidecar, "user7")

    (tmp_path / "next").write_text(files["data.json"].replace('"user7"', '"mallory"'))
    (tmp_path / "next").replace(folder / "data.json")
    wait_for(sidecar, "digest mismatch")
    assert not allows(sidecar, "mallory")


GOOD = {"policy.rego": POLICY, "data.json": json.dumps(users([1]))}
BETTER = GOOD | {"data.json": json.dumps(users([2]))}


@pytest.fixture
def limit(spawn, tmp_path) -> int:
    """In MiB: what a sidecar with a small policy has allocated, and 52 more."""
    sidecar = Sidecar(spawn, [write(tmp_path / "unlimited", GOOD)])
    assert allows(sidecar, "user1")
    return round(mebibytes(sidecar, "RssAnon")) + 52


def limited(spawn, arguments: list, limit: int) -> Sidecar:
    return Sidecar(spawn, arguments, env=os.environ | {"REGOGATE_MEMORY_LIMIT_BYTES": str(limit * MIB)})


def test_files_that_would_not_fit_are_refused_with_their_size(spawn, tmp_path, limit):
    mount = Mount(tmp_path / "policy", GOOD)
    sidecar = limited(spawn, [mount.path], limit)
    # Each line is 1 KiB. These files can be read, but there is no room for what they hold beside them.
    lines = [f'"{n:01020}"' for n in range(30 * 1024)]
    too_large = {
        "unread.json": ("{}" + " " * (60 * MIB), 60),
        "packed.json": ('{"a": [' + ",\n".join(lines) + "]}", 30),
        "packed.yaml": ("a:\n-" + "\n-".join(f" {line}" for line in lines), 30),
        "long.rego": ("package long\nnames := [" + ",\n".join(lines[: 8 * 1024]) + "]", 8),
    }
    for name, (text, size) in too_large.items():
        mount.swap(BETTER | {name: text})
        wait_for(sidecar, f"{name}: it does not fit in memory: its size is {size}.0 MiB")
        assert allows(sidecar, "user1")
    mount.swap(BETTER)
    eventually(lambda: allows(sidecar, "user2"), "a version that fits", SLOW_LOAD_SECONDS)
    assert peak_without_code(sidecar) < limit


def test_a_bundle_that_would_not_fit_is_refused_with_its_size(spawn, tmp_path, limit):
    with Server() as server:
        server.publish(tarball(GOOD))
        sidecar = limited(spawn, configure(tmp_path, server.url), limit)
        server.publish(tarball(BETTER | {"wide/data.json": "{}" + " " * (60 * MIB)}))
        wait_for(sidecar, "it does not fit in memory: its size is 60.0 MiB")
        server.publish(bytes(40 * MIB))
        wait_for(sidecar, "the response does not fit in memory")
        assert allows(sidecar, "user1")
        server.publish(tarball(BETTER))
        eventually(lambda: allows(sidecar, "user2"), "a bundle that fits", SLOW_LOAD_SECONDS)
    assert peak_without_code(sidecar) < limit
