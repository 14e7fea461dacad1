# Kubernetes RBAC. Only the functions depend on the question: every rule is computed once, at load.
package kubernetes.roles

import data.kubernetes.aggregation
import data.kubernetes.validity.sound_objects

# Whether the roles allow what `question` asks. It is the `spec` of a SubjectAccessReview.
allows(question) if {
	asked := object.union({"group": "", "namespace": "", "subresource": "", "name": ""}, question.resourceAttributes)
	some namespace in {"", asked.namespace}
	some role in roles_of(question, namespace)
	some rule in rules[role]
	lists(rule.verbs, asked.verb)
	lists(rule.apiGroups, asked.group)
	covers_resource(rule.resources, asked.resource, asked.subresource)
	covers_name(rule, asked.name)
}

allows(question) if {
	asked := question.nonResourceAttributes
	some role in roles_of(question, "")
	some rule in rules[role]
	lists(rule.verbs, asked.verb)
	some url in rule.nonResourceURLs
	covers_path(url, asked.path)
}

roles_of(question, namespace) := by_name | by_group if {
	by_name := {role | some role in bound.User[question.user][namespace]}
	by_group := {role | some group in question.groups; some role in bound.Group[group][namespace]}
}

lists(names, _) if "*" in names

lists(names, name) if name in names

covers_resource(resources, resource, "") if lists(resources, resource)

covers_resource(resources, resource, subresource) if {
	subresource != ""
	some parent in [resource, "*"]
	lists(resources, concat("/", [parent, subresource]))
}

covers_name(rule, _) if object.get(rule, "resourceNames", null) in {null, []}

covers_name(rule, name) if name in rule.resourceNames

covers_path(url, path) if url == path

covers_path(url, path) if {
	endswith(url, "*")
	startswith(path, trim_right(url, "*"))
}

# Roles are keyed by kind, namespace and name.
rules[["Role", role.metadata.namespace, role.metadata.name]] := role.rules if {
	some role in sound_objects
	role.kind == "Role"
}

rules[["ClusterRole", "", name]] := aggregated if some name, aggregated in aggregation.rules

# The roles that each user and group has in each namespace. The namespace "" is the whole cluster.
bound[kind][name][namespace] contains role if {
	some binding in sound_objects
	namespace := scope(binding)
	role := role_key(binding.roleRef, namespace)
	some subject in binding.subjects
	[kind, name] := identity(subject, namespace)
}

scope(binding) := "" if binding.kind == "ClusterRoleBinding"

scope(binding) := binding.metadata.namespace if {
	binding.kind == "RoleBinding"
	binding.metadata.namespace != ""
}

role_key(reference, _) := ["ClusterRole", "", reference.name] if reference.kind == "ClusterRole"

role_key(reference, namespace) := ["Role", namespace, reference.name] if {
	reference.kind == "Role"
	namespace != ""
}

identity(subject, _) := [subject.kind, subject.name] if subject.kind in {"User", "Group"}

identity(subject, default_namespace) := ["User", concat(":", ["system:serviceaccount", namespace, subject.name])] if {
	subject.kind == "ServiceAccount"
	namespace := [one | some one in [object.get(subject, "namespace", ""), default_namespace]; not one in {"", null}][0]
}
