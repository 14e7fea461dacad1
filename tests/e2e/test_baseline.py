"""The baseline and the mode in a running sidecar, and in the author's commands."""

import base64
import io
import json
import re
import subprocess
import tarfile

import pytest
from mounts import Mount
from processes import eventually
from sidecar import Sidecar, check_request

RULES = """package baseline

import input.attributes.request.http

deny contains sprintf("%s is revoked", [user]) if {
	user := http.headers["x-user"]
	user in data.baseline.revoked
}

deny contains "the debug pages are closed" if input.parsed_path[0] == "debug"

is_staff(user) if user in data.baseline.staff
"""
OPEN = "package envoy.authz\n\nallow := true\n"
CLOSED = "package envoy.authz\n\nallow := false\n"
STAFF = """package envoy.authz

default allow := false

allow if data.baseline.is_staff(input.attributes.request.http.headers["x-user"])

test_bob if allow with input.attributes.request.http.headers as {"x-user": "bob"}
"""
ENDLESS = "n := numbers.range(1, 9000)\ntest_endless if { some a in n; some b in n; some c in n; a + b + c < 0 }\n"
DRY_RUN = {"plugins": {"envoy_ext_authz_grpc": {"dry-run": True}}}


def baseline(revoked=("mallory",), staff=("alice", "bob"), rules=RULES):
    return {"rules.rego": rules, "data.json": json.dumps({"revoked": revoked, "staff": staff})}


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Pod(Sidecar):
    """A sidecar with the four mounts of an injected one."""

    def __init__(self, spawn, folder, policy=OPEN, files=None, config=None, mode=None, flags=(), healthy=True):
        self.policy = Mount(folder / "policy", {"policy.rego": policy})
        self.baseline = Mount(folder / "baseline", baseline() if files is None else files)
        self.config = Mount(folder / "config", {"config.yaml": json.dumps(config or {})})
        self.mode = Mount(folder / "mode", {"mode": mode} if mode else {})
        arguments = [f"--baseline={self.baseline.path}", f"--mode-file={self.mode.path}/mode", *flags]
        arguments += [f"--config-file={self.config.path}/config.yaml", self.policy.path]
        super().__init__(spawn, arguments, healthy)

    def ask(self, user, path="/", headers=None, **fields):
        return self.check(check_request(path, {"x-user": user, **(headers or {})}, **fields))

    def allowed(self, *users):
        return [user for user in users or ("alice", "bob", "mallory") if self.ask(user).status.code == 0]

    def until_allowed(self, *users):
        eventually(lambda: self.allowed() == list(users), f"only {users} to be allowed")

    def info(self):
        [series] = [name for name in self.metrics() if name.startswith("regogate_enforcement_info")]
        return dict(re.findall(r'(\w+)="([^"]*)"', series))

    def until_mode(self, text, mode):
        self.mode.swap({} if text is None else {"mode": text})
        eventually(lambda: self.info()["mode"] == mode, f"the mode {mode}")

    def until_error(self, text):
        eventually(lambda: text in (self.status()["last_error"] or {}).get("message", ""), f"an error with {text!r}")


@pytest.fixture
def pod(spawn, tmp_path):
    return lambda *arguments, **options: Pod(spawn, tmp_path, *arguments, **options)


def test_the_baseline_denies_and_otherwise_the_teams_decision_stands(pod):
    sidecar = pod(STAFF, baseline(staff=["bob", "mallory"]), {"decision_logs": {"console": True}})
    denied = sidecar.ask("mallory", "/debug")
    assert sidecar.denial(denied)["reason"] == (
        "the baseline says `mallory is revoked`; the baseline says `the debug pages are closed`"
    )
    [event] = sidecar.events(1)
    assert (event["result"], event["baseline"]) == (False, ["mallory is revoked", "the debug pages are closed"])
    assert sidecar.allowed() == ["bob"]
    assert "allow failed at" in sidecar.denial(sidecar.ask("alice"))["reason"]
    assert sidecar.metrics()['regogate_decisions_total{outcome="denied",reason="baseline"}'] == 2


def test_no_credential_in_a_member_reaches_a_log(pod):
    rules = """package baseline

import input.attributes.request.http

deny contains sprintf("the key %s is withdrawn", [key]) if {
	key := http.headers["x-api-key"]
	key in data.baseline.keys
}

deny contains concat(" ", ["no", "login", base64.decode(split(http.headers.authorization, " ")[1])])

deny contains {"cookie": upper(http.headers.cookie), "query": http.path, "body": input.parsed_body.note}
"""
    files = {"rules.rego": rules, "data.yaml": "keys: [sesame, swordfish, root]"}
    sidecar = pod(files=files, config={"decision_logs": {"console": True}})
    headers = {
        "x-api-key": "sesame",
        "authorization": "Basic " + base64.b64encode(b"root:swordfish").decode(),
        "cookie": "biscuit",
        "content-type": "application/json",
    }
    denied = sidecar.ask("alice", "/a?token=plugh", headers, method="POST", body='{"note": "xyzzy"}')
    assert "the baseline says `the key … is withdrawn`" in sidecar.denial(denied)["reason"]
    assert len(sidecar.events(1)[0]["baseline"]) == 3
    assert not re.search("(?i)sesame|swordfish|biscuit|plugh|xyzzy", sidecar.process.output())


def test_what_the_baseline_cannot_evaluate_is_denied_whatever_a_team_sets(pod):
    rules = f"""{RULES}
tier := 1 if http.headers.conflict

tier := 2 if http.headers.conflict

deny contains "bad tier" if tier == 3

deny contains "too much" if input.parsed_body.amount > 100
"""
    settings = {"dry-run": True, "skip-request-body-parse": True, "allow-dot-segments": True}
    config = {"plugins": {"envoy_ext_authz_grpc": settings | {"grpc-max-recv-msg-size": 4096}}}
    sidecar = pod(CLOSED, baseline(rules=rules), config)
    assert sidecar.allowed() == ["alice", "bob"]
    as_json = {"content-type": "application/json"}
    assert sidecar.ask("alice", "/", as_json, method="POST", body='{"amount": 5}').status.code == 0
    for code, denied in [
        (None, sidecar.ask("alice", "/", as_json, method="POST", body='{"amount": 500}')),
        ("body_not_sent", sidecar.ask("alice", "/", as_json | {"content-length": "15"}, method="POST")),
        ("eval_conflict_error", sidecar.ask("alice", "/", {"conflict": "1"})),
        ("request_parse_error", sidecar.ask("alice", "/public/../debug")),
        ("request_too_large", sidecar.ask("mallory", "/", {"padding": "x" * 8192})),
    ]:
        line = sidecar.denial(denied)
        assert (denied.status.code, line.get("code"), "was denied" in line["msg"]) == (7, code, True)


def test_a_team_defines_nothing_under_it_and_with_changes_only_its_own_view(pod, tmp_path):
    mocking = "package envoy.authz\n\nallow if count(data.baseline.deny) == 0 with data.baseline.revoked as []\n"
    sidecar = pod(mocking)
    assert sidecar.allowed() == ["alice", "bob"]
    for count, (name, text) in enumerate(
        [
            ("a.rego", "package baseline\n\nis_staff(_) := true"),
            ("a.rego", 'package baseline["more"]\n\nx := 1'),
            ("a.json", '{"baseline": {"more": []}}'),
            ("baseline/a.yaml", "more: []"),
        ]
    ):
        sidecar.policy.swap({"policy.rego": CLOSED, name: text})
        eventually(lambda count=count: sidecar.status()["failed_reloads"] > count, f"the refusal of {text}")
        sidecar.until_error("reserved for the baseline")
        assert sidecar.allowed() == ["alice", "bob"]


def test_a_bundle_that_owns_every_root_does_not_replace_it(spawn, tmp_path):
    bundle, fresh = tmp_path / "bundle.tar.gz", tmp_path / "fresh"
    bundle.write_bytes(tarball({"policy.rego": STAFF}))
    folder = Mount(tmp_path / "baseline", baseline(staff=["bob", "mallory"])).path
    sidecar = Sidecar(spawn, [f"--baseline={folder}", bundle])
    fresh.write_bytes(tarball({"policy.rego": OPEN, "baseline/data.json": '{"revoked": []}'}))
    fresh.rename(bundle)
    assert "reserved for the baseline" in eventually(lambda: sidecar.status()["last_error"], "a refusal")["message"]
    codes = [sidecar.check(check_request("/", {"x-user": user})).status.code for user in ("alice", "bob", "mallory")]
    assert codes == [7, 0, 7]


@pytest.mark.parametrize(
    "edit",
    [{"policy.rego": "package ("}, {"policy.rego": STAFF + "test_never if false"}, {"policy.rego": "package other"}],
    ids=["syntax", "failing test", "no decision"],
)
def test_a_refused_edit_and_a_broken_configuration_hold_no_change_back(pod, edit):
    sidecar = pod(STAFF)
    before = sidecar.info()
    sidecar.config.swap({"config.yaml": "plugins: ["})
    sidecar.policy.swap(edit)
    eventually(lambda: sidecar.status()["last_error"], "the refusal")
    # Bob loses his place through the library, which the team's own test objects to.
    sidecar.baseline.swap(baseline(revoked=[], staff=["alice", "mallory"]))
    sidecar.until_allowed("alice", "mallory")
    after = sidecar.info()
    assert {name for name in after if after[name] != before[name]} == {"revision", "baseline_digest"}


def test_a_test_that_never_ends_holds_back_neither_the_baseline_nor_the_lock(pod):
    sidecar = pod(CLOSED, config=DRY_RUN | {"test_gate": {"timeout_seconds": 3600}})
    # The warning is logged just before the tests start.
    sidecar.policy.swap(
        {"policy.rego": OPEN + ENDLESS, "a.rego": "package a\nimport future.keywords\nb if not count(input.c)"}
    )
    sidecar.process.wait_for_output("changes the meaning")
    sidecar.baseline.swap(baseline(revoked=["bob"]))
    sidecar.until_allowed("alice", "mallory")
    sidecar.until_mode("locked", "locked")
    assert sidecar.allowed() == []


def test_a_baseline_that_breaks_the_teams_policy_is_in_force_all_the_same(pod):
    sidecar = pod(STAFF)
    sidecar.baseline.swap(baseline(revoked=["bob"], rules=RULES.replace("is_staff", "is_employee")))
    sidecar.until_allowed("alice")
    sidecar.until_error("undefined function data.baseline.is_staff")
    sidecar.policy.swap({"policy.rego": STAFF.replace("is_staff", "is_employee")})
    eventually(lambda: sidecar.status()["last_error"] is None, "the mended policy")
    assert sidecar.allowed() == ["alice"]


def test_with_no_baseline_a_sidecar_is_not_ready_and_denies_and_then_it_keeps_the_last_good_one(pod):
    sidecar = pod(STAFF, files={}, config=DRY_RUN, healthy=False)
    assert b"waiting for the baseline" in sidecar.request("GET", "/health").body
    assert sidecar.allowed() == []
    sidecar.baseline.swap(baseline())
    sidecar.until_allowed("alice", "bob")
    eventually(lambda: sidecar.get("/health") == 200, "readiness")
    for files, error in [({}, "has no .rego"), (baseline(rules=RULES.replace("deny", "denny")), "is not defined")]:
        sidecar.baseline.swap(files)
        sidecar.until_error(error)
        assert (sidecar.allowed(), sidecar.get("/health")) == (["alice", "bob"], 200)
    sidecar.baseline.swap(baseline())
    eventually(lambda: sidecar.status()["last_error"] is None, "the edit to be undone")


def test_the_mode_changes_with_no_restart(pod):
    tagging = """package envoy.authz

allow := {"allowed": input.attributes.request.http.headers["x-user"] != "bob", "headers": {"x-checked": "yes"}}
"""
    sidecar = pod(tagging, config=DRY_RUN)
    assert (sidecar.allowed(), sidecar.info()["state"]) == (["alice", "bob"], "dry-run")

    sidecar.until_mode("\ufeffAudit\r\n", "audit")
    assert (sidecar.allowed(), sidecar.info()["state"]) == (["alice", "bob", "mallory"], "audit")
    passed = sidecar.ask("mallory")
    assert [header.header.key for header in passed.ok_response.headers] == ["x-checked"]
    line = sidecar.denial(passed)
    assert line["msg"] == "A request would be denied but for the audit mode."
    assert line["reason"] == "the baseline says `mallory is revoked`"

    sidecar.until_mode("locked", "locked")
    assert (sidecar.allowed(), sidecar.info()["state"], sidecar.status()["dry_run"]) == (["alice"], "enforcing", False)
    sidecar.until_mode(None, "enforce")
    assert sidecar.allowed() == ["alice", "bob"]
    sidecar.until_mode("audti", "locked")
    sidecar.process.wait_for_output("must hold one word")


def test_a_mode_needs_no_baseline_and_a_lock_beats_a_flag(spawn, tmp_path):
    mode = Mount(tmp_path / "mode", {"mode": "locked"})
    # Where there is no baseline, its name is free.
    policy = Mount(tmp_path / "policy", {"policy.rego": CLOSED, "a.rego": "package baseline\n\ndeny contains 1"})
    flags = [f"--mode-file={mode.path}/mode", "--set=plugins.envoy_ext_authz_grpc.dry-run=true"]
    sidecar = Sidecar(spawn, [*flags, policy.path])
    assert sidecar.check(check_request()).status.code == 7
    mode.swap({"mode": "enforce"})
    eventually(lambda: sidecar.check(check_request()).status.code == 0, "the dry run")


def test_the_gauge_follows_what_is_in_force(pod):
    sidecar = pod()
    first = sidecar.info()
    assert all(first.values())
    sidecar.config.swap({"config.yaml": "{} # only a comment"})
    eventually(lambda: sidecar.info()["config_digest"] != first["config_digest"], "the configuration's digest")
    sidecar.policy.swap({"policy.rego": CLOSED})
    eventually(lambda: sidecar.info()["policy_digest"] != first["policy_digest"], "the policy's digest")
    assert sidecar.allowed() == []
    sidecar.policy.swap({"policy.rego": OPEN, "README.md": "It is not loaded."})
    sidecar.config.swap({"config.yaml": "{}"})
    eventually(lambda: sidecar.info() == first, "the first digests")


def test_a_shadowed_candidate_calls_it_too(pod, tmp_path):
    candidate = Mount(tmp_path / "candidate", {"policy.rego": STAFF})
    sidecar = pod(flags=[f"--set=shadow.paths={candidate.path}"])
    sidecar.process.wait_for_output("Shadowing a candidate policy.")
    eventually(lambda: any(n for name, n in sidecar.metrics().items() if "shadow_active" in name), "the shadow")
    assert sidecar.allowed("mallory", "alice", "carol") == ["alice", "carol"]

    def counts():
        found = sidecar.metrics()
        return [found[f'regogate_shadow_decisions_total{{change="{name}"}}'] for name in ("none", "allow_to_deny")]

    eventually(lambda: counts() == [2, 1], "the comparisons")


def test_the_authors_commands_know_it(regogate, tmp_path):
    def run(*arguments):
        return subprocess.run([regogate, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)

    own_test = 'test_mallory if count(deny) == 1 with http as {"headers": {"x-user": "mallory"}}\n'
    Mount(tmp_path / "company", baseline(rules=RULES + own_test))
    team = Mount(tmp_path / "team", {"policy.rego": STAFF})
    assert "undefined function data.baseline.is_staff" in run("check", "team").stderr
    assert run("check", "--strict", "--baseline=company", "team").returncode == 0
    assert run("check", "--strict", "--baseline=company").returncode == 0
    assert re.findall(r"test_\w+", run("test", "-v", "--baseline=company", "team").stdout) == ["test_bob"]
    assert re.findall(r"test_\w+", run("test", "-v", "--baseline=company").stdout) == ["test_mallory"]
    assert list(json.loads(run("test", "-c", "--baseline=company", "team").stdout)["files"]) == ["team/policy.rego"]
    assert run("eval", "-fraw", "--baseline=company", 'data.baseline.is_staff("bob")').stdout == "true\n"
    assert "rules.rego" not in (printed := run("configmap", "--baseline=company", "team").stdout)
    assert "policy.rego" in printed

    team.swap({"policy.rego": STAFF, "a.rego": "package baseline.more"})
    assert "reserved for the baseline" in run("check", "--baseline=company", "team").stderr
