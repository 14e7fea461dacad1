# Faults in the loaded roles and bindings that would silently drop or widen a grant. `kubectl` prints none, but a file
# that is written by hand may have them.
package kubernetes.validity

import data.kubernetes.loaded.objects

# `kubectl apply` refuses a policy whose test fails. A sidecar serves the data all the same, and reports the test.
test_roles_and_bindings_are_valid[fault] := fault == "none" if some fault in (faults | {"none"})

fields := {
	"Role": {"rules"},
	"ClusterRole": {"rules", "aggregationRule"},
	"RoleBinding": {"roleRef", "subjects"},
	"ClusterRoleBinding": {"roleRef", "subjects"},
}

rule_fields := {"verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"}

# Only these count. An object with a fault grants nothing, since `resourceName` for `resourceNames` would grant too much.
sound_objects contains item if {
	some item in objects
	count(of_kind(item) | of_object(item)) == 0
}

faults contains sprintf("a lone %s is not loaded: put it in the items of a List", [data.kind]) if fields[data.kind]

faults contains sprintf("%s %s", [title(item), fault]) if {
	some item in objects
	some fault in (of_kind(item) | of_object(item))
}

title(item) := concat(" ", [part | some part in parts; is_text(part)]) if {
	parts := [object.get(item, "kind", "object"), object.get(item, ["metadata", "name"], "")]
} else := "an item"

# Objects of other kinds may be in the List, and are not read.
of_kind(item) := {"has no kind"} if {
	not has_text(item, ["kind"])
} else := {sprintf("must have the kind %s", [kind]) | some kind, _ in fields; lower(kind) == lower(item.kind); kind != item.kind}

of_object(item) := union({of_metadata(item), of_role(item), of_binding(item), unknown(item, known)}) if {
	known := fields[item.kind] | {"apiVersion", "kind", "metadata"}
} else := set()

of_metadata(item) := missing | untyped if {
	needed := {"Role": ["name", "namespace"], "ClusterRole": ["name"], "RoleBinding": ["namespace"]}
	missing := {sprintf("has no metadata.%s", [key]) | some key in needed[item.kind]; not has_text(item, ["metadata", key])}
	untyped := {sprintf("needs quotes around the value of its label %s", [key]) |
		some key, value in item.metadata.labels
		not is_string(value)
	}
}

of_role(item) := union({not_lists(item, {"rules"}), of_aggregation(item)} | {of_rule(rule) | some rule in item.rules})

of_rule(rule) := union({unknown(rule, rule_fields), not_lists(rule, rule_fields), no_verbs}) if {
	is_object(rule)
	no_verbs := {"has a rule with no verbs" | object.get(rule, "verbs", null) in {null, []}}
} else := {"has a rule that is not a mapping"}

of_aggregation(item) := union({unknown(item.aggregationRule, {"clusterRoleSelectors"})} | of_selectors) if {
	of_selectors := {of_selector(selector) | some selector in item.aggregationRule.clusterRoleSelectors}
} else := set()

of_selector(selector) := union({unknown(selector, {"matchLabels", "matchExpressions"}), operators, untyped}) if {
	operators := {"has a selector whose operator is not In, NotIn, Exists or DoesNotExist" |
		some expression in selector.matchExpressions
		not object.get(expression, "operator", "") in {"In", "NotIn", "Exists", "DoesNotExist"}
	}
	values := {value | some value in selector.matchLabels} | {value | some value in selector.matchExpressions[_].values}
	untyped := {sprintf("needs quotes around %v in its selector", [value]) | some value in values; not is_string(value)}
}

of_binding(item) := union({not_lists(item, {"subjects"}), reference} | {of_subject(item, one) | some one in item.subjects}) if {
	"roleRef" in fields[item.kind]
	reference := {"needs a roleRef with a name and a kind of role that it can bind" | not has_reference(item)}
} else := set()

has_reference(binding) if {
	has_text(binding, ["roleRef", "name"])
	binding.roleRef.kind in {"ClusterRole", trim_suffix(binding.kind, "Binding")}
}

of_subject(binding, subject) := unknown(subject, {"apiGroup", "kind", "name", "namespace"}) | no_namespace if {
	has_text(subject, ["name"])
	subject.kind in {"User", "Group", "ServiceAccount"}
	no_namespace := {"has a ServiceAccount with no namespace" |
		[binding.kind, subject.kind] == ["ClusterRoleBinding", "ServiceAccount"]
		not has_text(subject, ["namespace"])
	}
} else := {"has a subject that is not a named User, Group or ServiceAccount"}

unknown(mapping, known) := {sprintf("has the unknown field %v", [key]) | some key, _ in mapping; not key in known}

not_lists(mapping, keys) := {sprintf("needs a list for %s", [key]) |
	some key in keys
	not type_name(object.get(mapping, key, null)) in {"array", "null"}
}

has_text(mapping, path) if {
	is_object(mapping)
	is_text(object.get(mapping, path, ""))
}

is_text(value) if {
	is_string(value)
	value != ""
}
