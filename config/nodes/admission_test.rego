package kubernetes.node_admission_test

import data.kubernetes.admission

known := [
	{"kind": "Node", "metadata": {"name": "a", "uid": "uid-a"}},
	{"kind": "Pod", "metadata": {"namespace": "shop", "name": "mine"}, "spec": {"nodeName": "a"}},
]

owner := {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "uid-a", "controller": true}

mirror := {
	"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}, "ownerReferences": [owner]},
	"spec": {"nodeName": "a", "volumes": [{"name": "etc", "hostPath": {"path": "/etc"}}]},
}

denials(operation, resource, fields) := messages if {
	request := {
		"userInfo": {"username": "system:node:a", "groups": ["system:nodes"]},
		"operation": operation,
		"resource": {"group": "", "resource": resource},
		"namespace": "shop",
		"object": null,
		"oldObject": null,
	}
	review := {"request": object.union(request, fields)}
	messages := admission.deny with input as review with data.items as known
}

node_update(old, new) := denials("UPDATE", "nodes", {"name": "a", "oldObject": old, "object": new})

labelled(label) := {"metadata": {"labels": {label: "x"}}}

pod_creation(changes) := denials("CREATE", "pods", {"object": object.union(mirror, changes)})

only(messages, text) if {
	count(messages) == 1
	some message in messages
	contains(message, text)
}

test_a_node_changes_only_its_own_node if {
	every operation in ["CREATE", "UPDATE", "DELETE"] {
		denials(operation, "nodes", {"name": "a"}) == set()
		denials(operation, "nodes", {"name": "b"}) == {`node "a" may change only its own Node`}
		only(denials(operation, "nodes", {}), "only its own Node")
	}
}

test_a_node_cannot_draw_pods_to_itself if {
	only(node_update({"spec": {"taints": [{"key": "k"}]}}, {}), "spec.taints")
	every label in ["node-role.kubernetes.io/x", "x.node-restriction.kubernetes.io/y", "k8s.io/x"] {
		only(node_update({}, labelled(label)), label)
		only(node_update(labelled(label), {}), label)
		only(denials("CREATE", "nodes", {"name": "a", "object": labelled(label)}), label)
		node_update(labelled(label), labelled(label)) == set()
	}
	every label in ["kubernetes.io/os", "x.node.kubernetes.io/y", "notkubernetes.io/x", "kubernetes.io"] {
		node_update({}, labelled(label)) == set()
	}
}

test_a_node_sets_no_config_source if {
	configured := {"spec": {"configSource": {"configMap": {"name": "x"}}}}
	only(node_update({}, configured), "configSource")
	only(denials("CREATE", "nodes", {"name": "a", "object": configured}), "configSource")
	node_update(configured, configured) == set()
}

test_a_node_creates_only_its_own_mirror_pods if {
	pod_creation({}) == set()
	only(pod_creation({"metadata": {"annotations": null}}), "only mirror pods")
	only(pod_creation({"spec": {"nodeName": "b"}}), "bound to it")
	only(pod_creation({"metadata": {"ownerReferences": []}}), "one owner")
	only(pod_creation({"metadata": {"ownerReferences": [owner, owner]}}), "one owner")
	every change in [{"name": "b"}, {"uid": "x"}, {"kind": "Pod"}, {"controller": false}, {"blockOwnerDeletion": true}] {
		only(pod_creation({"metadata": {"ownerReferences": [object.union(owner, change)]}}), "one owner")
	}
}

test_a_mirror_pod_refers_to_nothing if {
	every field, spec in {
		"serviceAccountName": {"serviceAccountName": "x"},
		"resourceClaims": {"resourceClaims": [{"name": "x"}]},
		"secretRef": {"initContainers": [{"envFrom": [{"secretRef": {}}]}]},
		"configMapKeyRef": {"containers": [{"env": [{"valueFrom": {"configMapKeyRef": {}}}]}]},
		"projected": {"volumes": [{"name": "v", "projected": {"sources": [{"downwardAPI": {}}, {"secret": {}}]}}]},
		"rbd": {"volumes": [{"name": "v", "rbd": {"secretRef": {}}}]},
		"novel": {"volumes": [{"name": "v", "novel": {}}]},
	} {
		only(pod_creation({"spec": spec}), field)
	}
}

test_a_node_removes_only_its_own_pods if {
	denials("DELETE", "pods", {"oldObject": mirror}) == set()
	only(denials("DELETE", "pods", {"oldObject": {"spec": {"nodeName": "b"}}}), "delete only")
	only(denials("DELETE", "pods", {"oldObject": {"spec": {}}}), "delete only")
	denials("CREATE", "pods", {"subResource": "eviction", "name": "mine"}) == set()
	only(denials("CREATE", "pods", {"subResource": "eviction", "name": "unknown"}), "evict only")
}

test_a_node_updates_only_the_status_of_its_pods if {
	status := {"subResource": "status", "oldObject": mirror, "object": mirror}
	denials("UPDATE", "pods", status) == set()
	only(denials("UPDATE", "pods", object.union(status, {"object": labelled("app")})), "metadata.labels")
	only(denials("UPDATE", "pods", object.union(status, {"oldObject": {"spec": {"nodeName": "b"}}})), "report on only")
	only(denials("UPDATE", "pods", object.remove(status, ["subResource"])), "may only create")
}

test_other_users_and_resources_pass if {
	denials("DELETE", "nodes", {"name": "b", "userInfo": {"username": "alice"}}) == set()
	denials("DELETE", "nodes", {"name": "b", "resource": {"group": "example.com"}}) == set()
	denials("CREATE", "events", {}) == set()
}
