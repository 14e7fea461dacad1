package istio_test

import data.istio

settings := {"image": "regogate:test", "native_sidecar": true}

app := {"name": "app", "image": "app"}

bare := {"metadata": {"generateName": "app-"}, "spec": {"containers": [app]}}

review(pod) := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"request": {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "shop", "object": pod},
}

answer(asked, flags) := response if {
	merged := object.union(settings, flags)
	response := istio.inject.response with input as asked with data.injector as merged
}

response(changes) := answer(review(object.union(bare, changes)), {})

injected(pod, flags) := json.patch(pod, json.unmarshal(base64.decode(answer(review(pod), flags).patch)))

annotate(options) := {"metadata": {"annotations": {concat("", ["regogate.io/", k]): v | some k, v in options}}}

sidecar(options) := injected(object.union(bare, annotate(options)), {}).spec.initContainers[0]

refusal(changes) := refused.status.message if {
	refused := response(changes)
	refused.allowed == false
}

untouched := {"uid": "1", "allowed": true}

test_bare_pod if {
	pod := injected(bare, {})
	pod.metadata.labels == {"regogate.io/injected": "true"}
	pod.spec.containers == [app]
	pod.spec.initContainers[0].image == "regogate:test"
	pod.spec.initContainers[0].restartPolicy == "Always"
	pod.spec.volumes[0] == {"name": "opa-policy", "configMap": {"name": "opa-policy"}}
	pod.spec.volumes[1].configMap == {"name": "opa-istio-config", "optional": true}
	object.keys(pod.spec) == {"containers", "initContainers", "volumes"}
}

test_null_and_missing_fields if {
	nulls := {"containers": [object.union(app, {"ports": null})], "volumes": null, "initContainers": null}
	every pod in [{"spec": bare.spec}, {"metadata": {"labels": null, "annotations": null}, "spec": nulls}] {
		result := injected(pod, {})
		result.metadata.labels == {"regogate.io/injected": "true"}
		count(result.spec.volumes) == 3
		count(result.spec.initContainers) == 1
	}
}

test_what_the_pod_had_stays if {
	spec := {"initContainers": [{"name": "migrate"}], "volumes": [{"name": "tmp"}], "fromTheFuture": {"a": [1]}}
	pod := injected(object.union(bare, {"metadata": {"labels": {"app": "a"}}, "spec": spec}), {})
	pod.metadata.labels == {"app": "a", "regogate.io/injected": "true"}
	[c.name | some c in pod.spec.initContainers] == ["opa-istio", "migrate"]
	[v.name | some v in pod.spec.volumes] == ["tmp", "opa-policy", "opa-istio-config", "regogate-mode"]
	pod.spec.fromTheFuture == {"a": [1]}
}

test_ordinary_container if {
	pod := injected(bare, {"native_sidecar": false})
	[c.name | some c in pod.spec.containers] == ["app", "opa-istio"]
	not pod.spec.containers[1].restartPolicy
	not pod.spec.initContainers
}

test_second_invocation_changes_nothing if {
	every native in [true, false] {
		answer(review(injected(bare, {"native_sidecar": native})), {}) == untouched
	}
}

test_hand_written_sidecar_is_only_labelled if {
	spec := {"containers": [app, {"name": "opa-istio"}]}
	injected({"spec": spec}, {}) == {"metadata": {"labels": {"regogate.io/injected": "true"}}, "spec": spec}
}

test_label_alone_does_not_count_as_injected if {
	pod := object.union(bare, {"metadata": {"labels": {"regogate.io/injected": "true"}}})
	injected(pod, {}).spec.initContainers[0].name == "opa-istio"
}

test_skipped_requests if {
	every change in [{"namespace": "kube-system"}, {"operation": "UPDATE"}, {"kind": {"kind": "Service"}}] {
		answer(object.union(review(bare), {"request": change}), {}) == untouched
	}
}

test_skipped_pods if {
	response({"metadata": {"labels": {"opa-istio-injection": "disabled"}}}) == untouched
	response({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}) == untouched
	response({"spec": {"hostNetwork": true}}) == object.union(untouched, {"warnings": [istio.host_network_warning]})
}

test_pull_settings if {
	pod := object.union(bare, {"spec": {"imagePullSecrets": [{"name": "a"}]}})
	result := injected(pod, {"image_pull_policy": "Always", "image_pull_secrets": ["a", "b"]})
	result.spec.imagePullSecrets == [{"name": "a"}, {"name": "b"}]
	result.spec.initContainers[0].imagePullPolicy == "Always"
}

test_named_configmaps_must_exist if {
	pod := injected(object.union(bare, annotate({"policy-configmap": "p", "config-configmap": "c"})), {})
	[v.configMap | some v in array.slice(pod.spec.volumes, 0, 2)] == [{"name": "p"}, {"name": "c"}]
}

test_shadow if {
	pod := injected(object.union(bare, annotate({"shadow-configmap": "next"})), {})
	pod.spec.volumes[2].configMap == {"name": "next", "optional": true}
	pod.spec.initContainers[0].volumeMounts[2].mountPath == "/shadow"
	"--set=shadow.paths=/shadow" in pod.spec.initContainers[0].args
	not contains(concat(" ", sidecar({}).args), "shadow")
}

test_baseline_and_mode if {
	pod := injected(bare, {"baseline": true})
	{"name": "regogate-baseline", "optional": true} in [v.configMap | some v in pod.spec.volumes]
	{"name": "regogate-baseline", "mountPath": "/baseline", "readOnly": true} in pod.spec.initContainers[0].volumeMounts
	"--baseline=/baseline" in pod.spec.initContainers[0].args
	"--set=plugins.envoy_ext_authz_grpc.envoy-sends-bodies=false" in pod.spec.initContainers[0].args
	"--mode-file=/mode/mode" in sidecar({}).args
	not contains(json.marshal(injected(bare, {"baseline": false})), "baseline")
}

test_a_pod_cannot_bring_its_own_baseline_or_mode if {
	every name in ["regogate-baseline", "regogate-mode"] {
		pod := object.union(bare, {"spec": {"volumes": [{"name": name, "emptyDir": {}}]}})
		contains(answer(review(pod), {"baseline": true}).status.message, "rename the pod's volume")
	}
}

test_nor_can_a_later_injector_replace_them if {
	pod := injected(bare, {"baseline": true})
	answer(review(pod), {"baseline": true}) == untouched
	every name in ["regogate-baseline", "regogate-mode"] {
		some position, volume in pod.spec.volumes
		volume.name == name
		every source in [
			{"configMap": {"name": "mine"}},
			{"configMap": {"name": name, "items": [{"key": "rules.rego", "path": "rules.rego"}]}},
			{"emptyDir": {}},
		] {
			replacement := object.union(source, {"name": name})
			changed := json.patch(pod, [{"op": "replace", "path": ["spec", "volumes", position], "value": replacement}])
			contains(answer(review(changed), {"baseline": true}).status.message, "must be the whole ConfigMap")
		}
	}
}

test_the_controllers_annotation_is_no_option if sidecar({"delivered": "abc"}) == sidecar({})

test_secret if {
	pod := injected(object.union(bare, annotate({"secret": "keys"})), {})
	{"name": "regogate-secret", "secret": {"secretName": "keys"}} in pod.spec.volumes
	{"name": "regogate-secret", "mountPath": "/secrets", "readOnly": true} in pod.spec.initContainers[0].volumeMounts
	pod.spec.initContainers[0].envFrom == [{"prefix": "SECRET_", "secretRef": {"name": "keys"}}]
	not sidecar({}).envFrom
}

test_mesh_wide_settings if {
	variable := {"name": "A", "value": "b"}
	volume := {"name": "ca", "configMap": {"name": "ca"}}
	mount := {"name": "ca", "mountPath": "/configured"}
	flags := {"config": {"labels": {"a": "b"}}, "env": [variable], "volumes": [volume], "volume_mounts": [mount]}
	pod := injected(bare, flags)
	volume in pod.spec.volumes
	variable in pod.spec.initContainers[0].env
	mount in pod.spec.initContainers[0].volumeMounts
	config := `{"labels":{"a":"b"},"plugins":{"envoy_ext_authz_grpc":{"path":"istio/authz/allow"}}}`
	concat("=", ["--default-config", config]) in pod.spec.initContainers[0].args
}

test_the_kubelet_finds_nothing_to_expand_in_a_setting if {
	labels := {"a": "$(POD_NAME) $$ $$$( ${KEPT}"}
	some argument in injected(bare, {"config": {"labels": labels}}).spec.initContainers[0].args
	json.unmarshal(trim_prefix(argument, "--default-config=")).labels == labels
	contains(argument, "${KEPT}")
	not regex.match(`\$[$(]`, argument)
}

test_mesh_wide_volumes_keep_off_the_sidecars_own if {
	contains(answer(review(bare), {"volumes": [{"name": "opa-policy"}]}).status.message, "given twice")
	every path in ["/mode", "/baseline/", "/policy/more"] {
		contains(answer(review(bare), {"volume_mounts": [{"name": "a", "mountPath": path}]}).status.message, "own")
	}
}

test_resources if {
	sidecar({}).resources == {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}}
	sidecar({"cpu-request": "0.5", "cpu-limit": "2", "memory-request": "1G", "memory-limit": " 1Gi\n"}).resources == {
		"requests": {"cpu": "0.5", "memory": "1G"},
		"limits": {"cpu": "2", "memory": "1Gi"},
	}
}

test_default_bound_follows_an_annotation if {
	sidecar({"memory-request": "1Gi"}).resources.limits.memory == "1Gi"
	sidecar({"memory-limit": "24Mi"}).resources.requests.memory == "24Mi"
}

test_annotation_beats_pod_default if {
	pod := object.union(bare, annotate({"cpu-limit": "2"}))
	result := injected(pod, {"pod_defaults": {"cpu-limit": "1", "memory-limit": "1Gi"}})
	result.spec.initContainers[0].resources.limits == {"cpu": "2", "memory": "1Gi"}
}

test_crossed_pod_defaults if {
	raised := injected(bare, {"pod_defaults": {"memory-request": "1Gi"}})
	raised.spec.initContainers[0].resources.limits.memory == "1Gi"
	crossed := answer(review(bare), {"pod_defaults": {"cpu-request": "2", "cpu-limit": "1"}})
	startswith(crossed.status.message, "--pod-default cpu-request is above")
}

test_dry_run if {
	"--set=plugins.envoy_ext_authz_grpc.dry-run=true" in sidecar({"dry-run": "True"}).args
	"--set=plugins.envoy_ext_authz_grpc.dry-run=false" in sidecar({"dry-run": "false"}).args
	not contains(concat(" ", sidecar({}).args), "dry-run")
}

test_a_denial_names_its_decision_unless_the_pod_says_otherwise if {
	"--set=denials.decision_id_header=true" in sidecar({}).args
	"--set=denials.decision_id_header=false" in sidecar({"decision-id-header": "False"}).args
}

test_bad_annotations_are_named if {
	every name, values in {
		"policy-configmap": ["", "Policy", "a/b"],
		"secret": ["", "other/keys", "a,b"],
		"cpu-request": ["lots", "-1", "0", "1Gi", "1.2.3"],
		"memory-limit": ["128", "128m", "128MB", "128mi", "1 Gi"],
		"dry-run": ["yes", "true,plugins.x=1"],
		"http-port": ["80", "9191", "70000", "http"],
		"shutdown-wait-seconds": ["5s", "-1"],
		"request-body": ["yes", "65536"],
		"dryrun": ["true"],
	} {
		every value in values {
			startswith(refusal(annotate({name: value})), sprintf("annotation regogate.io/%s is ", [name]))
		}
	}
}

test_request_above_limit if {
	contains(refusal(annotate({"cpu-request": "2", "cpu-limit": "500m"})), "lower the request or raise the limit")
}

test_misspelt_opt_out if {
	contains(refusal({"metadata": {"labels": {"opa-istio-injection": "false"}}}), "set it to disabled")
}

test_volume_clash if contains(refusal({"spec": {"volumes": [{"name": "opa-policy"}]}}), "rename the pod's volume")

test_windows if contains(refusal({"spec": {"os": {"name": "windows"}}}), "only on Linux")

listening(port) := {"spec": {"containers": [object.union(app, {"ports": [port]})]}}

test_port_clash if {
	contains(refusal(listening({"containerPort": 9191})), "container app uses port 9191")
	contains(refusal(listening({"containerPort": 8181})), "regogate.io/http-port")
	response(listening({"containerPort": 9191, "protocol": "UDP"})).allowed
	response(object.union(listening({"containerPort": 8181}), annotate({"http-port": "8282"}))).allowed
}

test_shutdown_wait if {
	"--shutdown-wait-period=0" in sidecar({}).args
	"--shutdown-wait-period=7" in injected(bare, {"native_sidecar": false}).spec.containers[1].args
}

test_only_a_pod_that_ends_by_itself_delivers_promptly if {
	job := injected(object.union(bare, {"spec": {"restartPolicy": "Never"}}), {})
	"--deliver-promptly" in job.spec.initContainers[0].args
	not "--deliver-promptly" in sidecar({}).args
}

test_request_bodies if {
	pod := injected(object.union(bare, annotate({"request-body": "Bytes"})), {})
	pod.metadata.labels == {"regogate.io/injected": "true", "regogate.io/request-body": "bytes"}
	"--set=plugins.envoy_ext_authz_grpc.envoy-sends-bodies=true" in pod.spec.initContainers[0].args
	injected(bare, {"pod_defaults": {"request-body": "true"}}).metadata.labels["regogate.io/request-body"] == "true"
}

test_a_gateway_of_the_authorizer_is_left_alone if {
	pod := object.union(bare, {"metadata": {"labels": {"istio": "ingress", "app": "a"}}})
	answer(review(pod), {"gateways": [{"namespace": "shop", "labels": {"istio": "ingress"}}]}) == untouched
	answer(review(pod), {"gateways": [{"namespace": "edge", "labels": {"istio": "ingress"}}]}).patch
	answer(review(pod), {"gateways": [{"namespace": "shop", "labels": {"istio": "ingress", "app": "b"}}]}).patch
}

# As Istio's injector leaves a pod.
with_istio(pod) := object.union(pod, {
	"metadata": {"annotations": {"sidecar.istio.io/status": "{}", istio.uncaptured_annotation: "15020,22"}},
	"spec": {"initContainers": array.concat(
		[{"name": "istio-init", "args": ["-b", "*", "-d", "15090,15020,22"]}, {"name": "istio-proxy"}],
		object.get(pod.spec, "initContainers", []),
	)},
})

test_either_order_of_injectors_gives_the_same_pod if {
	pod := object.union(bare, {"spec": {"initContainers": [{"name": "migrate"}]}})
	result := injected(with_istio(pod), {})
	result == injected(with_istio(injected(pod, {})), {})
	[c.name | some c in result.spec.initContainers] == ["istio-init", "istio-proxy", "opa-istio", "migrate"]
	result.spec.initContainers[0].args[3] == "15090,15020,22,15191"
	result.metadata.annotations[istio.uncaptured_annotation] == "15020,22,15191"
	answer(review(result), {}) == untouched
}

test_the_metrics_port_is_not_the_data_apis if {
	contains(refusal(annotate({"http-port": "15191"})), "is also the metrics port")
	contains(refusal(listening({"containerPort": 15191})), "regogate.io/metrics-port")
}
