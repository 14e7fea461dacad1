"""What deploy/ renders, held against the API server and Istio's published schemas."""

import json
import re
import subprocess
import tomllib

import pytest
import yaml
from processes import ROOT, tool
from release import CHART

ISTIO = ROOT / "tests/e2e/istio"
ISTIO_KINDS = {"AuthorizationPolicy", "DestinationRule", "EnvoyFilter", "PeerAuthentication", "ServiceEntry"}
GATEWAYS = [
    {"namespace": "default", "name": "waypoint"},
    {"namespace": "default", "name": "in", "selector": {"a": "b"}},
]
EVERYTHING = {
    "image": {"pullSecrets": ["registry"]},
    "sidecar": {"native": False, "defaults": {"memory-limit": "1Gi", "dry-run": True}},
    "webhook": {
        "policyConfigMap": "inject",
        "nodeSelector": {"a": "b"},
        "tolerations": [{"operator": "Exists"}],
        "admission": {"policyConfigMap": "a", "gatekeeperConfigMap": "b", "inventoryConfigMap": "c"},
        "callers": {"secretName": "callers", "clientCAKey": "ca.crt", "clientNames": ["a"], "tokenKey": "tokens"},
        "extraArgs": ["--log-level=debug"],
    },
    "authorizer": {
        "enabled": True,
        "configConfigMap": "config",
        "gateways": GATEWAYS,
        "tls": {"secretName": "tls", "mutual": True, "credentialName": "client"},
    },
}


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def render(values, *flags):
    command = [tool("helm"), "template", "regogate", CHART, "-n", "regogate-system", "-f-", *flags]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def mesh(cluster):
    """The cluster with Istio's CRDs, from the Go module that tests/e2e/istio/go.sum pins."""
    module = json.loads(output(tool("go"), "mod", "download", "-json", "istio.io/api", cwd=ISTIO))["Dir"]
    with open(f"{module}/kubernetes/customresourcedefinitions.gen.yaml") as published:
        definitions = list(yaml.load_all(published, yaml.CSafeLoader))
    for definition in definitions:
        if definition["spec"]["names"]["kind"] in ISTIO_KINDS:
            cluster.must("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    cluster.run("kubectl", "create", "namespace", "istio-system")
    cluster.run("kubectl", "create", "namespace", "regogate-system", "--save-config")
    cluster.prepare("regogate-system", {"pod-security.kubernetes.io/warn": "restricted"})
    return cluster


def validate(mesh, manifest):
    return mesh.run("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f-", stdin=manifest)


def test_the_manifest_is_what_the_chart_renders():
    tool("helm")
    assert output(ROOT / "deploy/render") == (ROOT / "deploy/regogate.yaml").read_text(), "run deploy/render"


def test_the_chart_lints_and_has_the_crates_version():
    output(tool("helm"), "lint", "--strict", CHART)
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_each_image_starts_a_binary_that_it_holds_and_the_last_holds_both():
    _, _, *stages = re.split(r"(?m)^FROM ", (ROOT / "deploy/Dockerfile").read_text())
    held = [re.findall(r"/out/bin/(\S+)", stage) for stage in stages]
    started = [re.search(r'ENTRYPOINT \["/usr/local/bin/(\S+)"\]', stage)[1] for stage in stages]
    assert (held, started) == (
        [["regogate-webhook"], ["regogate", "regogate-webhook"]],
        ["regogate-webhook", "regogate"],
    )


def test_the_manifest_applies(mesh):
    manifest = ROOT / "deploy/regogate.yaml"
    applied = mesh.run("kubectl", "apply", "--validate=strict", "-f", manifest)
    mesh.run("kubectl", "delete", "-f", manifest, "-l", "app.kubernetes.io/name=regogate")
    assert "serviceentry.networking.istio.io/regogate-sidecar created" in applied
    assert "authorizationpolicy.security.istio.io/regogate-sidecar created" in applied


def test_every_option_validates(mesh):
    applied = validate(mesh, render(EVERYTHING).stdout)
    assert applied.count("authorizationpolicy") == 3
    assert "horizontalpodautoscaler" in applied
    assert "destinationrule" in applied


@pytest.mark.parametrize(("right", "wrong"), [("action: CUSTOM", "action: ASK"), ("resolution:", "resolutions:")])
def test_the_schemas_refuse_a_wrong_object(mesh, right, wrong):
    with pytest.raises(AssertionError, match=wrong.split(":")[0]):
        validate(mesh, render({}).stdout.replace(right, wrong))


def test_the_extension_providers_are_valid_and_name_what_the_chart_makes(mesh):
    def install(values):
        arguments = ["install", "regogate", CHART, "-n", "regogate-system", "--dry-run=client", "-ojson", "-f-"]
        release = json.loads(mesh.run("helm", *arguments, stdin=json.dumps(values)))
        providers = re.search(r"extensionProviders:\n( .*\n)+", release["info"]["notes"])[0]
        return yaml.safe_load(providers), [found for found in yaml.safe_load_all(release["manifest"]) if found]

    assert install({})[0] == yaml.safe_load((ROOT / "deploy/istio-mesh.yaml").read_text())["meshConfig"]
    config, objects = install(EVERYTHING)
    output(tool("go"), "run", ".", cwd=ISTIO, input=json.dumps(config))
    with pytest.raises(subprocess.CalledProcessError):
        output(tool("go"), "run", ".", cwd=ISTIO, input=json.dumps(config).replace("timeout", "timeOut"))

    def specs(kind):
        return [(found["metadata"], found["spec"]) for found in objects if found["kind"] == kind]

    hosts = {f"{m['namespace']}/{spec['hosts'][0]}:{spec['ports'][0]['number']}" for m, spec in specs("ServiceEntry")}
    for m, spec in specs("Service"):
        hosts.add(f"{m['namespace']}/{m['name']}.{m['namespace']}.svc.cluster.local:{spec['ports'][0]['port']}")
    providers = {provider["name"]: provider["envoyExtAuthzGrpc"] for provider in config["extensionProviders"]}
    assert {f"{provider['service']}:{provider['port']}" for provider in providers.values()} <= hosts
    assert {spec["provider"]["name"] for _, spec in specs("AuthorizationPolicy")} == set(providers)


def test_cert_manager_mode_mounts_its_certificate_and_can_read_no_secret():
    rendered = render({"webhook": {"certificate": {"source": "certManager"}}}).stdout
    objects = {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(rendered) if found}
    certificate = objects["Certificate", "regogate-webhook"]["spec"]
    pod = objects["Deployment", "regogate-webhook"]["spec"]["template"]["spec"]
    assert pod["volumes"][0]["secret"]["secretName"] == certificate["secretName"]
    assert ("Issuer", certificate["issuerRef"]["name"]) in objects
    assert certificate["dnsNames"] == ["regogate-webhook.regogate-system.svc"]
    [rule] = objects["ClusterRole", "regogate-webhook"]["rules"]
    assert (rule["verbs"], rule["resourceNames"]) == (["get"], ["opa-policy", "opa-istio-config"])
    assert "Role" not in [kind for kind, _ in objects]
    assert "secrets" not in json.dumps(objects["ClusterRole", "regogate-controller"])
    unchecked = {"certificate": {"source": "certManager"}, "configMaps": {"validate": False}}
    assert "Role" not in render({"webhook": unchecked, "controller": {"enabled": False}}).stdout


def test_the_controller_never_runs_without_the_policy_that_confines_it():
    older = render({}, "--kube-version=1.29.0").stdout
    assert "lock.regogate.io" in older
    assert [
        word for word in ("--controller", "regogate-controller", "ValidatingAdmissionPolicy") if word in older
    ] == []
    refused = render({"baseline": {"configMap": "company"}}, "--kube-version=1.29.0")
    assert "baseline.configMap needs the controller" in refused.stderr


def test_each_pod_monitor_names_a_port_that_its_pods_have():
    values = {"authorizer": {"enabled": True}, "monitoring": {"podMonitor": {"enabled": True, "labels": {"a": "b"}}}}
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(render(values).stdout) if o}
    for name in ("regogate-webhook", "regogate-authorizer"):
        monitor = objects["PodMonitor", name]
        pod = objects["Deployment", name]["spec"]["template"]
        assert monitor["metadata"]["labels"]["a"] == "b"
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in [
            p["name"] for p in pod["spec"]["containers"][0]["ports"]
        ]
    port = objects["PodMonitor", "regogate-sidecar"]["spec"]["podMetricsEndpoints"][0]["port"]
    assert f'metrics_port_name := "{port}"' in (ROOT / "config/injector/inject.rego").read_text()
    assert "PodMonitor" not in render({}).stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"webhook": {"replica": 3}}, "replica"),
        ({"istio": {"rules": []}}, "rules"),
        ({"webhook": {"admission": {"exemptNamespaces": ["*"]}}}, "exemptNamespaces"),
        ({"authorizer": {"enabled": True, "gateways": [GATEWAYS[1] | {"type": "waypoint"}]}}, "cannot have a selector"),
        ({"webhook": {"callers": {"secretName": "a"}}}, "checks no caller"),
        ({"authorizer": {"enabled": True, "tls": {"mutual": True}}}, "tls.secretName is needed"),
        ({"webhook": {"certificate": {"source": "secret", "secretName": "a"}}}, "caBundle is needed"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    refused = render(values)
    assert refused.returncode != 0
    assert cause in refused.stderr
