# The injection policy that is built into regogate-webhook. To change it, save what
# `regogate-webhook policy` prints, edit it, and give the file to `regogate-webhook run`.
#
# `input` is an AdmissionReview and `inject` is the answer. `data.injector` holds the
# webhook's flags: image, image_pull_policy, image_pull_secrets, native_sidecar, pod_defaults, gateways,
# baseline, config, env, volumes, volume_mounts.
package istio

inject := {
	"apiVersion": input.apiVersion,
	"kind": "AdmissionReview",
	"response": object.union({"uid": input.request.uid}, verdict),
}

verdict := {"allowed": true} if {
	not wanted
} else := {"allowed": true, "warnings": [host_network_warning]} if {
	pod.spec.hostNetwork == true
} else := refused(replaced_volumes) if {
	count(replaced_volumes) > 0
} else := patched(array.concat(label_patch(body_label), metrics_patch)) if {
	# The label is what makes Istio ask the sidecar, so a hand-written one gets it too.
	already_injected
} else := refused(problems) if {
	count(problems) > 0
} else := patched(array.concat(array.concat(label_patch(body_label), metrics_patch), sidecar_patch))

patched(operations) := {"allowed": true} if {
	operations == []
} else := {"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(operations))}

refused(causes) := {
	"allowed": false,
	"status": {"code": 400, "reason": "BadRequest", "message": concat("; ", sort(causes))},
}

host_network_warning := "no authorization sidecar was injected, because the pod uses hostNetwork"

# Which pods

container_name := "opa-istio"

system_namespaces := {"kube-system", "kube-public", "kube-node-lease"}

pod := input.request.object

default labels := {}

labels := pod.metadata.labels if is_object(pod.metadata.labels)

default annotations := {}

annotations := pod.metadata.annotations if is_object(pod.metadata.annotations)

listed(field) := pod.spec[field] if {
	is_array(pod.spec[field])
} else := []

containers := array.concat(listed("initContainers"), listed("containers"))

wanted if {
	input.request.kind.kind == "Pod"
	input.request.operation == "CREATE"
	not object.get(input.request, "namespace", "") in system_namespaces
	injection_label != "disabled"
	not asks_the_authorizer

	# A mirror pod only reports what a kubelet already runs.
	not "kubernetes.io/config.mirror" in object.keys(annotations)
}

# Istio denies every request to a pod that has two providers.
asks_the_authorizer if {
	some gateway in data.injector.gateways
	gateway.namespace == input.request.namespace
	every key, value in gateway.labels {
		labels[key] == value
	}
}

injection_label := object.get(labels, "opa-istio-injection", "enabled")

already_injected if {
	some container in containers
	container.name == container_name
}

# Options: a pod's annotation, else the webhook's --pod-default, else the value here

prefix := "regogate.io/"

options := {
	"policy-configmap": {"kind": "name", "value": "opa-policy"},
	"config-configmap": {"kind": "name", "value": "opa-istio-config"},
	"shadow-configmap": {"kind": "name"},
	"secret": {"kind": "secret"},
	"cpu-request": {"kind": "cpu", "value": "10m"},
	"cpu-limit": {"kind": "cpu"},
	"memory-request": {"kind": "memory", "value": "32Mi"},
	"memory-limit": {"kind": "memory", "value": "256Mi"},
	"dry-run": {"kind": "boolean"},
	"decision-id-header": {"kind": "boolean", "value": "true"},
	"http-port": {"kind": "port", "value": "8181"},
	"metrics-port": {"kind": "port", "value": "15191"},
	"request-body": {"kind": "body", "value": "false"},
	"shutdown-wait-seconds": {"kind": "seconds", "value": usual_shutdown_wait},
}

# A native sidecar is told to stop only once the application has. An ordinary one must outlast Istio's drain of 5 s.
usual_shutdown_wait := "7" if {
	data.injector.native_sidecar == false
} else := "0"

# No option: the controller sets it on running pods, and a copy of such a pod has it too.
controller_annotation := "regogate.io/delivered"

annotated := {trim_prefix(key, prefix): trim_space(value) |
	some key, value in annotations
	startswith(key, prefix)
	key != controller_annotation
}

given := object.union(object.get(data.injector, "pod_defaults", {}), annotated)

option := object.union({name: about.value | some name, about in options}, given)

expected := {
	"name": "the name of a ConfigMap",
	"secret": "the name of a Secret",
	"cpu": "an amount of CPU such as 100m or 1",
	"memory": "an amount of memory of at least 16Mi, such as 128Mi or 1Gi",
	"boolean": "true or false",
	"body": "true, bytes or false",
	"port": "a port from 1024 to 65535 other than 9191",
	"seconds": "a whole number of seconds such as 30",
}

valid(kind, text) if {
	kind in {"name", "secret"}
	count(text) <= 253
	regex.match(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`, text)
}

valid("cpu", text) if {
	regex.match(`^[0-9.]+m?$`, text)
	amount(text) >= amount("1m")
}

valid("memory", text) if amount(text) >= amount("16Mi")

valid("boolean", text) if lower(text) in {"true", "false"}

valid("body", text) if lower(text) in {"true", "bytes", "false"}

valid("port", text) if {
	regex.match(`^[1-9][0-9]{3,4}$`, text)
	to_number(text) >= 1024
	to_number(text) <= 65535
	to_number(text) != grpc_port
}

valid("seconds", text) if regex.match(`^(0|[1-9][0-9]{0,3})$`, text)

# A Kubernetes quantity in thousandths. units.parse takes spellings that Kubernetes refuses.
amount(text) := to_number(parts[1]) * thousandths[parts[2]] if {
	some parts in regex.find_all_string_submatch_n(`^((?:0|[1-9][0-9]{0,11})(?:\.[0-9]{1,9})?)([A-Za-z]*)$`, text, 1)
}

thousandths := {
	"m": 1, "": 1000,
	"k": 1000000, "M": 1000000000, "G": 1000000000000,
	"Ki": 1024000, "Mi": 1048576000, "Gi": 1073741824000,
}

inverted(resource) if amount(option[request_of(resource)]) > amount(option[limit_of(resource)])

request_of(resource) := concat("-", [resource, "request"])

limit_of(resource) := concat("-", [resource, "limit"])

precedence(name) := count([source | some source in [given, annotated]; source[name]])

# Where a request and a limit cross, the one that was set closer to the pod moves the other.
request(resource) := option[limit_of(resource)] if {
	inverted(resource)
	precedence(limit_of(resource)) > precedence(request_of(resource))
} else := option[request_of(resource)]

limit(resource) := option[request_of(resource)] if {
	inverted(resource)
	precedence(request_of(resource)) > precedence(limit_of(resource))
} else := option[limit_of(resource)]

# Reasons to refuse a pod

origin(name) := sprintf("annotation %s%s", [prefix, name]) if {
	annotated[name]
} else := sprintf("--pod-default %s", [name])

problems contains sprintf("%s is unknown: use one of %s", [origin(name), concat(", ", sort(object.keys(options)))]) if {
	some name, _ in given
	not options[name]
}

problems contains sprintf("%s is %s: set it to %s", [origin(name), json.marshal(text), expected[kind]]) if {
	some name, text in given
	kind := options[name].kind
	not valid(kind, text)
}

problems contains sprintf("%s is above %s: lower the request or raise the limit", [origin(low), origin(high)]) if {
	some resource in ["cpu", "memory"]
	inverted(resource)
	low := request_of(resource)
	high := limit_of(resource)
	precedence(low) == precedence(high)
}

problems contains sprintf("label opa-istio-injection is %s: set it to disabled to opt out, or remove it", [text]) if {
	injection_label != "enabled"
	text := json.marshal(injection_label)
}

problems contains sprintf("volume %s has a name that the sidecar needs: rename the pod's volume", [volume.name]) if {
	some volume in listed("volumes")
	some ours in volumes
	volume.name == ours.name
}

problems contains sprintf("the sidecar's volume %s is given twice: rename it in sidecar.volumes", [volume.name]) if {
	some position, volume in volumes
	some earlier in array.slice(volumes, 0, position)
	volume.name == earlier.name
}

problems contains sprintf("%s is the sidecar's own: change the path in sidecar.volumeMounts", [mount.mountPath]) if {
	some mount in setting("volume_mounts")
	some path in mount_paths
	startswith(concat("", [mount.mountPath, "/"]), concat("", [path, "/"]))
}

problems contains sprintf("container %s uses port %d, which the sidecar needs: %s", [container.name, number, fix]) if {
	some container in containers
	some port in container.ports
	object.get(port, "protocol", "TCP") == "TCP"
	some [number, fix] in [
		[grpc_port, "move the container to another port"],
		[http_port, "move the sidecar with annotation regogate.io/http-port"],
		[metrics_port, "move the sidecar with annotation regogate.io/metrics-port"],
	]
	port.containerPort == number
}

problems contains sprintf("%s is also the metrics port: change one of them", [origin("http-port")]) if {
	option["http-port"] == option["metrics-port"]
}

problems contains "the sidecar runs only on Linux: label the pod opa-istio-injection=disabled" if {
	pod.spec.os.name == "windows"
}

# Istio may have its turn after this one, and its annotation sidecar.istio.io/userVolume replaces volumes by name.
# The API server then asks again.
replaced_volumes contains sprintf("volume %s must be the whole ConfigMap of that name", [volume.name]) if {
	already_injected
	some volume in listed("volumes")
	volume.name in {"regogate-baseline", "regogate-mode"}
	not is_whole_configmap(volume)
}

is_whole_configmap(volume) if {
	volume.configMap.name == volume.name
	not volume.configMap.items
}

# What is injected

grpc_port := 9191

default http_port := 0

http_port := to_number(option["http-port"])

default metrics_port := 0

metrics_port := to_number(option["metrics-port"])

metrics_port_name := "authz-metrics"

setting(name) := object.get(data.injector, name, [])

joined(lists) := [item | some list in lists; some item in list]

own_volumes := joined([
	[
		{"name": "opa-policy", "configMap": {"name": option["policy-configmap"]}},
		{"name": "opa-istio-config", "configMap": config_source},
	],
	# A candidate may come and go while the pod runs.
	[{"name": "opa-policy-shadow", "configMap": {"name": name, "optional": true}} | name := option["shadow-configmap"]],
	# The controller writes these two. Until the baseline is there, the sidecar denies.
	[{"name": "regogate-mode", "configMap": {"name": "regogate-mode", "optional": true}}],
	[{"name": "regogate-baseline", "configMap": {"name": "regogate-baseline", "optional": true}} | has_baseline],
	[{"name": "regogate-secret", "secret": {"secretName": name}} | name := option.secret],
])

volumes := array.concat(own_volumes, setting("volumes"))

mount_paths := {
	"opa-policy": "/policy",
	"opa-istio-config": "/config",
	"opa-policy-shadow": "/shadow",
	"regogate-mode": "/mode",
	"regogate-baseline": "/baseline",
	"regogate-secret": "/secrets",
}

mounts := array.concat(
	[{"name": volume.name, "mountPath": mount_paths[volume.name], "readOnly": true} | some volume in own_volumes],
	setting("volume_mounts"),
)

has_baseline if data.injector.baseline == true

environment := array.concat(
	[
		{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
		{"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
	],
	setting("env"),
)

# Rego reads no files, so the keys are variables too. The prefix keeps them from setting a flag, as OPA_RUN_SET would.
secret_variables := {"envFrom": [{"prefix": "SECRET_", "secretRef": {"name": name}}] | name := option.secret}

default_config := object.union(
	{"plugins": {"envoy_ext_authz_grpc": {"path": "istio/authz/allow"}}},
	object.get(data.injector, "config", {}),
)

# The kubelet would change `$$` and `$(` in an argument.
argument_json(value) := replace(replace(json.marshal(value), "$$", `\u0024\u0024`), "$(", `\u0024(`)

# Only the usual one may be missing: a misspelt name must not silently drop a configuration.
config_source := {"name": option["config-configmap"], "optional": true} if {
	option["config-configmap"] == options["config-configmap"].value
} else := {"name": option["config-configmap"]}

arguments := [
	"run",
	"--server",
	"--config-file=/config/config.yaml",
	sprintf("--default-config=%s", [argument_json(default_config)]),
	"--mode-file=/mode/mode",
	sprintf("--addr=:%d", [http_port]),
	sprintf("--diagnostic-addr=:%d", [metrics_port]),
	sprintf("--set=plugins.envoy_ext_authz_grpc.addr=127.0.0.1:%d", [grpc_port]),
	sprintf("--set=denials.decision_id_header=%s", [lower(option["decision-id-header"])]),
	sprintf("--shutdown-wait-period=%s", [option["shutdown-wait-seconds"]]),
]

dry_run := [sprintf("--set=plugins.envoy_ext_authz_grpc.dry-run=%s", [lower(text)]) | text := option["dry-run"]]

baseline := ["--baseline=/baseline" | has_baseline]

shadow := ["--set=shadow.paths=/shadow" | option["shadow-configmap"]]

# The chart has Envoy send bodies from pods with this label.
body_label := {"regogate.io/request-body": text | text := lower(option["request-body"]); text in {"true", "bytes"}}

# The baseline relies on this setting too, so then a team's configuration has no say in it.
bodies := [sprintf("--set=plugins.envoy_ext_authz_grpc.envoy-sends-bodies=%v", [body_label != {}])] if {
	true in {body_label != {}, baseline != []}
} else := []

# A Job tells a proxy that is an ordinary container to quit. The network then goes before any hook runs.
prompt_delivery := ["--deliver-promptly" | pod.spec.restartPolicy in {"Never", "OnFailure"}]

local_address := sprintf("--addr=127.0.0.1:%d", [http_port])

# Exec probes, because Istio would send the HTTP probes of a container injected after its turn through Envoy.
probe(path, period, failures) := {
	"exec": {"command": ["regogate", "probe", local_address, sprintf("--path=%s", [path])]},
	"periodSeconds": period,
	"timeoutSeconds": 5,
	"failureThreshold": failures,
}

sidecar := object.union(
	{
		"name": container_name,
		"image": data.injector.image,
		"args": joined([arguments, baseline, dry_run, shadow, bodies, prompt_delivery, ["/policy"]]),
		"env": environment,
		"ports": [{"name": metrics_port_name, "containerPort": metrics_port}],
		"volumeMounts": mounts,
		# It runs when deletion starts, while a proxy that is an ordinary container still carries uploads.
		"lifecycle": {"preStop": {"exec": {"command": ["regogate", "flush", local_address]}}},
		# /health waits for bundles. They may come only through a proxy that waits for this probe.
		"startupProbe": probe("/metrics", 1, 120),
		"readinessProbe": probe("/health", 10, 3),
		"livenessProbe": probe("/metrics", 30, 3),
		"resources": {
			"requests": {resource: request(resource) | some resource in ["cpu", "memory"]},
			"limits": {resource: limit(resource) | some resource in ["cpu", "memory"]},
		},
		"securityContext": {
			"allowPrivilegeEscalation": false,
			"capabilities": {"drop": ["ALL"]},
			"readOnlyRootFilesystem": true,
			"runAsNonRoot": true,
			"runAsUser": 65532,
			"runAsGroup": 65532,
			"seccompProfile": {"type": "RuntimeDefault"},
		},
		"terminationMessagePolicy": "FallbackToLogsOnError",
	},
	object.union(secret_variables, {"imagePullPolicy": policy | policy := data.injector.image_pull_policy}),
)

pull_secrets := [{"name": name} |
	some name in data.injector.image_pull_secrets
	not {"name": name} in listed("imagePullSecrets")
]

# The patch

add(path, value) := {"op": "add", "path": path, "value": value}

insert(field, position, items) := [add(sprintf("/spec/%s/%s", [field, position]), item) | some item in items] if {
	is_array(pod.spec[field])
} else := [add(sprintf("/spec/%s", [field]), items) | items != []]

container_patch := insert("containers", "-", [sidecar]) if {
	data.injector.native_sidecar == false
} else := insert("initContainers", format_int(native_position, 10), [native_sidecar])

# Native sidecars stop in reverse order. Right after Istio's proxy, this one outlives the application and still has
# the network for its last upload. If Istio's turn comes later, it puts its proxy first, which comes to the same.
default native_position := 0

native_position := position + 1 if {
	some position, container in listed("initContainers")
	container.name == "istio-proxy"
}

native_sidecar := object.union(sidecar, {"restartPolicy": "Always"})

sidecar_patch := array.concat(
	array.concat(container_patch, insert("volumes", "-", volumes)),
	insert("imagePullSecrets", "-", pull_secrets),
)

label_patch(more) := [] if {
	missing_labels(more) == {}
} else := operations if {
	is_object(pod.metadata.labels)
	operations := [add(member_path("labels", key), value) | some key, value in missing_labels(more)]
} else := [add("/metadata/labels", missing_labels(more))] if {
	is_object(pod.metadata)
} else := [add("/metadata", {"labels": missing_labels(more)})]

missing_labels(more) := {key: value |
	some key, value in object.union(more, {"regogate.io/injected": "true"})
	not labels[key] == value
}

member_path(field, key) := concat("/", ["/metadata", field, replace(key, "/", "~1")])

# Prometheus has no mesh identity and no token, so the metrics port is kept out of Istio's capture. That waits until
# Istio has had its turn: an annotation set before it would replace the ports that the whole mesh leaves out. The API
# server asks again if Istio's turn comes after this one.

uncaptured_annotation := "traffic.sidecar.istio.io/excludeInboundPorts"

uncaptured_port := format_int(metrics_port, 10) if {
	not already_injected
} else := format_int(port.containerPort, 10) if {
	some container in containers
	container.name == container_name
	some port in container.ports
	port.name == metrics_port_name
}

# A list such as "15020,15021" with the metrics port added. Undefined if it is there already.
with_metrics_port(list) := concat(",", array.concat(ports, [uncaptured_port])) if {
	ports := [trim_space(port) | some port in split(list, ","); trim_space(port) != ""]
	not uncaptured_port in ports
}

# Istio's CNI plugin reads the annotation, and istio-init its own flag -d.
metrics_patch := array.concat(annotation_patch, flag_patch) if {
	annotations["sidecar.istio.io/status"]
} else := []

annotation_patch := [add(member_path("annotations", uncaptured_annotation), ports) |
	ports := with_metrics_port(object.get(annotations, uncaptured_annotation, ""))
]

flag_patch := [{"op": "replace", "path": sprintf("/spec/initContainers/%d/args/%d", [position, at + 1]), "value": ports} |
	some position, container in listed("initContainers")
	container.name in {"istio-init", "istio-validation"}
	container.args[at] == "-d"
	ports := with_metrics_port(container.args[at + 1])
]
