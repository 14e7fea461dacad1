# What both node policies know. `data.items` is the output of `kubectl get nodes,pods -A -o yaml`, and may be missing.
package nodes

# The name of the node that a user is. Kubernetes asks for both the prefix and the group.
named_by(user, groups) := trim_prefix(user, "system:node:") if {
	startswith(user, "system:node:")
	"system:nodes" in groups
}

# The node that sent this AdmissionReview, if it is about a core resource.
writer := named_by(input.request.userInfo.username, input.request.userInfo.groups) if {
	object.get(input.request.resource, "group", "") == ""
}

# Whether an update changes the field at this path.
changes(path) if object.get(input.request.object, path, null) != object.get(input.request.oldObject, path, null)

# These two read no input, so they are computed once, at load.
of_pod[pod.metadata.namespace][pod.metadata.name] := pod.spec.nodeName if {
	some pod in data.items
	pod.kind == "Pod"
}

uid[node.metadata.name] := node.metadata.uid if {
	some node in data.items
	node.kind == "Node"
}
