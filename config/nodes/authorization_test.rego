package k8s.authz_test

import data.k8s.authz

pods := [
	{"kind": "Pod", "metadata": {"namespace": "shop", "name": "mine"}, "spec": {"nodeName": "a"}},
	{"kind": "Pod", "metadata": {"namespace": "shop", "name": "theirs"}, "spec": {"nodeName": "b"}},
	{"kind": "Pod", "metadata": {"namespace": "shop", "name": "pending"}, "spec": {}},
]

answer_to(user, groups, asked) := answers[[count(allow) > 0, count(deny) > 0]] if {
	answers := {[true, false]: "allow", [false, true]: "deny", [false, false]: "no opinion"}
	review := {"spec": {"user": user, "groups": groups, "resourceAttributes": asked}}
	allow := authz.allow with input as review with data.items as pods
	deny := authz.deny with input as review with data.items as pods
}

answer(asked) := answer_to("system:node:a", ["system:nodes"], asked)

selecting(verb, key, operator, values) := {
	"verb": verb,
	"resource": "pods",
	"fieldSelector": {"requirements": [{"key": key, "operator": operator, "values": values}]},
}

test_a_node_reads_only_its_own_node if {
	every verb in ["get", "list", "watch"] {
		answer({"verb": verb, "resource": "nodes", "name": "a"}) == "allow"
		answer({"verb": verb, "resource": "nodes", "name": "b"}) == "deny"
		answer({"verb": verb, "resource": "nodes"}) == "deny"
	}
	answer({"verb": "get", "resource": "nodes", "name": "a", "subresource": "proxy"}) == "deny"
}

test_pods_are_listed_only_by_node_name if {
	answer(selecting("list", "spec.nodeName", "In", ["a"])) == "allow"
	answer(selecting("watch", "spec.nodeName", "In", ["a"])) == "allow"
	answer(selecting("get", "spec.nodeName", "In", ["a"])) == "deny"
	answer(selecting("list", "spec.nodeName", "In", ["a", "b"])) == "deny"
	answer(selecting("list", "spec.nodeName", "NotIn", ["a"])) == "deny"
	answer(selecting("list", "metadata.namespace", "In", ["a"])) == "deny"
	answer({"verb": "list", "resource": "pods", "fieldSelector": {"rawSelector": "spec.nodeName=a"}}) == "deny"
}

test_a_label_selector_is_no_field_selector if {
	selector := {"requirements": [{"key": "spec.nodeName", "operator": "In", "values": ["a"]}]}
	answer({"verb": "list", "resource": "pods", "labelSelector": selector}) == "deny"
}

test_a_pod_is_read_by_name_if_the_data_binds_it if {
	answer({"verb": "watch", "resource": "pods", "namespace": "shop", "name": "mine"}) == "allow"
	answer({"verb": "watch", "resource": "pods", "name": "mine"}) == "deny"
	answer({"verb": "get", "resource": "pods", "namespace": "shop", "name": "mine", "subresource": "log"}) == "deny"
	every name in ["theirs", "pending", "unknown"] {
		answer({"verb": "get", "resource": "pods", "namespace": "shop", "name": name}) == "deny"
	}
}

test_a_node_without_a_name_does_not_own_the_unscheduled_pods if {
	answer_to("system:node:", ["system:nodes"], selecting("list", "spec.nodeName", "In", [""])) == "deny"
}

test_all_else_is_left_to_other_authorizers if {
	answer({"verb": "patch", "resource": "nodes", "name": "a"}) == "no opinion"
	answer({"verb": "get", "resource": "secrets", "name": "a"}) == "no opinion"
	answer({"verb": "get", "group": "metrics.k8s.io", "resource": "nodes", "name": "a"}) == "no opinion"
	answer_to("system:node:a", ["other"], {"verb": "get", "resource": "nodes", "name": "a"}) == "no opinion"
	answer_to("a", ["system:nodes"], {"verb": "get", "resource": "nodes", "name": "a"}) == "no opinion"
}
