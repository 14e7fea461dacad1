"""An API server that shows each kind of credential, right and wrong, and that asks the authorization webhook."""

import base64
import contextlib
import json
import ssl

import pytest
from cluster import running
from credentials import CA, b64, issue, private_pem
from mounts import Mount
from processes import eventually
from release import pod, releasing
from reviewing import Webhook, https, review, validating

AUTHORITY, STRANGER = issue("callers", None, CA), issue("callers", None, CA)
SECRET = {"ca.crt": AUTHORITY.pem, "tokens": "# The API servers\r\nright-token\r\n", "passwords": "api:right word\n"}
ADMISSION = 'package kubernetes.admission\n\nwarn contains "asked"\n'
AUTHORIZATION = """package k8s.authz

asked := input.spec.resourceAttributes

allow if {
  input.spec.user == "ann"
  asked.resource == "pods"
  {"key": "spec.nodeName", "operator": "In", "values": ["a"]} in asked.fieldSelector.requirements
}

allow if {
  input.spec.user == "ann"
  {"key": "team", "operator": "In", "values": ["a"]} in asked.labelSelector.requirements
}

deny contains "interns read no Secrets" if {
  "interns" in input.spec.groups
  asked.resource == "secrets"
}

allow := false if asked.namespace == "conflict"
"""


def certificate(*arguments, **options):
    issued = issue(*arguments, **options)
    return {"client-certificate-data": b64(issued.pem), "client-key-data": b64(private_pem(issued.key))}


RIGHT = {
    "certificate": certificate("kube-apiserver", AUTHORITY),
    "token": {"token": "right-token"},
    "basic": {"username": "api", "password": "right word"},
}
WRONG = {
    "other-ca": certificate("kube-apiserver", STRANGER),
    "other-name": certificate("kubelet", AUTHORITY),
    "expired": certificate("kube-apiserver", AUTHORITY, days=(-2, -1)),
    "other-token": {"token": "wrong-token"},
    "password-as-token": {"token": "api:right word"},
    "other-password": {"username": "api", "password": "wrong"},
    "nothing": {},
}


def host(service):
    return f"{service}.default.svc"


def start(spawn, folder, *flags, **options):
    secret = Mount(folder / "callers", SECRET)
    policies = Mount(folder / "policies", {"admit.rego": ADMISSION, "authorize.rego": AUTHORIZATION}).path
    flags = [
        f"--admission-policy={policies}/admit.rego",
        f"--authorization-policy={policies}/authorize.rego",
        f"--client-ca-file={secret.path}/ca.crt",
        f"--token-file={secret.path}/tokens",
        f"--basic-auth-file={secret.path}/passwords",
        *flags,
    ]
    return Webhook(spawn, folder, *flags, **options), secret


@pytest.fixture(scope="module")
def webhook(spawn_for_module, tmp_path_factory):
    folder, hosts = tmp_path_factory.mktemp("webhook"), tuple(map(host, RIGHT | WRONG))
    return start(spawn_for_module, folder, "--client-name=kube-apiserver", hosts=hosts)[0]


@pytest.fixture(scope="module")
def caller(webhook, tmp_path_factory):
    """A cluster that shows the webhook a different credential under each Service name."""
    folder = tmp_path_factory.mktemp("caller")

    def write(name, api_version, kind, **fields):
        (folder / name).write_text(json.dumps({"apiVersion": api_version, "kind": kind, **fields}))
        return str(folder / name)

    users = [{"name": f"{host(name)}:{webhook.port}", "user": user} for name, user in (RIGHT | WRONG).items()]
    group = "apiserver.config.k8s.io/v1"
    plugin = {"apiVersion": group, "kind": "WebhookAdmissionConfiguration"}
    plugin["kubeConfigFile"] = write("users", "v1", "Config", users=users)
    plugins = [{"name": "ValidatingAdmissionWebhook", "configuration": plugin}]
    server = {"server": webhook.url("/authorize"), "certificate-authority-data": b64(webhook.ca)}
    authorizer = {
        "clusters": [{"name": "a", "cluster": server}],
        "users": [{"name": "a", "user": RIGHT["certificate"]}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    with running(
        folder,
        f"--admission-control-config-file={write('admission', group, 'AdmissionConfiguration', plugins=plugins)}",
        "--authorization-mode=Webhook,RBAC",
        "--authorization-webhook-version=v1",
        f"--authorization-webhook-config-file={write('authorizer', 'v1', 'Config', **authorizer)}",
    ) as cluster:
        yield cluster


@contextlib.contextmanager
def asking_as(caller, webhook, name):
    """Yields the first reply for which the webhook was called."""
    caller.alias("default", name)
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}]
    client = {"service": {"namespace": "default", "name": name, "port": webhook.port, "path": "/validate"}}

    def called():
        manifest = {"metadata": {"generateName": "a-", "labels": {"as": name}}}
        reply = caller.call("POST", "/api/v1/namespaces/default/configmaps", manifest)
        return reply if reply.status != 201 or reply.warnings else None

    with validating(caller, webhook, "", rules, clientConfig=client, objectSelector={"matchLabels": {"as": name}}):
        yield eventually(called, "a call", pause=0.1)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_credential_is_accepted(caller, webhook, name):
    with asking_as(caller, webhook, name) as reply:
        assert (reply.status, reply.warnings) == (201, ['299 - "asked"']), reply.body


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_credential_is_refused(caller, webhook, name):
    with asking_as(caller, webhook, name) as reply:
        assert reply.status == 500
        assert "the server has asked for the client to provide credentials" in reply.body["message"]


def test_only_health_is_open(webhook):
    assert webhook.call("GET", "/health").status == 200
    for path in "/v0/data/istio/inject", "/validate", "/authorize":
        assert webhook.call("POST", path, b"{}").status == 401


def test_the_authorizer_allows_denies_and_passes_on(caller):
    caller.run("kubectl", "create", "clusterrole", "secrets", "--verb=list", "--resource=secrets")
    caller.run("kubectl", "create", "clusterrolebinding", "secrets", "--clusterrole=secrets", "--user=bob")

    def get(user, path, group="staff"):
        return caller.call("GET", f"/api/v1/{path}", headers={"Impersonate-User": user, "Impersonate-Group": group})

    assert get("ann", "pods?fieldSelector=spec.nodeName%3Da").status == 200
    assert get("ann", "pods?fieldSelector=spec.nodeName%3Db").status == 403
    assert get("ann", "services?labelSelector=team%3Da").status == 200
    assert get("ann", "services").status == 403
    eventually(lambda: get("bob", "secrets").status == 200, "RBAC to allow what the policy has no opinion of")
    assert "interns read no Secrets" in get("bob", "secrets", "interns").body["message"]
    failed = get("ann", "namespaces/conflict/services?labelSelector=team%3Da")
    assert (failed.status, "the authorization policy gave no answer" in failed.body["message"]) == (403, True)


def test_a_rule_about_groups_holds_in_v1beta1(webhook):
    spec = {"user": "bob", "group": ["interns"], "resourceAttributes": {"resource": "secrets"}}
    asked = {"apiVersion": "authorization.k8s.io/v1beta1", "kind": "SubjectAccessReview", "spec": spec}
    answer = webhook.call("POST", "/authorize", json.dumps(asked).encode(), headers=bearer("right-token")).body
    assert answer["apiVersion"] == asked["apiVersion"]
    assert answer["status"] == {"allowed": False, "denied": True, "reason": "interns read no Secrets"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_an_edit_revokes_a_credential_even_if_the_file_no_longer_loads(spawn, tmp_path):
    webhook, secret = start(spawn, tmp_path)

    def accepted():
        body, tokens = json.dumps(review(pod())).encode(), ("right-token", "next")
        return [t for t in tokens if webhook.call("POST", "/validate", body, headers=bearer(t)).status == 200]

    assert accepted() == ["right-token"]
    secret.swap(SECRET | {"tokens": "next"})
    eventually(lambda: accepted() == ["next"], "the new token")
    secret.swap(SECRET | {"tokens": "# next"})
    eventually(lambda: accepted() == [], "no token")
    assert "right-token" not in webhook.process.output()


def test_the_chart_mounts_the_credentials(cluster, spawn, tmp_path):
    with releasing(cluster, spawn, tmp_path) as release:
        secret = {"metadata": {"name": "callers"}, "stringData": SECRET}
        cluster.must("POST", f"/api/v1/namespaces/{release.namespace}/secrets", secret)
        keys = {"clientCAKey": "ca.crt", "tokenKey": "tokens", "basicAuthKey": "passwords"}
        release.install({"webhook": {"callers": {"secretName": "callers", "clientNames": ["kube-apiserver"], **keys}}})
        release.add_replicas(1)

        def status(user=None, **more):
            trust = ssl.create_default_context(cadata=release.ca_bundle())
            if user:
                (tmp_path / "client").write_bytes(b"".join(map(base64.b64decode, user.values())))
                trust.load_cert_chain(tmp_path / "client")
            body, name = json.dumps(review(pod())).encode(), f"regogate-webhook.{release.namespace}.svc"
            port = release.replicas[0].port(8443)
            return https(port, trust, "POST", "/v0/data/istio/inject", body, name, **more).status

        assert [status(), status(WRONG["other-name"]), status(RIGHT["certificate"])] == [401, 401, 200]
        assert status(headers=bearer("right-token")) == 200
        assert status(headers={"Authorization": f"Basic {b64('api:right word')}"}) == 200
