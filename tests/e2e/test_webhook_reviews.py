"""regogate-webhook asked directly, as the API server would ask it."""

import base64
import json
import signal
import subprocess

import pytest
from mounts import Mount
from processes import ROOT, eventually, tool
from release import pod
from reviewing import Webhook, review

PATH = "/v0/data/istio/inject"

# In the style of injectors that OPA serves: Rego v0, one fixed version, and no uid.
OLD_INJECTOR = """package istio

inject = {
  "apiVersion": "admission.k8s.io/v1beta1",
  "kind": "AdmissionReview",
  "response": {"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patch))},
}

patch = [{"op": "add", "path": "/spec/containers/-", "value": {"name": "NAME", "image": image}}] {
  image := opa.runtime().env.SIDECAR_IMAGE
}
"""


def patch_of(answer):
    return json.loads(base64.b64decode(answer["response"]["patch"]))


class Injector(Webhook):
    def __init__(self, spawn, folder, *flags, policy=None):
        if policy:
            self.policies = Mount(folder / "policies", {"inject.rego": policy})
            flags = (*flags, self.policies.path / "inject.rego")
        super().__init__(spawn, folder, *flags, env={"SIDECAR_IMAGE": "from-env"})

    def ask(self, asked, path=PATH):
        return super().ask(asked, path)


@pytest.fixture
def start(spawn, tmp_path_factory):
    return lambda *flags, **options: Injector(spawn, tmp_path_factory.mktemp("w"), *flags, **options)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_an_opa_injector_runs_unchanged_and_is_hot_swapped(start, version):
    webhook = start("--disable-telemetry", "--v0-compatible", policy=OLD_INJECTOR)
    assert webhook.call("GET", "/health?plugins").body == {}
    answer = webhook.ask(review(pod(), version))
    assert (answer["apiVersion"], answer["response"]["uid"]) == (f"admission.k8s.io/{version}", "u-1")
    assert patch_of(answer)[0]["value"] == {"name": "NAME", "image": "from-env"}

    webhook.policies.swap({"inject.rego": "package other\n"})
    webhook.process.wait_for_output("does not define data.istio.inject")
    assert webhook.ask(review(pod(), version)) == answer
    webhook.policies.swap({"inject.rego": OLD_INJECTOR.replace("NAME", "new")})
    eventually(lambda: patch_of(webhook.ask(review(pod())))[0]["value"]["name"] == "new", "the new policy")


def test_the_printed_policy_answers_as_the_built_in_one_and_as_in_opa(start, regogate_webhook, tmp_path):
    printed = subprocess.run([regogate_webhook, "policy"], capture_output=True, text=True, check=True).stdout
    asked = review(pod({"annotations": {"regogate.io/cpu-limit": "0.5"}}))
    answer = start("--image=a:1").ask(asked)
    assert start("--image=a:1", policy=printed).ask(asked) == answer

    (tmp_path / "data.json").write_text(json.dumps({"injector": {"image": "a:1"}}))
    command = [tool("opa"), "eval", "-fraw", "-I", "-d", ROOT / "config/injector/inject.rego"]
    command += ["-d", tmp_path / "data.json", "data.istio.inject"]
    assert (
        json.loads(subprocess.run(command, input=json.dumps(asked).encode(), capture_output=True, check=True).stdout)
        == answer
    )


def test_unknown_fields_and_a_large_pod_change_nothing(start):
    webhook = start()
    strange = review(pod(fromTheFuture={"big": 2**70, "text": "x" * (3 << 20), "list": [None, 1.5]}))
    strange["request"]["novel"] = True
    assert webhook.ask(strange) == webhook.ask(review(pod()))


def test_flags_shape_the_sidecar(start):
    webhook = start("--native-sidecar=false", "--pod-default=memory-limit=1Gi", "--image-pull-secret=s")
    added = {operation["path"]: operation["value"] for operation in patch_of(webhook.ask(review(pod())))}
    assert added["/spec/containers/-"]["resources"]["limits"] == {"memory": "1Gi"}
    assert added["/spec/imagePullSecrets"] == [{"name": "s"}]
    assert "/spec/initContainers" not in added


@pytest.mark.parametrize(
    "rules",
    [
        'inject := "hidden" if input.absent',
        'inject := {"response": {"allowed": "hidden"}}',
        'inject := {"response": {"allowed": true, "patch": "hidden"}}',
        'inject := {"response": {"allowed": true}} if input.kind\ninject := "hidden" if input.kind',
    ],
    ids=["undefined", "ill-typed", "bad patch", "conflict"],
)
def test_a_policy_fault_refuses_the_pod_and_shows_nothing_of_the_policy(start, rules):
    webhook = start(policy=f"package istio\n{rules}\n")
    response = webhook.ask(review(pod()))["response"]
    message = "the injection policy gave no answer: see the webhook's log for uid u-1"
    assert (response["allowed"], response["status"]["message"]) == (False, message)
    assert "hidden" not in json.dumps(response)
    webhook.process.wait_for_output('"uid":"u-1"')


def test_only_reviews_and_health_are_served(start):
    webhook, asked = start(), json.dumps(review(pod())).encode()
    opas = ["/v1/policies", "/v1/data", "/v0/data", "/v0/data/istio", "/v0/data/injector", f"{PATH}/response"]
    for path in *opas, "/", "/validate", "/validate-configmap", "/v1/admit", "/authorize":
        for method in "GET", "POST", "PUT":
            reply = webhook.call(method, path, None if method == "GET" else asked)
            assert (reply.status, reply.body) == (404, ""), (method, path)
    assert webhook.call("GET", PATH).status == 405
    for body in b"", b"{}", b"\xff", b"[" * 100_000:
        assert webhook.call("POST", PATH, body).status == 400
    assert webhook.call("POST", PATH, b" " * ((8 << 20) + 1)).status == 413
    assert webhook.ask(review(pod()))["response"]["allowed"]


def test_it_answers_while_it_is_being_taken_out_of_its_service(start):
    webhook = start("--shutdown-wait-period=3")
    webhook.process.popen.send_signal(signal.SIGTERM)
    eventually(lambda: webhook.call("GET", "/health").status == 500, "readiness to fail")
    assert webhook.ask(review(pod()))["response"]["allowed"]
    assert webhook.process.popen.wait(30) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--addr=127.0.0.1:0"], "needs a certificate"),
        (["--addr=http://127.0.0.1:0", "--pod-default=memory-limit=1GB"], '--pod-default memory-limit is "1GB"'),
        (["--addr=http://127.0.0.1:0", "--authorization=basic"], "not supported: --authorization"),
        (["--addr=http://127.0.0.1:0", "--authentication=token"], "--authentication"),
        (["--addr=http://127.0.0.1:0", "--authorization=off", "missing.rego"], "missing.rego"),
        (["--addr=127.0.0.1:0", "--certificate-secret=a"], "--mutating-webhook"),
    ],
)
def test_a_bad_setting_stops_it_with_the_cause(regogate_webhook, arguments, cause):
    done = subprocess.run(
        [regogate_webhook, "run", *arguments], capture_output=True, text=True, timeout=60, check=False
    )
    assert done.returncode != 0
    assert cause in done.stderr
