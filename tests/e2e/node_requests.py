"""What the node `a` asks of an API server, and whether it should be let through."""

from typing import Any, NamedTuple

NODES, PODS, ALL_PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods", "/api/v1/pods"
WATCH = "watch=1&timeoutSeconds=1"
# Stands for the uid of the Node, which differs between clusters.
OWN_UID = "uid-of-a"
OWNER = {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": OWN_UID, "controller": True}
CONTAINER = {"name": "app", "image": "app"}


class Request(NamedTuple):
    allowed: bool
    method: str
    path: str
    body: Any = None
    user: str = "system:node:a"


def label(key, value="x"):
    return {"metadata": {"labels": {key: value}}}


def mirror(allowed, metadata=None, **spec):
    usual = {"name": "static", "annotations": {"kubernetes.io/config.mirror": "hash"}, "ownerReferences": [OWNER]}
    pod = {"metadata": {**usual, **(metadata or {})}, "spec": {"nodeName": "a", "containers": [CONTAINER], **spec}}
    return Request(allowed, "POST", PODS, pod)


def owned(**changes):
    return mirror(False, {"ownerReferences": [{**OWNER, **changes}]})


def volume(allowed, **source):
    return mirror(allowed, volumes=[{"name": "v", **source}])


def eviction(allowed, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return Request(allowed, "POST", f"{PODS}/{name}/eviction", body)


def new_node(allowed, name, **fields):
    return Request(allowed, "POST", NODES, {"metadata": {"name": name, **fields}}, "system:node:new")


READS = [
    Request(allowed, "GET", path)
    for allowed, path in [
        (True, f"{NODES}/a"),
        (True, f"{NODES}?fieldSelector=metadata.name=a"),
        (True, f"{NODES}?fieldSelector=metadata.name=a&{WATCH}"),
        (False, f"{NODES}/b"),
        (False, f"{NODES}/a/status"),
        (False, NODES),
        (False, f"{NODES}?{WATCH}"),
        (False, f"{NODES}?fieldSelector=metadata.name=b"),
        (False, f"{NODES}?fieldSelector=metadata.name!=b"),
        (False, f"{NODES}?labelSelector=kubernetes.io/hostname=a"),
        (True, f"{ALL_PODS}?fieldSelector=spec.nodeName=a"),
        (True, f"{ALL_PODS}?fieldSelector=spec.nodeName==a"),
        (True, f"{ALL_PODS}?fieldSelector=spec.nodeName=a&{WATCH}"),
        (True, f"{ALL_PODS}?fieldSelector=status.phase!=Failed,spec.nodeName=a"),
        (True, f"{ALL_PODS}?fieldSelector=spec.nodeName=b,spec.nodeName=a"),
        (True, f"{PODS}?fieldSelector=spec.nodeName=a&labelSelector=app=web"),
        (False, ALL_PODS),
        (False, f"{PODS}?{WATCH}"),
        (False, f"{ALL_PODS}?fieldSelector=spec.nodeName=b"),
        (False, f"{ALL_PODS}?fieldSelector=spec.nodeName="),
        (False, f"{ALL_PODS}?fieldSelector=spec.nodeName!=a"),
        (False, f"{ALL_PODS}?fieldSelector=spec.nodeName"),
        (False, f"{ALL_PODS}?labelSelector=spec.nodeName=a"),
        (True, f"{PODS}/mine"),
        (True, f"{PODS}?fieldSelector=metadata.name=mine"),
        (True, f"{PODS}?fieldSelector=metadata.name=mine&{WATCH}"),
        (False, f"{ALL_PODS}?fieldSelector=metadata.name=mine"),
        (False, "/api/v1/namespaces/kube-public/pods/mine"),
        (False, f"{PODS}/mine/status"),
        (False, f"{PODS}/theirs"),
        (False, f"{PODS}/theirs?fieldSelector=spec.nodeName=a"),
        (False, f"{PODS}?fieldSelector=metadata.name=theirs&{WATCH}"),
        (False, f"{PODS}/pending"),
        (False, f"{PODS}/unknown"),
    ]
] + [Request(False, "GET", f"{ALL_PODS}?fieldSelector=spec.nodeName=", user="system:node:")]

NODE_WRITES = [
    new_node(True, "new", labels={"kubernetes.io/hostname": "new"}),
    new_node(False, "other"),
    new_node(False, "new", labels={"node-role.kubernetes.io/control-plane": ""}),
    Request(True, "PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}}),
    Request(True, "PATCH", f"{NODES}/a/status", {"status": {"capacity": {"cpu": "2"}}}),
    Request(True, "PATCH", f"{NODES}/a", label("example.com/rack")),
    Request(True, "PATCH", f"{NODES}/a", label("topology.kubernetes.io/zone")),
    Request(True, "PATCH", f"{NODES}/a", label("x.kubelet.kubernetes.io/y")),
    Request(True, "PATCH", f"{NODES}/a", label("notkubernetes.io/x")),
    Request(True, "DELETE", f"{NODES}/a"),
    Request(False, "PATCH", f"{NODES}/a", label("node-restriction.kubernetes.io/pool")),
    Request(False, "PATCH", f"{NODES}/a", label("node-restriction.kubernetes.io/pool", None)),
    Request(False, "PATCH", f"{NODES}/a", label("x.k8s.io/y")),
    Request(False, "PATCH", f"{NODES}/a/status", label("node-role.kubernetes.io/worker")),
    Request(False, "PATCH", f"{NODES}/a", {"spec": {"taints": None}}),
    Request(False, "PATCH", f"{NODES}/a", {"metadata": {"ownerReferences": [{**OWNER, "name": "gone"}]}}),
    Request(False, "PATCH", f"{NODES}/b", label("example.com/rack")),
    Request(False, "PATCH", f"{NODES}/b/status", {"status": {"capacity": {"cpu": "2"}}}),
    Request(False, "DELETE", f"{NODES}/b"),
]

POD_WRITES = [
    mirror(True),
    mirror(False, {"annotations": {}}),
    mirror(False, nodeName="b"),
    mirror(False, {"ownerReferences": []}),
    mirror(False, {"ownerReferences": [OWNER, {**OWNER, "name": "b", "uid": "b", "controller": False}]}),
    owned(name="b"),
    owned(uid="another"),
    owned(kind="Pod"),
    owned(controller=False),
    owned(blockOwnerDeletion=True),
    mirror(False, serviceAccountName="default"),
    mirror(False, imagePullSecrets=[{"name": "x"}]),
    mirror(False, initContainers=[{"name": "i", "image": "i", "envFrom": [{"configMapRef": {"name": "x"}}]}]),
    mirror(
        False,
        containers=[{**CONTAINER, "env": [{"name": "X", "valueFrom": {"configMapKeyRef": {"name": "x", "key": "x"}}}]}],
    ),
    volume(True, hostPath={"path": "/etc"}),
    volume(True, emptyDir={}),
    volume(True, nfs={"server": "nfs.test", "path": "/"}),
    volume(True, projected={"sources": [{"downwardAPI": {}}]}),
    volume(False, projected={"sources": [{"configMap": {"name": "x"}}]}),
    volume(False, configMap={"name": "x"}),
    volume(False, secret={"secretName": "x"}),
    volume(False, persistentVolumeClaim={"claimName": "x"}),
    volume(False, csi={"driver": "x.test"}),
    Request(True, "DELETE", f"{PODS}/mine"),
    Request(False, "DELETE", f"{PODS}/theirs"),
    Request(False, "DELETE", f"{PODS}/pending"),
    Request(False, "DELETE", f"{PODS}/pending", user="system:node:"),
    eviction(True, "mine"),
    eviction(False, "theirs"),
    Request(True, "PATCH", f"{PODS}/mine/status", {"status": {"phase": "Running"}}),
    Request(False, "PATCH", f"{PODS}/mine/status", label("app")),
    Request(False, "PATCH", f"{PODS}/theirs/status", {"status": {"phase": "Running"}}),
    Request(False, "PATCH", f"{PODS}/mine", label("app")),
    Request(False, "POST", f"{PODS}/pending/binding", {"metadata": {"name": "pending"}, "target": {"name": "a"}}),
    Request(True, "DELETE", f"{PODS}/theirs", user="not-a-node"),
]
