package kubernetes.validity_test

import data.kubernetes.validity

role := {"kind": "ClusterRole", "metadata": {"name": "r"}, "rules": [{"verbs": ["get"], "nonResourceURLs": ["/"]}]}

binding := {
	"kind": "ClusterRoleBinding",
	"metadata": {"name": "b"},
	"roleRef": {"kind": "ClusterRole", "name": "r"},
	"subjects": [{"kind": "User", "name": "alice"}],
}

faults(items) := found if {
	found := validity.faults with data.items as items with data.rbac as {} with data.kind as "List"
}

selecting(selector) := {"aggregationRule": {"clusterRoleSelectors": [selector]}}

test_what_kubectl_prints_has_no_fault if {
	empty := [object.union(role, {"rules": null}), object.remove(binding, ["subjects"])]
	faults(array.concat([role, binding, {"kind": "ServiceAccount", "secrets": []}], empty)) == set()
}

test_a_role_needs_its_name_and_kind if {
	faults([object.remove(role, ["metadata"])]) == {"ClusterRole has no metadata.name"}
	faults([object.remove(role, ["kind"])]) == {"object r has no kind"}
	faults([null]) == {"an item has no kind"}
}

test_each_fault_is_named[fault] if {
	some [item, change, fault] in [
		[role, {"kind": "Role"}, "Role r has no metadata.namespace"],
		[role, {"kind": "clusterrole"}, "clusterrole r must have the kind ClusterRole"],
		[role, {"rule": []}, "ClusterRole r has the unknown field rule"],
		[role, {"rules": [{"verbs": ["get"], "resourceName": ["a"]}]}, "ClusterRole r has the unknown field resourceName"],
		[role, {"rules": [{"verbs": "get"}]}, "ClusterRole r needs a list for verbs"],
		[role, {"rules": [{"resources": ["pods"]}]}, "ClusterRole r has a rule with no verbs"],
		[role, {"metadata": {"labels": {"a": true}}}, "ClusterRole r needs quotes around the value of its label a"],
		[role, selecting({"matchLabel": {}}), "ClusterRole r has the unknown field matchLabel"],
		[role, selecting({"matchLabels": {"a": true}}), "ClusterRole r needs quotes around true in its selector"],
		[binding, {"kind": "RoleBinding"}, "RoleBinding b has no metadata.namespace"],
		[binding, {"roleRef": {"kind": "Role"}}, "ClusterRoleBinding b needs a roleRef with a name and a kind of role that it can bind"],
		[binding, {"subjects": [{"kind": "user", "name": "a"}]}, "ClusterRoleBinding b has a subject that is not a named User, Group or ServiceAccount"],
		[binding, {"subjects": [{"kind": "ServiceAccount", "name": "a"}]}, "ClusterRoleBinding b has a ServiceAccount with no namespace"],
	]
	faults([object.union(item, change)]) == {fault}
}

test_a_faulty_role_grants_nothing if {
	rule := {"verbs": ["get"], "apiGroups": [""], "resources": ["secrets"]}
	reads_a_secret(object.union(rule, {"resourceNames": ["a"]}), "a")
	not reads_a_secret(object.union(rule, {"resourceName": ["a"]}), "b")
}

reads_a_secret(rule, name) if {
	question := {"user": "alice", "resourceAttributes": {"verb": "get", "resource": "secrets", "name": name}}
	items := [object.union(role, {"rules": [rule]}), binding]
	data.kubernetes.roles.allows(question) with data.items as items with data.rbac as {}
}
