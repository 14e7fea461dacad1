package kubernetes.aggregation_test

import data.kubernetes.aggregation

# Each role's one rule is its name.
plain(name, labels) := {"kind": "ClusterRole", "metadata": {"name": name, "labels": labels}, "rules": [name]}

gathering(name, labels, selectors) := object.union(plain(name, labels), {"aggregationRule": {"clusterRoleSelectors": selectors}})

to(name) := [{"matchLabels": {"to": name}}]

resolved(items) := rules if {
	rules := aggregation.rules with data.kubernetes.validity.sound_objects as items
}

chain := [
	gathering("admin", null, to("admin")),
	gathering("edit", {"to": "admin"}, to("edit")),
	gathering("view", {"to": "edit"}, to("view")),
	plain("write", {"to": "edit"}),
]

test_a_chain_passes_rules_up_and_drops_those_written_by_hand if {
	rules := resolved(array.concat(chain, [plain("read", {"to": "view"})]))
	[rules.view, rules.edit, rules.admin] == [{"read"}, {"read", "write"}, {"read", "write"}]
}

test_a_removed_source_takes_its_rules_away if {
	rules := resolved(chain)
	[rules.view, rules.admin] == [set(), {"write"}]
}

test_a_cycle_shares_its_sources_and_nothing_else if {
	rules := resolved([gathering("a", {"to": "b"}, to("a")), gathering("b", {"to": "a"}, to("b")), plain("c", {"to": "b"})])
	[rules.a, rules.b] == [{"c"}, {"c"}]
}

selected(selectors) := resolved([
	gathering("all", {}, selectors),
	plain("gold", {"tier": "gold", "team": "a"}),
	plain("tin", {"tier": "tin"}),
	plain("bare", null),
]).all

tier(operator, values) := {"matchExpressions": [{"key": "tier", "operator": operator, "values": values}]}

test_each_operator if {
	selected([tier("In", ["gold", "iron"])]) == {"gold"}
	selected([tier("NotIn", ["gold"])]) == {"tin", "bare"}
	selected([tier("Exists", null)]) == {"gold", "tin"}
	selected([tier("DoesNotExist", null)]) == {"bare"}
}

test_a_selector_needs_all_its_parts_and_any_selector_will_do if {
	selected([object.union(tier("Exists", null), {"matchLabels": {"team": "a"}})]) == {"gold"}
	selected([tier("In", ["tin"]), {"matchLabels": {"team": "a"}}]) == {"gold", "tin"}
	selected([{}]) == {"gold", "tin", "bare"}
}

test_a_selector_that_kubernetes_would_refuse_selects_nothing if {
	every selector in [
		tier("Is", ["gold"]), tier("NotIn", []), null,
		{"matchLabel": {"team": "a"}}, {"matchLabels": "team"}, {"matchExpressions": "tier"},
	] {
		selected([selector]) == set()
	}
}
