"""Delta bundles, beside OPA."""

import copy
import json
import random

import pytest
from agents import PROGRAMS, Agent, polling_config
from bundling import POLICY, Key, Server, build, pack, repack, write
from processes import eventually

ROOTS = ["envoy", "access"]
DATA = {"revision": "r1", "methods": ["GET", "PUT"], "users": {"a/b": {"age": 1}, "c": [1, [2, 3]]}}


def tarball_of(files: dict) -> bytes:
    return pack({name: text.encode() for name, text in files.items()})


def snapshot(data: dict) -> bytes:
    manifest = json.dumps({"revision": data["revision"], "roots": ROOTS})
    return tarball_of({".manifest": manifest, "policy.rego": POLICY, "access/data.json": json.dumps(data)})


def delta(revision: str, *operations: dict, roots=ROOTS, **files: str) -> bytes:
    stamp = {"op": "upsert", "path": "/access/revision", "value": revision}
    manifest = json.dumps({"revision": revision, "roots": roots})
    return tarball_of({".manifest": manifest, "patch.json": json.dumps({"data": [stamp, *operations]}), **files})


def op(kind: str, path: str, value=None) -> dict:
    return {"op": kind, "path": f"/access/{path}", "value": value}


class Queue(Server):
    """Answers each ETag with the bundle after it, as OPA's documentation suggests. It holds other requests."""

    def __init__(self, *tarballs: bytes) -> None:
        super().__init__()
        self.tarballs = list(tarballs)
        self.answer = self.serve

    def put(self, position: int, tarball: bytes) -> None:
        with self.changed:
            self.tarballs[position:] = [tarball]
            self.changed.notify_all()

    def serve(self, handler) -> None:
        position = int(handler.headers.get("if-none-match", -1)) + 1
        with self.changed:
            self.changed.wait_for(lambda: position < len(self.tarballs), 1)
            following = self.tarballs[position : position + 1]
        headers = {"etag": position, "content-type": "application/vnd.openpolicyagent.bundles"}
        return handler.reply(200, following[0], headers) if following else handler.reply(304)


@pytest.fixture
def start(spawn, tmp_path):
    def start(program, server, *arguments, bundle=None, **sections) -> Agent:
        config = polling_config(program, {"url": server.url}, {"long_polling_timeout_seconds": 1}, **(bundle or {}))
        return Agent(program, spawn, tmp_path, config | sections, *arguments)

    return start


@pytest.mark.parametrize("program", PROGRAMS)
def test_deltas_apply_in_turn_until_a_snapshot_replaces_them(start, program):
    first = delta("d1", op("upsert", "methods/-", "HEAD"), op("upsert", "methods/0", "X"), op("remove", "methods/2"))
    second = delta("d2", op("replace", "users/a~1b/age", 2.5), op("upsert", "new/x%20y/z", {}), op("remove", "users/c"))
    with Queue(snapshot(DATA), first, second) as server:
        agent = start(program, server)
        agent.wait_for("d2")
        wanted = {"methods": ["X", "GET", "HEAD"], "users": {"a/b": {"age": 2.5}}, "new": {"x y": {"z": {}}}}
        assert agent.data("access") == wanted | {"revision": "d2"}
        assert agent.data("system/bundles/authz/manifest/revision") == "d2"
        eventually(
            lambda: {"type": "delta", "active_revision": "d2"}.items() <= agent.bundle_status().items(), "status"
        )
        assert server.seen[0].headers["prefer"] == "modes=snapshot,delta;wait=1"
        server.put(3, snapshot(DATA | {"revision": "r2"}))
        agent.wait_for("r2")
        assert agent.data("access") == DATA | {"revision": "r2"}


BAD_DELTAS = [
    delta("bad", op("remove", "methods/0"), op("remove", "nothing")),
    delta("bad", op("replace", "methods/2", 1)),
    delta("bad", op("upsert", "revision/a/b", 1)),
    delta("bad", op("add", "methods/-", 1)),
    delta("bad", {"op": "upsert", "path": "/accessory", "value": 1}),
    delta("bad", roots=["access"]),
    delta("bad", **{"policy.rego": POLICY}),
    delta("bad", {"op": "upsert", "path": "/envoy/authz/allow", "value": True}),
    tarball_of({".manifest": json.dumps({"roots": ROOTS}), "patch.json": '{"data": [{"op": "remove", "path": "/acc'}),
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("half", [0, 1])
def test_a_bad_delta_changes_nothing_and_the_server_is_told_where_we_are(start, program, half):
    def answer(handler):
        """Each bad one is sent once, and only to a client that says it has the snapshot."""
        if handler.headers["if-none-match"] == "0" and unsent:
            return handler.reply(200, unsent.pop(), {"etag": "bad"})
        return server.serve(handler)

    # In two halves, since the wait grows with each failure.
    unsent = BAD_DELTAS[half::2]
    tries = len(unsent) + 1
    with Queue(snapshot(DATA), delta("d1")) as server:
        server.answer = answer
        agent = start(program, server)
        agent.wait_for("d1")
        assert agent.data("access") == DATA | {"revision": "d1"}
        etags = [seen.headers["if-none-match"] for seen in server.seen]
        assert etags[: tries + 1] == [None] + ["0"] * tries


def random_operation(chance: random.Random, data: dict) -> dict:
    """One that applies to `data`, which it changes to match."""
    parent, path = data, []
    while True:
        keys = [key for key in parent if key != "revision"] if isinstance(parent, dict) else range(len(parent))
        key = chance.choice(keys) if keys and chance.random() < 0.9 else None
        if key is None or not isinstance(parent[key], dict | list) or (path and chance.random() < 0.2):
            break
        parent, path = parent[key], [*path, str(key)]
    value = chance.choice([None, 1.5, "é", [], {"k": [1, {"l": 2}]}, 2**70])
    kind = "upsert" if key is None else chance.choice(["upsert", "replace", "remove"])
    if key is None:
        key = f"k{chance.randrange(10**9)}" if isinstance(parent, dict) else len(parent)
    if kind == "remove":
        del parent[key]
    elif kind == "upsert" and isinstance(parent, list):
        parent.insert(key, copy.deepcopy(value))
    else:
        parent[key] = copy.deepcopy(value)
    return op(kind, "/".join([*path, str(key)]), value)


@pytest.mark.parametrize("program", PROGRAMS)
def test_random_deltas_on_data_that_is_large_enough_to_be_packed(start, program):
    chance = random.Random(1)
    data = {
        "revision": "r1",
        "users": {f"u{n}": {"name": f"{n:040}", "roles": [n, n + 1]} for n in range(8000)},
        "grants": [{"to": f"{n:040}"} for n in range(4000)],
    }
    tarballs = [snapshot(data)]
    # Within one delta, OPA applies a change inside an array's item after a later shift of that array.
    size = 1 if program == "opa" else 40
    tarballs += [delta(f"d{n}", *(random_operation(chance, data) for _ in range(size))) for n in range(10)]
    with Queue(*tarballs) as server:
        agent = start(program, server)
        agent.wait_for("d9")
        assert agent.data("access") == data | {"revision": "d9"}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_delta_needs_no_snapshot_before_it(start, tmp_path, program):
    with Queue(delta("d1", op("upsert", "methods", ["GET"]), roots=["access"])) as server:
        agent = start(program, server, write(tmp_path / "local", {"policy.rego": POLICY}))
        agent.wait_for("d1")
        assert agent.data("access") == {"revision": "d1", "methods": ["GET"]}


def test_a_delta_with_no_operations_erases_nothing(start):
    manifest = json.dumps({"revision": "d1", "roots": ROOTS})
    with Queue(snapshot(DATA), tarball_of({".manifest": manifest, "patch.json": '{"data": []}'})) as server:
        agent = start("regogate", server)
        eventually(lambda: agent.data("system/bundles/authz/manifest/revision") == "d1", "the delta")
        assert agent.data("access") == DATA


def test_a_delta_is_never_applied_to_other_data_than_it_was_meant_for(start, tmp_path):
    with Queue(delta("d1")) as server:
        start("regogate", server, write(tmp_path / "local", {"p.rego": POLICY})).wait_for_error("send a snapshot first")
    with Server() as server:
        server.publish(snapshot(DATA))
        agent = start("regogate", server)
        agent.wait_for("r1")
        server.publish(repack(snapshot(DATA | {"revision": "r2"}), {"policy.rego": b"package envoy.authz\n{"}))
        agent.wait_for_error("policy.rego")
        server.publish(delta("d1"))
        agent.wait_for_error("a snapshot that is not active")
        assert agent.data("access/revision") == "r1"
        assert server.seen[-1].headers["prefer"].startswith("modes=snapshot;")


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_delta_is_refused_where_a_restart_would_undo_it(start, tmp_path, program):
    tarball = snapshot(DATA)
    with Queue(tarball, delta("d1")) as server:
        agent = start(program, server, bundle={"persist": True})
        agent.wait_for_error("persist")
        assert agent.data("access/revision") == "r1"
        assert (tmp_path / ".opa/bundles/authz/bundle.tar.gz").read_bytes() == tarball


@pytest.mark.parametrize("program", PROGRAMS)
def test_signed_bundles_take_a_delta_only_if_told_to(start, tmp_path, program):
    key = Key(tmp_path)
    with Queue(build(tmp_path, "r1", *key.signing), delta("d1", roots=[""])) as server:
        strict = start(program, server, bundle={"signing": {"keyid": "release"}}, **key.settings)
        strict.wait_for_error("delta bundle")
        assert strict.data("access/revision") == "r1"
        signing = {"keyid": "release", "allow_unsigned_delta_bundles": True}
        start(program, server, bundle={"signing": signing}, **key.settings).wait_for("d1")
