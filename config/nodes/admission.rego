# A node changes only its own Node and its own pods. Other users and resources pass.
package kubernetes.admission

import data.nodes

deny contains sprintf("node %q %s", [nodes.writer, fault]) if {
	input.request.resource.resource == "nodes"
	some fault in nodes.node_changes.faults
}

deny contains sprintf("node %q %s", [nodes.writer, fault]) if {
	input.request.resource.resource == "pods"
	some fault in nodes.pod_changes.faults
}
