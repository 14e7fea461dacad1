"""Whatever a bundle server does, the last good bundle answers every Check."""

import contextlib
import itertools
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bundling import POLICY, Handler, Key, Server, build, configure, files_of, repack, request, served_revision
from envoy.service.auth.v3.external_auth_pb2 import CheckResponse
from processes import eventually
from sidecar import CHECK, Sidecar

LIMIT = 100_000
OPEN = ("GET", "DELETE")


@contextlib.contextmanager
def under_load(sidecar):
    """Every Check must be answered, a GET allowed and a DELETE denied. Each bad bundle would allow the DELETE."""
    stop = threading.Event()

    def load() -> int:
        with sidecar.channel() as channel:
            check = channel.unary_unary(CHECK, response_deserializer=CheckResponse.FromString)
            for rounds in itertools.count():
                if stop.wait(0.002):
                    break
                assert [check(request(method), 30).status.code == 0 for method in OPEN] == [True, False]
            return rounds

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(load) for _ in range(2)]
        try:
            yield
        finally:
            stop.set()
        assert all(caller.result() > 0 for caller in callers)


def expect_error(sidecar, text: str) -> None:
    def message() -> str:
        return sidecar.status()["bundles"]["authz"].get("message", "")

    eventually(lambda: text in message(), f"{text!r} in the status", pause=0.05)
    assert served_revision(sidecar) == "good"


def test_a_bad_bundle_leaves_the_last_good_one_serving(spawn, tmp_path):
    key, wide_open = Key(tmp_path), files_of("bad", OPEN)
    good, unsigned = build(tmp_path, "good", *key.signing), build(tmp_path, "bad", files=wide_open)

    whole, escaped = build(tmp_path, "bad", *key.signing, files=wide_open), tmp_path / "escaped.rego"
    data = json.dumps({"access": {"revision": "bad", "methods": OPEN}}).encode()
    open_rego = {
        "policy.rego": "package envoy.authz\nallow := true",
        "tests.rego": "package tests\ntest_closed if not data.envoy.authz.allow",
    }
    bad = {
        "it is not signed": unsigned,
        "has changed since it was signed": repack(good, {"/data.json": data}),
        "is not covered by the signature": repack(whole, {"/more.rego": b"package more"}),
        "was signed, but is missing": repack(whole, {"/.manifest": None}),
        "does not verify": build(tmp_path, "bad", *Key(tmp_path).signing, files=wide_open),
        "truncated": whole[:-5],
        f"larger than the limit of {LIMIT} bytes": repack(whole, {"/data.json": data + b" " * LIMIT}),
        "the response is larger than": repack(whole, {"/padding": bytes(30 * LIMIT)}, level=0),
        "leads out of the bundle": repack(whole, {f"../../../../../../../..{escaped}": POLICY.encode()}),
        "not a gzipped tar": b"<html>Sign in</html>",
        "data.tests.test_closed failed": build(tmp_path, "bad", *key.signing, files=files_of("good") | open_rego),
        "names no rule": build(tmp_path, "bad", *key.signing, files={"policy.rego": "package other\nallow := true"}),
    }
    bundle = {"signing": {"keyid": "release"}, "size_limit_bytes": LIMIT, "persist": True}
    with Server() as server:
        server.publish(good)
        sidecar = Sidecar(spawn, configure(tmp_path, server.url, bundle=bundle, **key.settings), cwd=tmp_path)
        with under_load(sidecar):
            for text, tarball in bad.items():
                server.publish(tarball)
                expect_error(sidecar, text)
            assert (tmp_path / ".opa/bundles/authz/bundle.tar.gz").read_bytes() == good
            server.publish(build(tmp_path, "better", *key.signing))
            eventually(lambda: served_revision(sidecar) == "better", "the next good bundle")
    assert not escaped.exists()


def test_a_server_that_is_down_slow_or_lying_costs_no_check(spawn, tmp_path):
    good, bad = build(tmp_path, "good"), build(tmp_path, "bad", files=files_of("bad", OPEN))
    # After a snapshot that is refused, no ETag is sent.
    broken = repack(bad, {"/broken.rego": b"package broken\n{"})

    def endless(handler: Handler) -> None:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(1000):
            handler.wfile.write(bytes(65536))

    faults = {
        "HTTP 500": lambda handler: handler.reply(500, bad),
        "did not answer within": lambda handler: (time.sleep(3), handler.reply(200, bad)),
        "HTTP 304": lambda handler: (
            handler.reply(200, broken) if handler.headers["if-none-match"] else handler.reply(304)
        ),
        "end of file": lambda handler: handler.reply(200, bad, {"content-length": len(bad) + 1}),
        "HTTP 206": lambda handler: handler.reply(206, bad),
        "larger than the limit": endless,
        "redirected too many times": lambda handler: handler.reply(302, headers={"location": handler.path}),
        "invalid HTTP": lambda handler: handler.wfile.write(bad),
    }
    with contextlib.ExitStack() as loading:
        with Server() as server:
            server.publish(good)
            settings = {"service": {"response_header_timeout_seconds": 1}, "bundle": {"size_limit_bytes": LIMIT}}
            sidecar = Sidecar(spawn, configure(tmp_path, server.url, **settings, status={"service": "main"}))
            loading.enter_context(under_load(sidecar))
            for text, fault in faults.items():
                server.answer = fault
                expect_error(sidecar, text)
        expect_error(sidecar, "Connection refused")
        assert sidecar.get("/health?bundles") == 200
        with Server(port=server.server_port) as server:
            server.publish(build(tmp_path, "better"))
            eventually(lambda: served_revision(sidecar) == "better", "the server's return")
            eventually(lambda: sidecar.status()["last_error"] is None, "the error to clear")


def test_a_kill_during_a_persist_leaves_a_whole_bundle(spawn, tmp_path):
    versions = [repack(build(tmp_path, name), {"/padding": os.urandom(2 << 20)}, level=0) for name in ("a", "b")]
    store, turns = tmp_path / ".opa/bundles/authz", itertools.cycle(versions)

    def unfinished() -> list:
        return list(store.glob(".unfinished-*"))

    def is_frozen_in_a_persist(process) -> bool:
        if not unfinished():
            return False
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if not (is_caught := bool(unfinished())):
            process.send_signal(signal.SIGCONT)
        return is_caught

    with Server() as server:
        arguments = configure(tmp_path, server.url, bundle={"persist": True})
        server.answer = lambda handler: handler.reply(200, next(turns))
        sidecar = Sidecar(spawn, arguments, cwd=tmp_path)
        eventually((store / "format").exists, "the first copy")
        eventually(lambda: is_frozen_in_a_persist(sidecar.process.popen), "a persist", 120, pause=0.0002)
        sidecar.process.stop()
        [left_behind] = unfinished()
        assert (store / "bundle.tar.gz").read_bytes() in versions

        server.answer = lambda handler: handler.reply(503)
        assert served_revision(Sidecar(spawn, arguments, cwd=tmp_path)) in ("a", "b")
        server.answer = lambda handler: handler.reply(200, versions[0])
        eventually(lambda: not left_behind.exists(), "the next persist to tidy up")
