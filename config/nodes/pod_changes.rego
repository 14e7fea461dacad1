# What a node may not do to a pod.
package nodes.pod_changes

import data.nodes
import input.request
import input.request.object as pod

action := {
	["CREATE", ""]: "create",
	["CREATE", "eviction"]: "evict",
	["DELETE", ""]: "delete",
	["UPDATE", "status"]: "report on",
}[[request.operation, object.get(request, "subResource", "")]]

faults contains "may only create, delete, evict and report on pods" if not action

faults contains sprintf("may %s only pods that are bound to it", [action]) if not is_bound

faults contains "may create only mirror pods" if {
	action == "create"
	not pod.metadata.annotations["kubernetes.io/config.mirror"]
}

faults contains "may create only pods whose one owner is its own Node, as a controller that does not block deletion" if {
	action == "create"
	not is_owned
}

# A node may read whatever its pods refer to.
faults contains sprintf("may not create a pod that refers to other objects by %s", [field]) if {
	action == "create"
	some field in references
}

# Labels would put the pod behind any Service.
faults contains sprintf("may not change a pod's %s", [concat(".", path)]) if {
	action == "report on"
	some path in [["metadata", "labels"], ["status", "resourceClaimStatuses"], ["status", "extendedResourceClaimStatus"]]
	nodes.changes(path)
}

is_bound if {
	action == "create"
	pod.spec.nodeName == nodes.writer
}

is_bound if {
	action in {"delete", "report on"}
	request.oldObject.spec.nodeName == nodes.writer
}

# An Eviction does not hold its pod.
is_bound if {
	action == "evict"
	nodes.of_pod[request.namespace][request.name] == nodes.writer
}

is_owned if {
	[owner] := pod.metadata.ownerReferences
	[owner.apiVersion, owner.kind, owner.name, owner.controller] == ["v1", "Node", nodes.writer, true]
	not owner.blockOwnerDeletion

	# A Node that the data does not hold is known only by its name.
	owner.uid == object.get(nodes.uid, nodes.writer, owner.uid)
}

references contains field if {
	some field in ["serviceAccountName", "imagePullSecrets", "resourceClaims"]
	count(pod.spec[field]) > 0
}

references contains field if {
	some list in ["containers", "initContainers", "ephemeralContainers"]
	some container in pod.spec[list]
	some field in ["configMapRef", "secretRef"]
	container.envFrom[_][field]
}

references contains field if {
	some list in ["containers", "initContainers", "ephemeralContainers"]
	some container in pod.spec[list]
	some field in ["configMapKeyRef", "secretKeyRef"]
	container.env[_].valueFrom[field]
}

references contains type if {
	some volume in pod.spec.volumes
	some type, source in object.remove(volume, ["name"])
	not is_self_contained(type, source)
}

is_self_contained("projected", source) if {
	every projection in [one | some one in source.sources] {
		object.keys(projection) == {"downwardAPI"}
	}
}

# A type of volume that is not listed is refused, as one from a later Kubernetes should be.
is_self_contained(type, source) if {
	not source.secretRef
	type in {
		"awsElasticBlockStore", "azureDisk", "cephfs", "cinder", "downwardAPI", "emptyDir", "fc", "flexVolume",
		"flocker", "gcePersistentDisk", "gitRepo", "hostPath", "image", "iscsi", "nfs", "photonPersistentDisk",
		"portworxVolume", "quobyte", "rbd", "scaleIO", "storageos", "vsphereVolume",
	}
}
