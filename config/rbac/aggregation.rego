# Resolves `aggregationRule`, as kube-controller-manager does. It reads no input, so it is computed once, at load.
package kubernetes.aggregation

import data.kubernetes.validity.sound_objects

cluster_roles[role.metadata.name] := role if {
	some role in sound_objects
	role.kind == "ClusterRole"
}

# The roles that each role selects.
sources[name] := selected if {
	some name, role in cluster_roles
	selected := {other |
		some selector in role.aggregationRule.clusterRoleSelectors
		some other, candidate in cluster_roles
		selects(selector, {key: value | some key, value in candidate.metadata.labels})
	}
}

# An aggregated role's own rules never count: they are overwritten, or are left from a source that may be gone.
rules[name] := gathered if {
	some name, _ in cluster_roles
	gathered := {rule |
		some source in graph.reachable(sources, {name})
		not is_aggregated(cluster_roles[source])
		some rule in cluster_roles[source].rules
	}
}

is_aggregated(role) if is_object(role.aggregationRule)

selects(selector, labels) if {
	# A misspelt field would leave an empty selector, which selects every role.
	is_object(selector)
	every field, value in selector {
		type_name(value) in {{"matchLabels": "object", "matchExpressions": "array"}[field], "null"}
	}

	object.subset(labels, {key: value | some key, value in selector.matchLabels})
	every expression in [one | some one in selector.matchExpressions] {
		holds(expression.operator, expression, labels)
	}
}

holds("In", expression, labels) if has_value(expression, labels)

holds("NotIn", expression, labels) if {
	count(expression.values) > 0
	not has_value(expression, labels)
}

holds("Exists", expression, labels) if expression.key in object.keys(labels)

holds("DoesNotExist", expression, labels) if not expression.key in object.keys(labels)

has_value(expression, labels) if labels[expression.key] in expression.values
