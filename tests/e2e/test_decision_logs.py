"""Decision logs on the console and uploaded, and their masks held against OPA's."""

import json
import os
import subprocess

import pytest
from mounts import Mount
from processes import eventually, free_port, http_status, tool
from receivers import Receiver, spans
from sidecar import CHECK, Sidecar, check_request, config_arguments, policy_arguments, request

CONSOLE = "--set=decision_logs.console=true"


def decision_id(response) -> str:
    return response.dynamic_metadata["decision_id"]


def uploading(spawn, folder, receiver, **reporting) -> Sidecar:
    service = {"url": receiver.url, "credentials": {"bearer": {"token": "t"}}}
    config = config_arguments(folder, services={"s": service}, decision_logs={"reporting": reporting})
    return Sidecar(spawn, [*config, *policy_arguments(folder, "allow := true")])


def test_an_event_holds_the_whole_request_in_opas_schema(spawn, tmp_path):
    flags = [CONSOLE, "--set=labels.app=shop", "--log-level=error"]
    pod = os.environ | {"POD_NAME": "web-1", "POD_NAMESPACE": "shop"}
    sidecar = Sidecar(spawn, [*flags, *policy_arguments(tmp_path, 'allow := http.method == "GET"')], env=pod)
    response = sidecar.check(check_request("/a/b?x=1", {"accept": "*/*", "cookie": "a=1"}))
    [event] = sidecar.events(1)
    labels = event.pop("labels")
    assert labels.keys() == {"app", "id", "version", "pod", "namespace"}
    assert (labels["pod"], labels["namespace"]) == ("web-1", "shop")
    assert event.pop("metrics").keys() == {"timer_rego_query_eval_ns", "timer_server_handler_ns"}
    assert event.pop("timestamp")[:19] <= event.pop("time")[:19]
    http = {"method": "GET", "path": "/a/b?x=1", "headers": {":path": "/a/b?x=1", "accept": "*/*"}}
    assert event == {
        "decision_id": decision_id(response),
        "revision": sidecar.status()["revision"],
        "dry_run": False,
        "path": "envoy/authz/allow",
        "input": {
            "attributes": {"request": {"http": http}},
            "parsed_body": None,
            "parsed_path": ["a", "b"],
            "parsed_query": {"x": ["1"]},
            "truncated_body": False,
            "version": {"encoding": "protojson", "ext_authz": "v3"},
        },
        "result": True,
        "erased": ["/input/attributes/request/http/headers/cookie"],
        "level": "info",
        "msg": "Decision Log",
        "type": "openpolicyagent.org/decision_logs",
    }


def test_the_log_is_turned_on_and_off_and_moved_without_a_restart(spawn, tmp_path):
    mount = Mount(tmp_path / "config", {"config.yaml": "{}"})
    flags = ["--deliver-promptly", "-c", mount.path / "config.yaml"]
    sidecar = Sidecar(spawn, [*flags, *policy_arguments(tmp_path, "allow := true")])

    def decide_after(**sections) -> str:
        reloads = sidecar.status()["reloads"]
        mount.swap({"config.yaml": json.dumps(sections)})
        eventually(lambda: sidecar.status()["reloads"] > reloads, "the new settings")
        return decision_id(sidecar.check(check_request()))

    def dry_run(is_on: bool) -> dict:
        return {"envoy_ext_authz_grpc": {"dry-run": is_on}}

    unlogged = [decision_id(sidecar.check(check_request()))]
    on_console = decide_after(decision_logs={"console": True}, plugins=dry_run(True))
    [event] = sidecar.events(1)
    assert (event["decision_id"], event["dry_run"]) == (on_console, True)
    unlogged.append(decide_after())
    with Receiver() as receiver:
        decide_after(services={"s": {"url": receiver.url}}, decision_logs={"service": "s"})
        # The console takes one more batch after the change.
        eventually(lambda: sidecar.check(check_request()) and receiver.events(), "an upload", pause=0.1)
        assert "needs a restart" not in sidecar.process.output()
        unlogged.append(decide_after())
        redacting = {"decision_logs": {"console": True}, "redaction": {"headers": ["x-a"]}}
        unlogged.append(decide_after(plugins=dry_run(True), **redacting))
        sidecar.terminate()
        assert not {event["decision_id"] for event in receiver.events() + sidecar.events()} & set(unlogged)
    assert "redaction has changed and needs a restart" in sidecar.process.output()


def test_failed_and_cancelled_checks_have_events(spawn, tmp_path):
    with Receiver() as silent:
        silent.flowing.clear()
        held = json.dumps({"method": "GET", "url": silent.url, "timeout": "60s"})
        rules = f'allow if {{ input.parsed_path == ["wait"]; http.send({held}) }}'
        sidecar = Sidecar(spawn, [CONSOLE, *policy_arguments(tmp_path, rules)])
        for message in [check_request("/"), check_request("/a/../b"), b"\x0a\x05cut", bytes(5 << 20)]:
            sidecar.check(message)
        with sidecar.channel() as channel:
            call = channel.unary_unary(CHECK).future(check_request("/wait"))
            eventually(lambda: silent.attempts, "the policy's call")
            call.cancel()
            events = sidecar.events(5)
    assert [(event["error"]["code"], event.get("input", {}).get("parsed_path")) for event in events] == [
        ("envoyauth_eval_error", [""]),
        ("request_parse_error", ["a", "..", "b"]),
        ("request_parse_error", None),
        ("request_too_large", None),
        ("check_cancelled", ["wait"]),
    ]
    assert sidecar.metrics()['regogate_decisions_total{outcome="cancelled",reason="check_cancelled"}'] == 1


def test_masks_and_drops_do_as_they_do_in_opa(spawn, tmp_path):
    (tmp_path / "log.rego").write_text("""package system.log
        drop if input.input.quiet
        mask contains "/input/user/email" if input.input.user.private
        mask contains "/input/list/1"
        mask contains "/input/absent/deeper"
        mask contains "/result" if input.input.shy
        mask contains {"op": "remove", "path": "/result/list/0"}
        mask contains {"op": "upsert", "path": "/input/new/member", "value": [input.path]}
        mask contains {"op": "upsert", "path": "/input/user/name", "value": "***"}""")
    policy_arguments(tmp_path, "allow := input")
    port = free_port()
    opa = spawn([tool("opa"), "run", "-s", "--disable-telemetry", f"--addr=127.0.0.1:{port}", CONSOLE, tmp_path])
    ours = Sidecar(spawn, [CONSOLE, tmp_path])
    opa.wait_until(lambda: http_status(f"http://127.0.0.1:{port}/health") == 200, "health")
    inputs = [
        {"quiet": True},
        {"user": {"email": "a", "name": "b", "private": True}, "list": [1, 2, 3]},
        {"user": {"email": "a"}, "shy": True},
        {"user": "not an object", "list": {"1": 1}},
    ]
    for document in inputs:
        for server in [port, ours.http_port]:
            request(server, "POST", "/v1/data/envoy/authz/allow", body=json.dumps({"input": document}).encode()).json()
    opa.wait_until(lambda: opa.output().count("Decision Log") == 3, "OPA's events")
    theirs = [json.loads(line) for line in opa.output().splitlines() if "Decision Log" in line]

    def compared(events):
        return [{key: event.get(key) for key in ["path", "input", "result", "erased", "masked"]} for event in events]

    assert compared(ours.events(3)) == compared(theirs)


def test_uploads_are_gzipped_chunks_and_are_retried(spawn, tmp_path):
    with Receiver() as service:
        service.status = 503
        sidecar = uploading(
            spawn, tmp_path, service, min_delay_seconds=0, max_delay_seconds=1, upload_size_limit_bytes=1000
        )
        ids = [decision_id(sidecar.check(check_request(f"/{number}"))) for number in range(40)]
        eventually(lambda: service.attempts >= 2, "a second attempt")
        service.status = 200
        eventually(lambda: len(service.events()) >= len(ids), "every event")
        assert [event["decision_id"] for event in service.events()] == ids
        for path, headers, body in service.taken:
            assert (path, headers["authorization"], headers["content-type"]) == (
                "/logs",
                "Bearer t",
                "application/json",
            )
            assert len(body) <= 1000
    assert sidecar.events() == []


def test_a_filling_buffer_and_a_shutdown_do_not_wait_for_the_delay(spawn, tmp_path):
    with Receiver() as service:
        sidecar = uploading(spawn, tmp_path, service, buffer_size_limit_events=100)
        ids = [decision_id(sidecar.check()) for _ in range(30)]
        eventually(service.events, "an early upload")
        ids += [decision_id(sidecar.check()) for _ in range(3)]
        sidecar.terminate()
        assert [event["decision_id"] for event in service.events()] == ids


@pytest.mark.parametrize("cue", ["flush", "SIGTERM", "flag"])
def test_logs_and_spans_stop_waiting_for_a_batch_when_the_network_may_soon_be_gone(regogate, spawn, tmp_path, cue):
    with Receiver() as service:
        tracing = {
            "type": "http",
            "address": service.address,
            "batch_span_processor_options": {"batch_timeout_ms": 600000},
        }
        config = config_arguments(
            tmp_path, services={"s": {"url": service.url}}, decision_logs={}, distributed_tracing=tracing
        )
        flags = ["--shutdown-wait-period=600", *(["--deliver-promptly"] if cue == "flag" else [])]
        sidecar = Sidecar(spawn, [*config, *flags, *policy_arguments(tmp_path, "allow := true")])
        sidecar.check()
        if cue == "flush":
            subprocess.run([regogate, "flush", f"--addr=127.0.0.1:{sidecar.http_port}"], check=True)
        elif cue == "SIGTERM":
            sidecar.process.popen.terminate()
        eventually(lambda: len(service.events()) == len(spans(service)) == 1, "what was waiting")
        sidecar.check()
        eventually(lambda: len(service.events()) == len(spans(service)) == 2, "what came later")


def test_the_console_is_flushed_at_shutdown(spawn, tmp_path):
    sidecar = Sidecar(spawn, [CONSOLE, *policy_arguments(tmp_path, "allow := true")])
    last = decision_id(sidecar.check())
    sidecar.terminate()
    assert [event["decision_id"] for event in sidecar.events()] == [last]


def test_replay_says_why_it_knows_nothing_of_a_policy_that_reads_tokens(regogate, spawn, tmp_path):
    [policy] = policy_arguments(tmp_path, "default allow := false\nallow if io.jwt.decode(http.headers.authorization)")
    sidecar = Sidecar(spawn, [CONSOLE, policy])
    sidecar.check(check_request("/", {"authorization": "a.b.c"}))
    sidecar.terminate()
    command = [regogate, "replay", "--policy", policy, sidecar.process.log]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "the policy reads /input/attributes/request/http/headers/authorization" in done.stderr
    assert "shadow.paths" in done.stdout
    assert "1 events: 0 same, 0 changed, 1 not replayable" in done.stdout
