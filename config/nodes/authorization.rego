# A node reads only its own Node and its own pods. On other users, verbs and resources there is no opinion.
package k8s.authz

import data.nodes
import input.spec.resourceAttributes as asked

allow contains "a node may read what is its own" if node_reads_its_own

deny contains sprintf("node %q may read only its own Node", [reading_node]) if {
	asked.resource == "nodes"
	not node_reads_its_own
}

deny contains sprintf("node %q may read only its own pods: by name, or selected by spec.nodeName", [reading_node]) if {
	asked.resource == "pods"
	not node_reads_its_own
}

reading_node := nodes.named_by(input.spec.user, input.spec.groups) if {
	object.get(asked, "group", "") == ""
	asked.verb in {"get", "list", "watch"}
}

node_reads_its_own if {
	reading_node != ""
	object.get(asked, "subresource", "") == ""
	is_limited_to(reading_node)
}

# A list or a watch has a name when it selects by metadata.name.
is_limited_to(node) if {
	asked.resource == "nodes"
	asked.name == node
}

is_limited_to(node) if {
	asked.resource == "pods"
	nodes.of_pod[asked.namespace][asked.name] == node
}

# Requirements only narrow a list, so one is enough. The API server has parsed `rawSelector` into them.
is_limited_to(node) if {
	asked.resource == "pods"
	asked.verb != "get"
	{"key": "spec.nodeName", "operator": "In", "values": [node]} in asked.fieldSelector.requirements
}
