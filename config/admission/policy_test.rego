package kubernetes.admission_test

import data.kubernetes.admission

good = {
	"metadata": {"labels": {"app.kubernetes.io/name": "shop"}},
	"spec": {"containers": [{"name": "app", "image": "registry.example.com/shop:1.2"}]},
}

said(kind, manifest) = [denials, warnings] {
	review := {"request": {"kind": {"group": "", "kind": kind}, "object": manifest}}
	denials := admission.deny with input as review
	warnings := admission.warn with input as review
}

running(field, image) = object.union(good, {"spec": {field: [{"name": "c", "image": image}]}})

nothing = [set(), set()]

test_a_good_pod_passes {
	said("Pod", good) == nothing
}

test_the_label_is_needed {
	refused := [{"the pod needs the label app.kubernetes.io/name"}, set()]
	said("Pod", object.remove(good, ["metadata"])) == refused
	said("Pod", object.union(good, {"metadata": {"labels": {"app.kubernetes.io/name": ""}}})) == refused
}

test_every_kind_of_container_is_checked {
	refused := [{"container c: registry.example.com.evil.test/a:1 is not from an approved registry"}, set()]
	said("Pod", running("containers", "registry.example.com.evil.test/a:1")) == refused
	said("Pod", running("initContainers", "registry.example.com.evil.test/a:1")) == refused
	said("Pod", running("ephemeralContainers", "registry.example.com.evil.test/a:1")) == refused
}

test_an_image_that_can_change_is_warned_about {
	said("Pod", running("containers", "registry.k8s.io/a")) == [set(), {"container c: pin registry.k8s.io/a to a version or a digest"}]
	count(said("Pod", running("containers", "registry.k8s.io/a:latest"))[1]) == 1
	said("Pod", running("containers", "registry.k8s.io/a@sha256:0123")) == nothing
}

test_other_kinds_deletions_and_terminating_pods_pass {
	said("ConfigMap", {}) == nothing
	said("Pod", null) == nothing
	said("Pod", {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}) == nothing
}
