use data_encoding::BASE64;
use serde_json::{Value, json};

use super::*;
use crate::mesh::samples::{injected_pod, pod_with};

const INIT_ARGS: &str = "/spec/initContainers/0/args";

fn refusal(kind: &str, object: Value, old: Value) -> String {
    let gateway = json!({"namespace": "shop", "name": "in", "labels": {"istio": "in"}});
    let installation = serde_json::from_value(json!({"gateways": [gateway], "uncapturedPorts": [9100]})).unwrap();
    let request = json!({"uid": "", "namespace": "shop", "kind": {"kind": kind}, "object": object, "oldObject": old});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    escapes(&AdmissionReview::parse(review.to_string().as_bytes()).unwrap(), &installation).unwrap().join("; ")
}

fn annotated(key: &str, value: &str) -> Value {
    pod_with(&[(&format!("/metadata/annotations/{}", key.replace('/', "~1")), json!(value))])
}

#[test]
fn ordinary_pods_pass() {
    let gateway = [
        ("/metadata/labels", json!({"istio": "in", "sidecar.istio.io/inject": "false"})),
        ("/spec/initContainers", json!([])),
        ("/spec/containers", json!([{"name": "istio-proxy", "args": ["proxy", "router"]}])),
    ];
    let with_cni =
        json!({"name": "istio-validation", "args": ["istio-iptables", "--run-validation", "--skip-rule-apply"]});
    let cni_status = json!(r#"{"initContainers": ["istio-validation", "istio-proxy"]}"#);
    for pod in [
        injected_pod(),
        pod_with(&gateway),
        pod_with(&[
            ("/spec/initContainers/0", with_cni),
            ("/metadata/annotations/sidecar.istio.io~1status", cni_status),
        ]),
        pod_with(&[("/spec/ephemeralContainers", json!([{"name": "debug", "targetContainerName": "app"}]))]),
        annotated("regogate.io/dry-run", "false"),
        annotated("sidecar.istio.io/inject", "true"),
        annotated("traffic.sidecar.istio.io/excludeInboundPorts", "9100, 15191"),
        annotated("traffic.sidecar.istio.io/excludeOutboundPorts", "5432"),
        annotated("proxy.istio.io/config", "holdApplicationUntilProxyStarts: true"),
        annotated("proxy.istio.io/overrides", r#"{"containers": [{"name": "istio-proxy", "resources": {}}]}"#),
    ] {
        assert_eq!(refusal("Pod", pod.clone(), Value::Null), "", "{pod}");
    }
}

#[test]
fn each_escape_is_named() {
    let capable = |added: &str| json!({"capabilities": {"add": [added]}});
    let edits = [
        ("/spec/hostNetwork", json!(true), "hostNetwork"),
        ("/metadata/labels/opa-istio-injection", json!("disabled"), "opa-istio-injection=disabled"),
        ("/metadata/labels/regogate.io~1injected", json!("no"), "regogate.io/injected"),
        ("/metadata/labels/sidecar.istio.io~1inject", json!("false"), "turns off Istio's injection"),
        ("/spec/initContainers/2/name", json!("other"), "has no sidecar"),
        ("/spec/initContainers/2/args", json!(["--set=plugins.envoy_ext_authz_grpc.dry-run=true"]), "dry run"),
        ("/spec/initContainers/1/name", json!("other"), "has no Istio proxy"),
        ("/spec/initContainers/1/restartPolicy", json!(""), "has no Istio proxy"),
        ("/spec/initContainers/1/command", json!(["sleep"]), "istio-proxy that is not as Istio injects it"),
        ("/spec/initContainers/0/name", json!("other"), "captures no port"),
        ("/spec/initContainers/0/name", json!("istio-validation"), "not as Istio injects it"),
        ("/spec/initContainers/0/env", json!([{"name": "DRY_RUN"}]), "sets DRY_RUN"),
        (INIT_ARGS, json!(["istio-iptables", "-d", "15020,80"]), "takes port 80 out"),
        (INIT_ARGS, json!(["istio-iptables", "-d", "15020", "-d=80"]), "takes port 80 out"),
        (INIT_ARGS, json!(["istio-iptables", "-b", ""]), "limits Istio's capture"),
        (INIT_ARGS, json!(["istio-iptables", "--dry-run"]), "istio-init that is not as Istio injects it"),
        ("/spec/containers/0/securityContext", capable("cap_net_admin"), "NET_ADMIN"),
        ("/spec/containers/0/securityContext", json!({"privileged": true}), "privileged"),
        ("/spec/ephemeralContainers", json!([{"name": "debug", "securityContext": capable("ALL")}]), "NET_ADMIN"),
        ("/spec/ephemeralContainers", json!([{"name": "debug", "targetContainerName": "opa-istio"}]), "shares"),
    ];
    let annotations = [
        ("regogate.io/dry-run", " True", "dry run"),
        ("traffic.sidecar.istio.io/excludeInboundPorts", "15020,8080", "takes port 8080 out"),
        ("traffic.sidecar.istio.io/includeInboundPorts", "81", "limits Istio's capture"),
        ("traffic.sidecar.istio.io/excludeInterfaces", "eth0", "interface \"eth0\""),
        ("istio.io/reroute-virtual-interfaces", "eth0", "interface \"eth0\""),
        ("status.sidecar.istio.io/port", "8080", "takes port 8080 out"),
        ("sidecar.istio.io/interceptionMode", "NONE", "captures no port"),
        ("sidecar.istio.io/proxyImage", "mine/envoy", "proxyImage"),
        ("proxy.istio.io/config", "discovery_address: mine:15012", "control plane"),
        ("proxy.istio.io/overrides", r#"{"containers": [{"name": "istio-proxy", "image": "mine"}]}"#, "sets the image"),
    ];
    let edited = edits.map(|(pointer, value, cause)| (pod_with(&[(pointer, value)]), cause));
    for (pod, cause) in edited.into_iter().chain(annotations.map(|(key, value, cause)| (annotated(key, value), cause)))
    {
        for old in [Value::Null, injected_pod()] {
            assert!(refusal("Pod", pod.clone(), old).contains(cause), "{cause}: {pod}");
        }
    }
}

#[test]
fn an_update_is_refused_only_for_what_it_adds() {
    let dry = annotated("regogate.io/dry-run", "true");
    assert_eq!(refusal("Pod", dry.clone(), dry), "");
    let with_image = |pointer| refusal("Pod", pod_with(&[(pointer, json!("other"))]), injected_pod());
    assert_eq!(with_image("/spec/containers/0/image"), "");
    assert_eq!(with_image("/spec/initContainers/2/image"), "changes the image of opa-istio");
}

#[test]
fn a_team_cannot_set_the_mode() {
    let mode = json!({"metadata": {"name": "regogate-mode"}, "data": {"mode": "audit"}});
    assert_eq!(refusal("ConfigMap", mode, Value::Null), "would set the sidecars' mode");
}

#[test]
fn a_dry_run_is_found_however_it_is_written() {
    for (text, is_dry_run) in [
        ("plugins: {envoy_ext_authz_grpc: {dry-run: true}}", true),
        ("\u{feff}Plugins:\r\n  envoy.ext_authz.grpc:\r\n    DRY-RUN: 'Yes' # for now\r\n", true),
        ("a: &a {dry-run: on}\nplugins: {envoy_ext_authz_grpc: {<<: *a}}", true),
        ("plugins:\n  envoy_ext_authz_grpc:\n    dry-run: ${DRY}", true),
        (r#"{"plugins": {"envoy_ext_authz_grpc": {"dry\u002drun": true}}}"#, true),
        ("plugins: {envoy_ext_authz_grpc: {dry-run: false}}", false),
        ("plugins: {envoy_ext_authz_grpc: {dry-run: 'Off'}} # dry-run: true", false),
        ("dry-run: true\nplugins: [{dry-run: true}]", false),
        ("{{ not YAML", false),
    ] {
        let plain = json!({"data": {"config.yaml": text}});
        let binary = json!({"binaryData": {"config.yaml": BASE64.encode(text.as_bytes())}});
        for configmap in [plain, binary] {
            assert_eq!(refusal("ConfigMap", configmap.clone(), Value::Null).contains("dry-run"), is_dry_run, "{text}");
            assert_eq!(refusal("ConfigMap", configmap.clone(), configmap), "");
        }
    }
}
