//! Objects for tests, as Istio and the injector make them.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::Pod;

pub fn injected_pod() -> Value {
    let mounted = [
        ("/policy", "opa-policy"),
        ("/config", "opa-istio-config"),
        ("/baseline", "regogate-baseline"),
        ("/mode", "regogate-mode"),
    ];
    let status = r#"{"initContainers": ["istio-init", "istio-proxy"], "containers": null}"#;
    json!({
        "metadata": {
            "namespace": "shop",
            "name": "web",
            "uid": "1",
            "labels": {"regogate.io/injected": "true"},
            "annotations": {"sidecar.istio.io/status": status},
        },
        "spec": {
            "initContainers": [
                {"name": "istio-init", "args": ["istio-iptables", "-m", "REDIRECT", "-b", "*", "-d", "15090,15021,15020"]},
                {"name": "istio-proxy", "image": "proxy", "restartPolicy": "Always", "args": ["proxy", "sidecar"]},
                {
                    "name": "opa-istio",
                    "image": "regogate",
                    "restartPolicy": "Always",
                    "args": ["run", "--baseline=/baseline"],
                    "ports": [{"name": "authz-metrics", "containerPort": 15191}],
                    "volumeMounts": mounted.map(|(path, name)| json!({"name": name, "mountPath": path})),
                },
            ],
            "containers": [{"name": "app", "image": "app"}],
            "volumes": mounted.map(|(_, name)| json!({"name": name, "configMap": {"name": name}})),
        },
        "status": {"phase": "Running", "podIP": "127.0.0.1"},
    })
}

/// The injected pod, with a value set at each JSON pointer.
pub fn pod_with(edits: &[(&str, Value)]) -> Value {
    let mut pod = injected_pod();
    for (pointer, value) in edits {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match pod.pointer_mut(parent).unwrap() {
            Value::Array(items) => items[key.parse::<usize>().unwrap()] = value.clone(),
            object => object[key.replace("~1", "/")] = value.clone(),
        }
    }
    pod
}

pub fn typed(pod: Value) -> Pod {
    serde_json::from_value(pod).unwrap()
}

pub fn configmap(version: &str, key: &str, text: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "data": {key: text}})).unwrap()
}

pub fn key(namespace: &str, name: &str) -> super::Key {
    (namespace.into(), name.into())
}
