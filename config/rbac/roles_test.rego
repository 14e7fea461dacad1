package kubernetes.roles_test

import data.kubernetes.roles

alice := {"kind": "User", "name": "alice"}

role(kind, namespace, rule) := {"kind": kind, "metadata": {"namespace": namespace, "name": "r"}, "rules": [rule]}

binding(kind, namespace, role_kind, subject) := {
	"kind": kind,
	"metadata": {"namespace": namespace},
	"roleRef": {"kind": role_kind, "name": "r"},
	"subjects": [subject],
}

granting(rule) := [role("ClusterRole", "", rule), binding("ClusterRoleBinding", "", "ClusterRole", alice)]

everything := {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "nonResourceURLs": ["*"]}

allows(items, question) if {
	roles.allows(question) with data.items as items with data.rbac as {}
}

getting(asked) := {"user": "alice", "resourceAttributes": object.union({"verb": "get", "resource": "pods"}, asked)}

fetching(path) := {"user": "alice", "nonResourceAttributes": {"verb": "get", "path": path}}

test_verb_group_and_resource_must_all_match if {
	items := granting({"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]})
	allows(items, getting({}))
	every change in [{"verb": "list"}, {"verb": "*"}, {"group": "apps"}, {"resource": "nodes"}, {"subresource": "log"}] {
		not allows(items, getting(change))
	}
}

test_subresources if {
	items := granting(object.union(everything, {"resources": ["pods/log", "*/scale", "nodes/*"]}))
	allows(items, getting({"subresource": "log"}))
	allows(items, getting({"resource": "deployments", "subresource": "scale"}))
	not allows(items, getting({}))
	not allows(items, getting({"resource": "nodes", "subresource": "proxy"}))
	allows(granting(everything), getting({"subresource": "exec"}))
}

test_resource_names if {
	items := granting(object.union(everything, {"resourceNames": ["a", "*"]}))
	allows(items, getting({"name": "a"}))
	not allows(items, getting({"name": "b"}))
	not allows(items, getting({}))
}

test_urls if {
	items := granting({"verbs": ["get"], "nonResourceURLs": ["/a", "/b/*"]})
	every path in ["/a", "/b/", "/b/c/d"] {
		allows(items, fetching(path))
	}
	every path in ["/a/", "/ab", "/b"] {
		not allows(items, fetching(path))
	}
}

test_a_role_binding_holds_only_in_its_namespace if {
	every kind in ["Role", "ClusterRole"] {
		items := [role(kind, "shop", everything), binding("RoleBinding", "shop", kind, alice)]
		allows(items, getting({"namespace": "shop"}))
		not allows(items, getting({"namespace": "bank"}))
		not allows(items, getting({}))
		not allows(items, fetching("/"))
	}
}

test_a_binding_reaches_no_role_of_another_namespace_or_kind if {
	in_shop := getting({"namespace": "shop"})
	not allows([role("Role", "bank", everything), binding("RoleBinding", "shop", "Role", alice)], in_shop)
	not allows([role("ClusterRole", "", everything), binding("RoleBinding", "shop", "Role", alice)], in_shop)
	not allows([role("ClusterRole", "", everything), binding("RoleBinding", "", "ClusterRole", alice)], in_shop)
}

bound_to(subject) := [role("Role", "shop", everything), binding("RoleBinding", "shop", "Role", subject)]

test_subjects if {
	asked := getting({"namespace": "shop"})
	not allows(bound_to({"kind": "Group", "name": "alice"}), asked)
	allows(bound_to({"kind": "Group", "name": "dev"}), object.union(asked, {"groups": ["dev"]}))
	account := object.union(asked, {"user": "system:serviceaccount:shop:web"})
	allows(bound_to({"kind": "ServiceAccount", "name": "web"}), account)
	not allows(bound_to({"kind": "ServiceAccount", "name": "web", "namespace": "bank"}), account)
}

test_several_files if {
	[one, other] := granting(everything)
	roles.allows(getting({})) with data.items as [] with data.rbac as {"role": one, "bindings": {"items": [other]}}
	roles.allows(getting({})) with data.items as [one] with data.rbac as {"items": [other]}
}
