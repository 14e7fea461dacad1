package istio.authz_test

import data.istio.authz

# The tests bring their own roles, so that they still pass once roles.yaml is replaced.
items := [
	{"kind": "ClusterRole", "metadata": {"name": "r"}, "rules": [{"nonResourceURLs": ["/orders/*"], "verbs": ["get"]}]},
	{"kind": "ClusterRoleBinding", "roleRef": {"kind": "ClusterRole", "name": "r"}, "subjects": [
		{"kind": "ServiceAccount", "namespace": "shop", "name": "frontend"},
		{"kind": "Group", "name": "system:serviceaccounts:reports"},
		{"kind": "Group", "name": "system:authenticated"},
	]},
]

allowed(principal, method, path) if {
	attributes := {"source": {"principal": principal}, "request": {"http": {"method": method}}}
	authz.allow with input as {"attributes": attributes, "parsed_path": path}
		with data.items as items with data.rbac as {}
		with authz.trust_domain as "mesh.test"
}

frontend := "spiffe://mesh.test/ns/shop/sa/frontend"

test_an_account_and_a_namespace_of_accounts_are_let_in if {
	allowed(frontend, "GET", ["orders", "7"])
	allowed("spiffe://mesh.test/ns/reports/sa/any", "GET", ["orders", "7"])
}

test_other_methods_and_paths_are_denied if {
	not allowed(frontend, "DELETE", ["orders", "7"])
	not allowed(frontend, "GET", ["orders"])
	not allowed(frontend, "GET", ["orders", "..", "admin"])
}

test_other_callers_are_denied if {
	every principal in [
		"",
		"spiffe://mesh.test/ns/shop/sa/backend",
		"spiffe://mesh.test/ns/other/sa/frontend",
		"spiffe://mesh.test/ns/shop/sa/frontend/more",
		"spiffe://other.test/ns/shop/sa/frontend",
	] {
		not allowed(principal, "GET", ["orders", "7"])
	}
}
