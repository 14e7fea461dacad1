# A sample for `regogate-webhook run --admission-policy`. It is in Rego v0, as most such policies are; v1 works too.
package kubernetes.admission

import input.request

parameters.labels = {"app.kubernetes.io/name"}

# Each ends in a slash, so that registry.example.com.evil.test does not pass.
parameters.registries = {"registry.example.com/", "registry.k8s.io/"}

# A pod that is being deleted has no object, and one that is terminating must be able to lose its finalizers.
pod = request.object {
	request.kind.group == ""
	request.kind.kind == "Pod"
	is_object(request.object)
	not request.object.metadata.deletionTimestamp
}

containers[container] {
	field := ["containers", "initContainers", "ephemeralContainers"][_]
	container := pod.spec[field][_]
}

deny[msg] {
	labels := object.get(pod, ["metadata", "labels"], {})
	label := parameters.labels[_]
	object.get(labels, label, "") == ""
	msg := sprintf("the pod needs the label %s", [label])
}

deny[msg] {
	container := containers[_]
	not strings.any_prefix_match(container.image, parameters.registries)
	msg := sprintf("container %s: %s is not from an approved registry", [container.name, container.image])
}

warn[msg] {
	container := containers[_]
	not is_pinned(container.image)
	msg := sprintf("container %s: pin %s to a version or a digest", [container.name, container.image])
}

is_pinned(image) {
	regex.match(`:[^/]+$`, image)
	not endswith(image, ":latest")
}
