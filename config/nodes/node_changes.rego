# What a node may not do to a Node. Its labels and taints decide which pods, and so which secrets, it is given.
package nodes.node_changes

import data.nodes
import input.request

faults contains "may change only its own Node" if not is_own

faults contains sprintf("may not change its %s", [concat(".", path)]) if {
	request.operation == "UPDATE"
	some path in [["spec", "taints"], ["metadata", "ownerReferences"]]
	nodes.changes(path)
}

faults contains "may not set spec.configSource" if {
	source := request.object.spec.configSource
	not request.oldObject.spec.configSource == source
}

faults contains sprintf("may not change the label %s", [label]) if {
	request.operation in {"CREATE", "UPDATE"}
	some [label, _] in ((new_labels - old_labels) | (old_labels - new_labels))
	is_under(label, {"kubernetes.io", "k8s.io"})
	not is_under(label, {"kubelet.kubernetes.io", "node.kubernetes.io"})
	not label in kubelet_labels
}

is_own if request.name == nodes.writer

new_labels := {[label, value] | some label, value in request.object.metadata.labels}

old_labels := {[label, value] | some label, value in request.oldObject.metadata.labels}

# Whether the label's prefix is one of the domains, or a subdomain of one.
is_under(label, domains) if {
	[prefix, _] := split(label, "/")
	some domain in domains
	endswith(concat("", [".", prefix]), concat("", [".", domain]))
}

kubelet_labels := {
	"beta.kubernetes.io/arch",
	"beta.kubernetes.io/instance-type",
	"beta.kubernetes.io/os",
	"failure-domain.beta.kubernetes.io/region",
	"failure-domain.beta.kubernetes.io/zone",
	"kubernetes.io/arch",
	"kubernetes.io/hostname",
	"kubernetes.io/os",
	"topology.kubernetes.io/region",
	"topology.kubernetes.io/zone",
}
