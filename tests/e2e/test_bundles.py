"""Bundles from the real `opa`: on disk and from a service, signed, persisted and reported on."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from agents import PROGRAMS, Agent, polling_config
from bundling import RESOURCE, Key, Server, build, configure, files_of, opa, repack, request, served_revision, write
from processes import eventually, free_port, tool
from sidecar import Sidecar

ALGORITHMS = ["EdDSA", *(kind + bits for kind in ("RS", "PS", "ES", "HS") for bits in ("256", "384", "512"))]
SIGNED = {"signing": {"keyid": "release"}}


@pytest.fixture
def server():
    with Server() as server:
        yield server


def refusal(regogate, *arguments) -> str:
    ports = ["--addr=127.0.0.1:0", "--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:0"]
    command = [regogate, "run", "--server", *ports, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    return done.stderr


@pytest.mark.parametrize("flags", [[], ["--optimize=1", "--entrypoint=envoy/authz/allow"]], ids=["plain", "optimized"])
def test_a_tarball_on_disk_is_served_and_followed(spawn, tmp_path, flags):
    path = tmp_path / "bundle.tar.gz"
    path.write_bytes(build(tmp_path, "r1", *flags))
    sidecar = Sidecar(spawn, [path])
    assert served_revision(sidecar) == "r1"
    path.write_bytes(build(tmp_path, "r2", *flags))
    eventually(lambda: served_revision(sidecar) == "r2", "the new tarball")
    assert sidecar.status()["bundles"][str(path)]["active_revision"] == "r2"


@pytest.mark.parametrize("signed_as", [".", "bundle"])
def test_a_folder_that_opa_signed_loads_until_it_is_edited(spawn, tmp_path, signed_as):
    key = Key(tmp_path)
    files = files_of("r1") | {".manifest": '{"roots": ["envoy", "access"], "revision": "r1"}', "notes.json": "{"}
    folder = write(tmp_path / "bundle", files)
    opa("sign", "--bundle", signed_as, "-o", folder, *key.signing, cwd=folder if signed_as == "." else tmp_path)
    verifying = [f"--verification-key={key.public}", "--signing-alg=ES256"]
    sidecar = Sidecar(spawn, ["--bundle", "bundle", *verifying], cwd=tmp_path)
    write(folder, files_of("r2"))
    sidecar.process.wait_for_output("has changed since it was signed")
    assert served_revision(sidecar) == "r1"


MANIFEST = '{"revision": "r1"}'
LAYOUTS = {
    "at the root": {".manifest": MANIFEST, "a/data.json": "1"},
    "no manifest": {"a/b/data.json": "1"},
    "nested": {"in/.manifest": MANIFEST, "in/a/data.json": "1", "out/data.json": "2", "p.rego": "package p\nq := 3"},
    "two manifests": {".manifest": MANIFEST, "a/.manifest": MANIFEST},
    "other name": {"a.manifest": '{"roots": ["b"]}', "a/data.json": "1"},
    "nested patch": {".manifest": MANIFEST, "a/patch.json": "{}", "a/data.json": "1"},
    "nested signatures": {".manifest": MANIFEST, "a/.signatures.json": "{}", "a/data.json": "1"},
    "root as written": {".manifest": '{"roots": ["p/a%2Fb"]}', "p.rego": 'package p["a%2Fb"]\nq := 3'},
    "root not decoded": {".manifest": '{"roots": ["p/a%2Fb"]}', "p.rego": 'package p["a/b"]\nq := 3'},
    "generated": {".manifest": '{"generated": true}', "p.rego": "package p\nq := 3"},
}


@pytest.mark.parametrize("is_packed", [False, True], ids=["folder", "tarball"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bundle_has_the_root_that_opa_gives_it(regogate, tmp_path, layout, is_packed):
    path = write(tmp_path / "bundle", LAYOUTS[layout])
    if is_packed:
        path = shutil.make_archive(path, "gztar", path)

    def loaded(program):
        command = [program, "eval", "--format=json", "--bundle", path, "data"]
        done = subprocess.run(command, capture_output=True, timeout=60, check=False)
        if done.returncode != 0:
            return "refused"
        data = json.loads(done.stdout)["result"][0]["expressions"][0]["value"]
        return {key: value for key, value in data.items() if key != "system"}

    assert loaded(regogate) == loaded(tool("opa"))


def test_a_served_or_persisted_bundle_may_have_its_manifest_out_of_place(spawn, tmp_path, server):
    server.publish(repack(build(tmp_path, "r1"), {"/.manifest": None, "/access/.manifest": MANIFEST.encode()}))
    arguments = configure(tmp_path, server.url, bundle={"persist": True}, persistence_directory=str(tmp_path / "store"))
    sidecar = Sidecar(spawn, arguments)
    sidecar.process.wait_for_output("is out of place")
    eventually((tmp_path / "store/bundles/authz/format").exists, "the copy")
    sidecar.process.stop()
    server.answer = lambda handler: handler.reply(503)
    assert served_revision(Sidecar(spawn, arguments)) == "r1"


def test_flags_about_signatures_are_never_ignored(regogate, spawn, tmp_path):
    key, signed, unsigned = Key(tmp_path, "HS256"), tmp_path / "signed.tar.gz", tmp_path / "unsigned.tar.gz"
    signed.write_bytes(build(tmp_path, "r1", *key.signing))
    unsigned.write_bytes(build(tmp_path, "r1"))
    verifying = ["--verification-key", key.file, "--signing-alg=HS256"]
    assert "no verification key is configured" in refusal(regogate, signed)
    assert "it is not signed" in refusal(regogate, unsigned, *verifying)
    assert "its scope is" in refusal(regogate, signed, *verifying, "--scope=production")
    assert "add --bundle" in refusal(regogate, write(tmp_path / "loose", files_of("r1")), *verifying)
    for flags in (verifying, ["--skip-verify"]):
        assert served_revision(Sidecar(spawn, [signed, *flags])) == "r1"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_that_opa_signs_with(spawn, tmp_path, server, algorithm):
    key = Key(tmp_path, algorithm)
    server.publish(build(tmp_path, "r1", *key.signing))
    assert served_revision(Sidecar(spawn, configure(tmp_path, server.url, bundle=SIGNED, **key.settings))) == "r1"


def test_a_signature_may_name_its_key_and_scope(spawn, tmp_path, server):
    key = Key(tmp_path)
    claims = write(tmp_path, {"claims.json": '{"keyid": "release", "scope": "production"}'}) / "claims.json"
    server.publish(build(tmp_path, "r1", *key.signing, "--claims-file", claims, "--verification-key-id=release"))
    arguments = configure(tmp_path, server.url, bundle={"signing": {"scope": "production"}}, **key.settings)
    assert served_revision(Sidecar(spawn, arguments)) == "r1"


def test_no_request_is_logged_before_its_mask_has_loaded(spawn, tmp_path, server):
    mask = 'package system.log\nmask contains "/input/attributes/request/http/headers/x-pet"'
    arguments = [*configure(tmp_path, server.url), write(tmp_path / "local", {"mask.rego": mask})]
    sidecar = Sidecar(spawn, [*arguments, "--set=decision_logs.console=true"], healthy=False)
    sidecar.check(request("GET", "/", {"x-pet": "HUSHHUSH"}))
    [event] = sidecar.events(1)
    assert (event["error"]["code"], event["erased"]) == ("policy_not_ready", ["/input"])
    assert "HUSHHUSH" not in sidecar.process.output()


def test_opas_status_metrics_are_not_promised(spawn, tmp_path, server):
    sidecar = Sidecar(spawn, configure(tmp_path, server.url, status={"prometheus": True}), healthy=False)
    sidecar.process.wait_for_output("status.prometheus adds none of OPA's series")


def test_nothing_is_allowed_or_healthy_until_every_bundle_is_active(spawn, tmp_path, server):
    policy = {"policy.rego": "package envoy.authz\nallow if not data.blocked.all", ".manifest": '{"roots": ["envoy"]}'}
    health = 'package system.health\nready if { input.plugins_ready; input.plugin_state.bundle == "OK" }'
    server.publish(build(tmp_path, "p1", files=policy))
    arguments = [*configure(tmp_path, server.url), "--set=bundles.blocked.polling.max_delay_seconds=1"]
    arguments.append(write(tmp_path / "local", {"health.rego": health}))
    sidecar = Sidecar(spawn, arguments, healthy=False)
    eventually(lambda: sidecar.status()["bundles"]["blocked"].get("http_code") == 404, "the failed download")
    eventually(lambda: "size" in sidecar.status()["bundles"]["authz"], "the other download")
    for probe in ("", "?plugins", "?bundles", "?bundles&exclude-plugin=bundle", "?exclude-plugin=status", "/ready"):
        assert sidecar.get(f"/health{probe}") == 500
    assert [sidecar.get(path) for path in ("/health/live", "/health?plugins&exclude-plugin=bundle")] == [200, 200]
    assert sidecar.status()["plugins"]["bundle"] == {"state": "NOT_READY"}
    assert sidecar.check(request()).status.code != 0

    data = {"blocked/data.json": '{"all": false}', ".manifest": '{"roots": ["blocked"]}'}
    server.publish(build(tmp_path, "d1", files=data), "/bundles/blocked")
    eventually(lambda: sidecar.get("/health?bundles") == 200, "health")
    assert sidecar.get("/health/ready") == 200
    assert sidecar.check(request()).status.code == 0
    assert {name: one["active_revision"] for name, one in sidecar.status()["bundles"].items()} == {
        "authz": "p1",
        "blocked": "d1",
    }


def test_polling_sends_the_etag_and_loads_only_what_is_new(spawn, tmp_path, server):
    server.publish(build(tmp_path, "r1"))
    sidecar = Sidecar(spawn, configure(tmp_path, server.url, decision_logs={"console": True}))
    eventually(lambda: len(server.seen) >= 4, "some polls")
    first, *later = server.seen
    assert (first.headers["prefer"], first.headers["if-none-match"]) == ("modes=snapshot,delta", None)
    assert all(seen.headers["if-none-match"] for seen in later)
    server.publish(build(tmp_path, "r2"))
    eventually(lambda: served_revision(sidecar) == "r2", "the new bundle")
    assert sidecar.status()["reloads"] == 1
    sidecar.process.wait_for_output('"bundles":{"authz":{"revision":"r2"}}')


def test_a_long_poll_brings_a_bundle_without_the_delay(spawn, tmp_path, server):
    server.publish(build(tmp_path, "r1"))
    polling = {"min_delay_seconds": 3600, "max_delay_seconds": 3600, "long_polling_timeout_seconds": 600}
    sidecar = Sidecar(spawn, configure(tmp_path, server.url, bundle={"polling": polling}))
    eventually(lambda: len(server.seen) == 2, "a held request")
    server.publish(build(tmp_path, "r2"))
    eventually(lambda: served_revision(sidecar) == "r2" and len(server.seen) == 3, "the new bundle")
    assert {seen.headers["prefer"] for seen in server.seen} == {"modes=snapshot,delta;wait=600"}


def test_a_persisted_bundle_serves_without_its_server_and_is_verified_again(spawn, tmp_path):
    key, stored = Key(tmp_path), tmp_path / "store/bundles/authz/bundle.tar.gz"
    settings = {"bundle": SIGNED | {"persist": True}, "persistence_directory": str(tmp_path / "store"), **key.settings}
    with Server() as server:
        server.publish(build(tmp_path, "r1", *key.signing))
        arguments = configure(tmp_path, server.url, **settings)
        first = Sidecar(spawn, arguments)
        eventually(stored.exists, "the copy")
        first.process.stop()
        server.answer = lambda handler: handler.reply(503)
        assert served_revision(Sidecar(spawn, arguments)) == "r1"

        stored.write_bytes(build(tmp_path, "forged"))
        sidecar = Sidecar(spawn, arguments, healthy=False)
        sidecar.process.wait_for_output("The persisted bundle did not load.")
        assert served_revision(sidecar) is None


def test_a_restart_keeps_a_revocation_that_came_with_held_rego(spawn, tmp_path, server):
    def verdicts(sidecar) -> list[bool]:
        return [sidecar.check(request(method)).status.code == 0 for method in ("GET", "DELETE")]

    server.publish(build(tmp_path, "r1", files=files_of("r1", ("GET", "DELETE"))))
    arguments = configure(tmp_path, server.url, bundle={"persist": True}, persistence_directory=str(tmp_path / "store"))
    stored = tmp_path / "store/bundles/authz/bundle.tar.gz"
    sidecar = Sidecar(spawn, arguments)
    assert verdicts(sidecar) == [True, True]

    stale_test = b'package checks\ntest_delete if "DELETE" in data.access.methods\n'
    revocation = repack(build(tmp_path, "r2"), {"/checks.rego": stale_test})
    server.publish(revocation)
    eventually(lambda: stored.exists() and stored.read_bytes() == revocation, "the copy")
    assert verdicts(sidecar) == [True, False]
    sidecar.process.stop()
    server.answer = lambda handler: handler.reply(503)
    assert verdicts(Sidecar(spawn, arguments)) == [True, False]


def test_the_memory_of_a_replaced_bundle_is_given_back(spawn, tmp_path, server):
    def large(revision: str) -> bytes:
        """With 30 MB of data that no other revision has, and that packing cannot make smaller."""
        keys = {f"user{n}": f"{revision}-{n:01000}" for n in range(30_000)}
        return repack(build(tmp_path, revision), {"/keys/data.json": json.dumps(keys).encode()}, level=1)

    server.publish(large("r1"))
    sidecar = Sidecar(spawn, configure(tmp_path, server.url, decision_logs={"console": True}))

    def resident_pages() -> int:
        _, resident, shared, *_ = map(int, Path(f"/proc/{sidecar.process.popen.pid}/statm").read_text().split())
        return resident - shared

    eventually(lambda: len(server.seen) > 1, "the load to end")
    with_one_copy = resident_pages()
    for revision in ("r2", "r3"):
        server.publish(large(revision))
        eventually(lambda wanted=revision: served_revision(sidecar) == wanted, revision, 120)
        eventually(lambda: resident_pages() < 1.3 * with_one_copy, "one copy of the data")


def test_opas_reports_and_persisted_copy_are_matched(spawn, tmp_path, server):
    server.publish(build(tmp_path, "r1"))
    arguments = configure(
        tmp_path,
        server.url,
        bundle={"persist": True, "polling": {"min_delay_seconds": 1, "max_delay_seconds": 1}},
        persistence_directory=str(tmp_path / "store"),
        status={"service": "main", "partition_name": "east", "console": True},
    )

    def report(sender: str, having: str) -> dict:
        def found():
            reports = [json.loads(seen.body) for seen in server.requests("/status/east")]
            sent = [one for one in reports if one["labels"]["by"] == sender and "bundles" in one]
            return next((one for one in sent if one["bundles"]["authz"].get(having)), None)

        return eventually(found, f"a report with {having} from {sender}")

    address = f"--addr=127.0.0.1:{free_port()}"
    peer = spawn([tool("opa"), "run", "--server", "--disable-telemetry", address, "--set=labels.by=opa", *arguments])
    theirs = report("opa", "active_revision")
    del server.bundles[RESOURCE]
    their_failure = report("opa", "code")["bundles"]["authz"]
    peer.stop()

    sidecar = Sidecar(spawn, [*arguments, "--set=labels.by=regogate"])
    assert served_revision(sidecar) == "r1"
    ours = report("regogate", "code")
    assert ours["labels"].keys() == theirs["labels"].keys()
    assert ours["plugins"]["bundle"] == {"state": "OK"}
    for field in ("name", "active_revision", "type", "code", "http_code"):
        assert ours["bundles"]["authz"][field] == their_failure[field]
    server.publish(build(tmp_path, "r2"))
    assert report("regogate", "size")["bundles"]["authz"].keys() == theirs["bundles"]["authz"].keys() - {"metrics"}
    sidecar.process.wait_for_output('"type":"openpolicyagent.org/status"')


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_older_bundle_section(spawn, tmp_path, server, program):
    server.publish(build(tmp_path, "r1"), "/all/team/authz")
    older = {"name": "team/authz", "prefix": "/all/", "service": "main"}
    config = {"services": [{"name": "main", "url": server.url}], "bundle": older, "status": {"service": "main"}}
    Agent(program, spawn, tmp_path, config | {"bundles": {"unused": {"service": "main"}}}).wait_for("r1")

    def reported() -> list:
        return [json.loads(seen.body).get("bundle", {}).get("active_revision") for seen in server.requests("/status")]

    eventually(lambda: "r1" in reported(), "the report")
    assert server.requests("/bundles/unused") == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_etag_of_a_replaced_bundle_can_still_be_sent(spawn, tmp_path, server, program):
    def answer(handler):
        known = handler.headers.get("if-none-match", "").split(", ")[0]
        revision = {"": "r1", "r1": "r2"}.get(known)
        return handler.reply(200, tarballs[revision], {"etag": revision}) if revision else handler.reply(304)

    tarballs = {revision: build(tmp_path, revision) for revision in ("r1", "r2")}
    server.answer = answer
    polling = {"superseded_etag_ttl_seconds": 3600}
    Agent(program, spawn, tmp_path, polling_config(program, {"url": server.url}, polling=polling))
    eventually(lambda: len(server.seen) >= 3, "three polls")
    assert [seen.headers["if-none-match"] for seen in server.seen[:3]] == [None, "r1", "r2, r1"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_service_that_nothing_uses_needs_no_url(spawn, tmp_path, server, program):
    server.publish(build(tmp_path, "r1"))
    config = polling_config(program, {"url": server.url})
    config["services"] |= {"unset": {"url": "${NOT_SET_ANYWHERE}"}, "empty": {"url": ""}}
    Agent(program, spawn, tmp_path, config).wait_for("r1")


@pytest.mark.parametrize("naming", [[], ["--set=bundles.authz.service=main"]], ids=["by default", "by name"])
def test_a_service_that_is_used_needs_its_url(regogate, tmp_path, naming):
    assert "whose url is not set" in refusal(regogate, *configure(tmp_path, ""), *naming)


@pytest.mark.parametrize("program", PROGRAMS)
def test_discoverys_key_does_not_call_for_other_signatures(spawn, tmp_path, server, program):
    key, config = Key(tmp_path), polling_config(program, {"url": server.url})
    discovered = {"data.json": json.dumps({"bundles": config.pop("bundles")})}
    server.publish(build(tmp_path, "c1", *key.signing, files=discovered), "/config")
    server.publish(build(tmp_path, "r1"))
    discovery = {"service": "main", "resource": "config", **SIGNED}
    agent = Agent(program, spawn, tmp_path, config | key.settings | {"discovery": discovery})
    agent.wait_for("r1")
    server.publish(build(tmp_path, "forged", *Key(tmp_path).signing, "--verification-key-id=release"))
    agent.wait_for_error()
    assert agent.data("access/revision") == "r1"


@pytest.mark.parametrize("signing", [{}, {"keyid": "release"}], ids=["any key", "named key"])
def test_a_key_that_is_discovered_does_call_for_signatures(spawn, tmp_path, server, signing):
    key, config = Key(tmp_path), polling_config("regogate", {"url": server.url})
    keys = {"policies": Key(tmp_path).settings["keys"]["release"]}
    discovered = {"data.json": json.dumps({"bundles": config.pop("bundles"), "keys": keys})}
    claims = write(tmp_path, {"claims.json": '{"keyid": "release"}'}) / "claims.json"
    flags = [*key.signing, "--claims-file", claims, "--verification-key-id=release"]
    server.publish(build(tmp_path, "c1", *flags, files=discovered), "/config")
    server.publish(build(tmp_path, "r1"))
    discovery = {"service": "main", "resource": "config", "signing": signing}
    agent = Agent("regogate", spawn, tmp_path, config | key.settings | {"discovery": discovery})
    agent.process.wait_for_output("it is not signed")
    assert server.requests() and agent.data("access") is None


def test_retry_after_is_obeyed(spawn, tmp_path, server):
    asked_at = []

    def answer(handler):
        asked_at.append(time.monotonic())
        handler.reply(503, b"<Error><Code>SlowDown</Code></Error>", {"retry-after": 1})

    server.answer = answer
    sidecar = Sidecar(spawn, configure(tmp_path, server.url), healthy=False)
    eventually(lambda: len(asked_at) >= 2, "another try")
    assert asked_at[1] - asked_at[0] >= 1
    sidecar.process.wait_for_output("HTTP 503 Service Unavailable (SlowDown)")
