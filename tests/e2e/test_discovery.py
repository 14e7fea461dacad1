"""Discovery: a bundle whose Rego gives the rest of the configuration."""

import json
import socket
import threading

import grpc
import pytest
from bundling import Key, Server, build, pack, repack, write
from pairs import Opa, send
from processes import accepts, binary, eventually, free_port
from sidecar import Sidecar, check_request, config_arguments

OFTEN = {"min_delay_seconds": 0.1, "max_delay_seconds": 0.1}
EACH_SECOND = {"min_delay_seconds": 1, "max_delay_seconds": 1}
PLUGIN = "envoy_ext_authz_grpc"
POLICY = """package envoy.authz

allow := {"allowed": true, "headers": {"x-from": data.envoy.name}}

other := {"allowed": true, "headers": {"x-from": "other"}}

never := false
"""


class ControlPlane(Server):
    """Serves the bundles `red` and `blue`, and a discovery bundle at /discovery."""

    def __init__(self, folder) -> None:
        super().__init__()
        self.folder = folder
        self.empty = build(folder, "empty", files={"data.json": "{}"})
        for name in ["red", "blue"]:
            files = {"/policy.rego": POLICY, "/data.json": json.dumps({"envoy": {"name": name}})}
            self.publish(self.packed(name, files), f"/{name}")

    def packed(self, revision: str, files: dict[str, str]) -> bytes:
        files = files | {"/.manifest": json.dumps({"revision": revision})}
        return repack(self.empty, {name: text.encode() for name, text in files.items()})

    def discover(self, revision: str, bundle: str | None = "red", plugin: dict | None = None, **sections) -> None:
        bundles = {"authz": {"service": "control", "resource": bundle, "polling": OFTEN}} if bundle else {}
        config = {"bundles": bundles, "plugins": {PLUGIN: plugin or {}}, **sections}
        self.publish(self.packed(revision, {"/data.json": json.dumps(config)}), "/discovery")

    def arguments(self, discovery: dict | None = None, **sections) -> list:
        discovery = {"resource": "discovery", "polling": OFTEN, **(discovery or {})}
        return config_arguments(self.folder, services={"control": {"url": self.url}}, discovery=discovery, **sections)


@pytest.fixture
def control(tmp_path):
    with ControlPlane(tmp_path) as plane:
        yield plane


def decided_by(sidecar: Sidecar, path: str = "/") -> str | None:
    """None for a denial, and "" for one that is let through."""
    response = sidecar.check(check_request(path))
    if response.status.code != 0:
        return None
    return next((option.header.value for option in response.ok_response.headers), "")


def discovery_status(sidecar: Sidecar) -> dict:
    return sidecar.status().get("discovery", {})


def wait_for_refusal(sidecar: Sidecar, cause: str) -> None:
    eventually(lambda: cause in discovery_status(sidecar).get("message", ""), cause)


def wait_for_revision(sidecar: Sidecar, revision: str) -> None:
    eventually(lambda: discovery_status(sidecar).get("active_revision") == revision, f"discovery's {revision}")
    eventually(lambda: sidecar.get("/health") == 200, "its bundles")


def test_the_configuration_comes_from_rego_and_changes_as_it_does_in_opa(spawn, control):
    rego = """package example

    config := {
        "services": {"found": {"url": "${CONTROL_URL}"}},
        "bundles": {"authz": {"service": "found", "resource": data.regions[opa.runtime().config.labels.region]}},
        "labels": {"region": "discovered", "tier": data.tier},
        "default_decision": "envoy/name",
        "decision_logs": {"console": true},
        "status": {"service": "found"},
    }
    """
    arguments = control.arguments({"decision": "example/config", "polling": EACH_SECOND}, labels={"region": "eu"})
    options = {"env": {"CONTROL_URL": control.url}}
    ours, theirs = Sidecar(spawn, arguments, healthy=False, **options), Opa(spawn, arguments, **options)
    assert [send(each, "GET", "/health?bundles").status for each in [ours, theirs]] == [500, 500]
    assert "waiting for discovery" in send(ours, "GET", "/health?exclude-plugin=bundle").body.decode()
    assert decided_by(ours) is None

    def last_event(server, name: str) -> dict:
        def logged() -> list[dict]:
            send(server, "GET", "/v1/data/envoy/name")
            return [event for event in server.events() if event.get("result") == name]

        return eventually(logged, name, pause=0.1)[-1]

    ids = set()
    for name, tier in [("red", "gold"), ("blue", "silver")]:
        data = json.dumps({"regions": {"eu": name}, "tier": tier})
        control.publish(control.packed(tier, {"/config.rego": rego, "/data.json": data}), "/discovery")
        for server in [ours, theirs]:
            event = last_event(server, name)
            assert (event["labels"]["region"], event["labels"]["tier"]) == ("eu", tier)
            assert event["bundles"] == {"authz": {"revision": name}}
            ids.add(event["labels"]["id"])
        assert decided_by(ours) == name
        assert send(ours, "POST", "/", {}).json() == name
    assert len(ids) == 2

    def reporters() -> set[str]:
        reports = [json.loads(seen.body) for seen in control.seen if seen.path.startswith("/status")]
        current = [each for each in reports if each.get("discovery", {}).get("active_revision") == "silver"]
        return {each["labels"]["id"] for each in current if each["plugins"]["discovery"]["state"] == "OK"}

    eventually(lambda: reporters() == ids, "both to report the discovery bundle")


def test_the_plugins_section_changes_with_no_failed_check_and_no_need_of_the_bundle_server(spawn, control):
    control.discover("1")
    sidecar = Sidecar(spawn, control.arguments())
    answers, done = [], threading.Event()

    def keep_asking() -> None:
        while not done.is_set():
            answers.append(decided_by(sidecar))

    asking = threading.Thread(target=keep_asking)
    asking.start()
    try:
        control.discover("2", "blue")
        wait_for_revision(sidecar, "2")
        assert decided_by(sidecar) == "blue"
        control.publish(b"not a bundle", "/blue")
        control.discover("3", "blue", {"path": "envoy/authz/other"})
        wait_for_revision(sidecar, "3")
        assert decided_by(sidecar) == "other"
        control.discover("4", "blue", {"path": "envoy/authz/never", "dry-run": True})
        wait_for_revision(sidecar, "4")
        assert asking.is_alive()
    finally:
        done.set()
        asking.join()
    assert None not in answers
    control.discover("5", "blue", {"path": "envoy/authz/never"})
    wait_for_revision(sidecar, "5")
    assert decided_by(sidecar) is None
    assert sidecar.metrics()['grpc_request_duration_seconds_count{handler="check"}'] == len(answers) + 3
    sidecar.terminate()


def test_a_bad_configuration_leaves_the_last_good_one_in_force_and_on_disk(spawn, control, tmp_path):
    control.discover("good")
    arguments = control.arguments({"persist": True}, persistence_directory=str(tmp_path / "kept"))
    sidecar = Sidecar(spawn, arguments)
    kept = tmp_path / "kept/bundles/discovery/bundle.tar.gz"
    eventually(kept.exists, "the persisted copy")

    def assert_refused(cause: str) -> None:
        wait_for_refusal(sidecar, cause)
        assert (discovery_status(sidecar)["active_revision"], decided_by(sidecar)) == ("good", "red")
        assert sidecar.get("/health") == 200

    for change, cause in [
        ({"plugin": {"dry-run": "perhaps"}}, "dry-run must be true or false"),
        ({"plugin": {"path": "no/such/rule"}}, "names no rule"),
        ({"bundle": "missing"}, "404"),
        ({"bundle": None}, "names no rule"),
        ({"services": {"control": {"url": control.url + "/other"}}}, "that discovery itself uses"),
    ]:
        control.discover("bad", **change)
        assert_refused(cause)
    control.publish(control.packed("bad", {"/config.rego": "package bundles\n\nx := {"}), "/discovery")
    assert_refused("rego_parse_error")
    assert "every request is denied" not in sidecar.process.output()

    sidecar.terminate()
    assert decided_by(Sidecar(spawn, arguments)) == "red"


def test_only_a_signed_discovery_bundle_is_taken(spawn, control, tmp_path):
    key, other_key = Key(tmp_path), Key(tmp_path)
    policy = write(tmp_path / "policy", {"policy.rego": POLICY})
    files = {"data.json": json.dumps({"plugins": {PLUGIN: {"path": "envoy/authz/other"}}})}
    sidecar = Sidecar(spawn, [*control.arguments({"signing": {"keyid": "release"}}, **key.settings), policy], False)
    for signing, cause in [([], ".signatures.json"), (other_key.signing, "does not verify")]:
        control.publish(build(tmp_path, "1", *signing, files=files), "/discovery")
        wait_for_refusal(sidecar, cause)
        assert (decided_by(sidecar), sidecar.get("/health")) == (None, 500)
    control.publish(build(tmp_path, "signed", *key.signing, files=files), "/discovery")
    wait_for_revision(sidecar, "signed")
    assert decided_by(sidecar) == "other"


def test_the_grpc_port_moves_to_the_discovered_address_if_that_is_free(spawn, control):
    first, second = free_port(), free_port()
    sidecar = Sidecar.__new__(Sidecar)
    sidecar.http_port, sidecar.grpc_port = free_port(), first
    default = f"--default-config=plugins: {{{PLUGIN}: {{addr: '127.0.0.1:{first}'}}}}"
    flags = [f"--addr=127.0.0.1:{sidecar.http_port}", default, *control.arguments()]
    sidecar.process = spawn([binary("regogate"), "run", "--server", *flags])
    sidecar.process.wait_until(lambda: sidecar.get("/health") == 500, "the HTTP port")
    assert decided_by(sidecar) is None

    control.discover("same port", plugin={"addr": f"127.0.0.1:{first}"}, limits={"connections": 100})
    wait_for_revision(sidecar, "same port")
    assert decided_by(sidecar) == "red"
    with socket.create_server(("127.0.0.1", second)):
        control.discover("moved", "blue", {"addr": f"127.0.0.1:{second}"})
        wait_for_refusal(sidecar, "in use")
        assert decided_by(sidecar) == "red"
    wait_for_revision(sidecar, "moved")
    eventually(lambda: not accepts(first), "the first port to close")
    with pytest.raises(grpc.RpcError):
        decided_by(sidecar)
    sidecar.grpc_port = second
    assert decided_by(sidecar) == "blue"


def test_what_was_written_outlasts_a_change_of_configuration(spawn, control):
    control.discover("1", None, server={"allow_writes": True})
    sidecar = Sidecar(spawn, control.arguments())
    assert send(sidecar, "PUT", "/v1/policies/authz", POLICY).status == 200
    assert send(sidecar, "PUT", "/v1/data/envoy/name", '"written"').status == 204
    control.discover("2", None, server={"allow_writes": True}, labels={"tier": "gold"})
    wait_for_revision(sidecar, "2")
    assert decided_by(sidecar) == "written"
    assert send(sidecar, "DELETE", "/v1/policies/authz").status == 200
    assert decided_by(sidecar) is None


def test_a_delta_goes_on_from_the_bundle_that_was_carried_over(spawn, control):
    def publish_delta(name: str) -> None:
        patch = json.dumps({"data": [{"op": "upsert", "path": "/revoked/-", "value": name}]})
        control.publish(pack({".manifest": b"{}", "patch.json": patch.encode()}), "/red")

    def revoked() -> list[str]:
        return send(sidecar, "GET", "/v1/data/revoked").json()["result"]

    control.publish(control.packed("red", {"/policy.rego": POLICY, "/data.json": '{"revoked": ["ana"]}'}), "/red")
    control.discover("1")
    sidecar = Sidecar(spawn, control.arguments())
    publish_delta("bob")
    eventually(lambda: "bob" in revoked(), "the first delta")
    control.discover("2", labels={"tier": "gold"})
    wait_for_revision(sidecar, "2")
    publish_delta("eve")
    eventually(lambda: "eve" in revoked(), "the second delta")
    assert revoked() == ["ana", "bob", "eve"]


def test_a_discovered_configuration_does_not_get_round_the_baseline_or_the_mode(spawn, control, tmp_path):
    rule = 'package baseline\n\ndeny contains "closed" if input.attributes.request.http.path == "/admin"\n'
    platform = write(tmp_path / "platform", {"baseline/baseline.rego": rule, "mode": "enforce"})
    flags = [f"--baseline={platform}/baseline", f"--mode-file={platform}/mode"]
    control.discover("1", plugin={"path": "envoy/authz/never", "dry-run": True, "addr": "127.0.0.1:1"})
    sidecar = Sidecar(spawn, [*flags, *control.arguments()])
    assert (decided_by(sidecar), decided_by(sidecar, "/admin")) == ("", None)

    write(platform, {"mode": "locked"})
    eventually(lambda: decided_by(sidecar) is None, "the locked mode")
    control.discover("2", "blue", {"path": "envoy/authz/never", "dry-run": True}, baseline=None, mode="audit")
    wait_for_revision(sidecar, "2")
    assert (decided_by(sidecar), decided_by(sidecar, "/admin")) == (None, None)
    control.discover("3", "blue")
    wait_for_revision(sidecar, "3")
    assert (decided_by(sidecar), decided_by(sidecar, "/admin")) == ("blue", None)
