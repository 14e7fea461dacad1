"""Namespaces, workloads and requests, as the tests need them."""

import base64
import gzip
import itertools
import json
import re
import struct

import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from rig.node import until

HEAD = "package istio.authz\n\nimport input.attributes.request.http\n\ndefault allow := false\n\n"
ONLY_GET = HEAD + 'allow if http.method == "GET"\n'
MESHED = {"istio-injection": "enabled"}
PROTECTED = MESHED | {"opa-istio-injection": "enabled"}
UNCHECKED = {"opa-istio-injection": "disabled"}
PROXIES = {"native": {}, "ordinary": {"sidecar.istio.io/nativeSidecar": "false"}}
STRICT = {"mtls": {"mode": "STRICT"}}
API_VERSIONS = {
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Gateway": "networking.istio.io/v1",
    "VirtualService": "networking.istio.io/v1",
    "DestinationRule": "networking.istio.io/v1",
    "ServiceEntry": "networking.istio.io/v1",
    "Sidecar": "networking.istio.io/v1",
    "AuthorizationPolicy": "security.istio.io/v1",
    "PeerAuthentication": "security.istio.io/v1",
}

_numbers = itertools.count()


def manifest(kind, name, spec=None, metadata=None, **fields):
    found = {"apiVersion": API_VERSIONS.get(kind, "v1"), "kind": kind, "metadata": {"name": name} | (metadata or {})}
    return found | fields | ({} if spec is None else {"spec": spec})


def template(name, labels=None, annotations=None, container=None, **spec):
    metadata = {"labels": {"app": name} | (labels or {}), "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"} | (container or {})], **spec}}


def stopping_after(seconds):
    return {"env": [{"name": "STOP_SECONDS", "value": str(seconds)}]}


class Namespace:
    def __init__(self, mesh, labels, name=None):
        self.mesh = mesh
        self.name = name or f"team-{next(_numbers)}"
        if labels is not None:
            self.apply(manifest("Namespace", self.name, metadata={"labels": labels}))
            until(lambda: mesh.api("GET", f"/api/v1/namespaces/{self.name}/serviceaccounts/default"), "an account")

    def kubectl(self, arguments, stdin="", check=True):
        return self.mesh.shell(f"kubectl -n {self.name} {arguments}", stdin, check)

    def apply(self, *objects, check=True):
        return self.kubectl("apply -f-", yaml.safe_dump_all(objects), check)

    def policy(self, rego, more=None, metadata=None, check=True):
        data = {"policy.rego": rego} | (more or {})
        return self.apply(manifest("ConfigMap", "opa-policy", metadata=metadata, data=data), check=check)

    def config(self, settings, check=True):
        data = {"config.yaml": yaml.safe_dump(settings)}
        return self.apply(manifest("ConfigMap", "opa-istio-config", data=data), check=check)

    def service(self, name, ports=None):
        listed = [{"name": protocol, "port": port} for protocol, port in (ports or {"http": 80}).items()]
        self.apply(manifest("Service", name, {"selector": {"app": name}, "ports": listed}))

    def deploy(self, name, ports=None, **options):
        """A Service and a Deployment of one pod. It does not wait."""
        self.service(name, ports)
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name, **options)}
        self.apply(manifest("Deployment", name, spec))

    def start(self, name, **options):
        pod = template(name, **options)
        self.apply(manifest("Pod", name, pod["spec"], pod["metadata"]))

    def client(self, name="client", **options):
        self.start(name, labels=UNCHECKED, **options)
        return Client(self.pod(name))

    def pod(self, prefix):
        return self.mesh.pod(self.name, prefix)

    def restart(self, name):
        """A rolling restart, until the old pods have gone."""
        old = self.mesh.live_pods(self.name, name)
        self.kubectl(f"rollout restart deployment/{name}")
        until(lambda: all(pod.gone.is_set() for pod in old), "the old pods to go")
        return self.pod(name)

    def deliver(self, pod):
        """Has the kubelet bring the pod's mounts up to date now, rather than within a minute."""
        self.kubectl(f"annotate --overwrite pod {pod.name} delivered={next(_numbers)}")

    def remove(self):
        self.kubectl("delete deployments,jobs,pods --all --force --grace-period=0 --wait=false")
        self.kubectl(f"delete namespace {self.name} --wait=false")


class Client:
    def __init__(self, pod):
        self.pod = pod
        self.run = pod.main[0].run

    def status(self, url, *flags):
        """On a new connection, so that it meets Envoy's latest configuration. 0 if there is no answer."""
        return int(self.run("curl", "-so", "/dev/null", "-m", "20", "-w", "%{http_code}", *flags, url).stdout or 0)

    def verdicts(self, url):
        return [self.status(url), self.status(url, "-X", "DELETE")]

    def expect(self, status, url, *flags):
        """Waits for Istio's configuration to spread."""
        until(lambda: self.status(url, *flags) == status, f"{status} from {url} {flags}", 90, 0.3)

    def expect_only_get(self, url):
        until(lambda: self.verdicts(url) == [200, 403], f"{url} to allow GET alone", 90, 0.3)

    def post_json(self, url, document, *flags):
        return self.status(url, "-H", "content-type: application/json", "-d", json.dumps(document), *flags)

    def call(self, address, method, message=b""):
        """One unary gRPC call. Gives the reply's message, or None, and its headers and trailers as text."""
        framed = base64.b64encode(struct.pack(">BI", 0, len(message)) + message).decode()
        curl = "curl -sv -m 20 --http2-prior-knowledge -H content-type:application/grpc -H te:trailers --data-binary @-"
        # curl can miss an answer that comes before it has sent the whole request, as a denial does.
        for _ in range(10):
            done = self.run("sh", "-c", f"echo {framed} | base64 -d | {curl} {address}/{method} | base64")
            if "< grpc-status" in done.stderr:
                break
        return base64.b64decode(done.stdout)[5:] if "grpc-status: 0" in done.stderr else None, done.stderr

    def keep_asking(self, url, stop, *flags):
        """The status of each request, by its path, until `stop` is set or 5,000 have been made."""
        statuses = {}
        while not stop.is_set() and len(statuses) < 5000:
            first = len(statuses)
            paths = f"{url}/[{first}-{first + 19}]"
            written = self.run("curl", "-s", "-m", "20", "--rate", "40/s", "-w", "\n=%{http_code}\n", *flags, paths)
            codes = re.findall(r"^=(\d+)$", written.stdout, re.MULTILINE)
            assert len(codes) == 20, written
            statuses |= {f"/{first + n}": int(code) for n, code in enumerate(codes)}
        return statuses


class Store:
    """A meshed service under STRICT mTLS that takes decision logs and spans, and serves `files`."""

    def __init__(self, namespace, files=None):
        encoded = {name: base64.b64encode(content).decode() for name, content in (files or {}).items()}
        namespace.apply(
            manifest("PeerAuthentication", "strict", STRICT), manifest("ConfigMap", "served", binaryData=encoded)
        )
        volumes = [{"name": "kept", "emptyDir": {}}, {"name": "served", "configMap": {"name": "served"}}]
        mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
        namespace.deploy("store", container={"volumeMounts": mounts}, volumes=volumes)
        self.pod = namespace.pod("store")
        self.host = f"store.{namespace.name}"

    def reporting(self, label):
        """A sidecar's configuration, with OPA's default delays: five minutes for logs, and five seconds for spans."""
        return {
            "services": {"store": {"url": f"http://{self.host}"}},
            "labels": {"test": label},
            "decision_logs": {"service": "store"},
            "distributed_tracing": {"type": "http", "address": f"{self.host}:80"},
        }

    def _kept(self, kind):
        return [path.read_bytes() for path in (self.pod.files.folder / "kept").glob(f"*.{kind}")]

    def decisions(self, label):
        """The id of each logged decision, by its request's path."""
        events = [event for upload in self._kept("logs") for event in json.loads(gzip.decompress(upload))]
        ours = [event for event in events if event["labels"]["test"] == label]
        return {event["input"]["attributes"]["request"]["http"]["path"]: event["decision_id"] for event in ours}

    def traced_decisions(self):
        exports = "".join(str(ExportTraceServiceRequest.FromString(body)) for body in self._kept("traces"))
        return set(re.findall(r'string_value: "([0-9a-f-]{36})"', exports))


def log_lines(pod, container="opa-istio"):
    lines = pod.containers[container].output().split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith("{")]


def logged(pod, text, container="opa-istio"):
    """Waits for a line of the container's log that has `text` in it."""

    def found():
        return next((line for line in log_lines(pod, container) if text in json.dumps(line)), None)

    return until(found, f"{text!r} in the log of {pod.name}", 60)
