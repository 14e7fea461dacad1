# A sample for the sidecar: a caller may use the methods and paths that its service account's `nonResourceURLs` list.
package istio.authz

import data.kubernetes.roles

trust_domain := "cluster.local"

default allow := false

allow if {
	["spiffe:", "", trust_domain, "ns", namespace, "sa", account] = split(input.attributes.source.principal, "/")

	# The application might resolve /orders/../admin, which /orders/* would match.
	not ".." in input.parsed_path

	roles.allows({
		"user": concat(":", ["system:serviceaccount", namespace, account]),
		# Not system:authenticated: every cluster lets that group get /api/*, and means the API server's.
		"groups": ["system:serviceaccounts", concat(":", ["system:serviceaccounts", namespace])],
		"nonResourceAttributes": {
			"verb": lower(input.attributes.request.http.method),
			"path": concat("/", array.concat([""], input.parsed_path)),
		},
	})
}
