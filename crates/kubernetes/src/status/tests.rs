use serde_json::{Value, json};

use super::*;
use crate::mesh::samples::{configmap, key, pod_with, typed};
use crate::mesh::{ConfigMapSummary, Installation, Inventory, Mode, NamespaceSummary, PodSummary};

fn summary(file: &str, text: &str) -> ConfigMapSummary {
    ConfigMapSummary::of(&configmap("1", file, text))
}

/// A sidecar's page, in which `from` is replaced with `to`.
fn page(from: &str, to: &str) -> String {
    let [policy, baseline] = ["policy", "baseline"].map(|text| summary("a.rego", text).policy_digest);
    let digests = format!(r#"policy_digest="{policy}",baseline_digest="{baseline}",config_digest="""#);
    let info = format!(r#"regogate_enforcement_info{{state="enforcing",mode="enforce",revision="r1",{digests}}} 1"#);
    format!("regogate_policy_ready 1\nregogate_policy_load_failing 0\n{info}\n").replace(from, to)
}

fn status(edits: &[(&str, Value)], mode: Mode, page: &str) -> Option<(&'static str, bool, String)> {
    let installation =
        Installation { namespace: "home".into(), baseline: Some("company".into()), ..Default::default() };
    let mut inventory = Inventory::default();
    let namespace = NamespaceSummary { is_labelled: true, mode, is_terminating: false, has_unknown_mode: false };
    inventory.namespaces.set(key("", "shop"), Some(namespace));
    inventory.configmaps.set(key("shop", "opa-policy"), Some(summary("a.rego", "policy")));
    inventory.configmaps.set(key("shop", "regogate-baseline"), Some(summary("a.rego", "an old copy")));
    inventory.configmaps.set(key("home", "company"), Some(summary("a.rego", "baseline")));
    for namespace in ["shop", "unlabelled"] {
        inventory.pods.set(key(namespace, "web"), PodSummary::of(&typed(pod_with(edits)), &installation));
    }
    let subject = subjects(&inventory, &installation).pop()?;
    assert_eq!(subject.namespace, "shop");
    let report = subject.has_report().then(|| Report::parse(page.as_bytes()));
    let status = subject.assess(report.as_ref(), &Wiring::default());
    Some((status.state.name(), status.current, status.reason))
}

#[test]
fn a_report_is_held_against_the_namespace() {
    for (from, to, mode, state, reason) in [
        ("r1", "r2", Mode::Enforce, "enforcing", ""),
        ("enforcing", "dry-run", Mode::Enforce, "dry-run", ""),
        (r#""enforcing",mode="enforce""#, r#""audit",mode="audit""#, Mode::Audit, "audit", ""),
        ("r1", "r2", Mode::Locked, "enforcing", "does not have the latest mode yet"),
        ("policy_digest=\"", "policy_digest=\"0", Mode::Enforce, "enforcing", "does not have the latest policy yet"),
        ("baseline_digest=\"", "baseline_digest=\"0", Mode::Enforce, "enforcing", "does not have the latest baseline"),
        ("config_digest=\"", "config_digest=\"0", Mode::Enforce, "enforcing", "does not have the latest configuration"),
        ("failing 0", "failing 1", Mode::Audit, "enforcing", "has refused the latest mode"),
        ("ready 1", "ready 0", Mode::Enforce, "enforcing", "is not ready"),
        ("regogate_", "", Mode::Enforce, "unreachable", "its metrics do not say"),
    ] {
        let found = status(&[], mode, &page(from, to)).unwrap();
        assert_eq!((found.0, found.1), (state, reason.is_empty()), "{to}");
        assert!(found.2.starts_with(reason), "{found:?}");
    }
}

#[test]
fn a_pods_own_faults_come_before_its_report() {
    let of = |pointer, value| status(&[(pointer, value)], Mode::Enforce, &page("r1", "r1"));
    for (pointer, value, state, reason) in [
        ("/spec/initContainers/1/name", json!("other"), "unprotected", "has no Istio proxy"),
        ("/spec/initContainers/2/args", json!([]), "enforcing", "was created before there was a baseline"),
        ("/spec/initContainers/2/ports", json!([]), "unreachable", "its sidecar has no metrics port"),
        ("/spec/volumes/0/configMap/name", json!("gone"), "enforcing", "its ConfigMap gone does not exist"),
        ("/status/podIP", json!(""), "unreachable", "has not started"),
    ] {
        let found = of(pointer, value).unwrap();
        assert!(found.0 == state && !found.1 && found.2.starts_with(reason), "{found:?}");
    }
    assert_eq!(of("/status/phase", json!("Succeeded")), None);
}

#[test]
fn the_provider_is_looked_for_in_each_revision_that_is_in_use() {
    let istio = json!({"rootNamespace": "root", "providers": [{"name": "regogate", "service": "root/sidecar.local"}]});
    let istio = serde_json::from_value(istio).unwrap();
    let right = "extensionProviders: [{name: regogate, envoyExtAuthzGrpc: {service: sidecar.local, port: 9191}}]";
    let faults = |meshes: &[(&str, &str)], in_use: &[&str]| {
        let stored = meshes.iter().map(|(revision, mesh)| {
            let labels = if revision.is_empty() { json!({}) } else { json!({"istio.io/rev": revision}) };
            let metadata = json!({"name": format!("istio-{revision}"), "labels": labels});
            serde_json::from_value(json!({"metadata": metadata, "data": {"mesh": mesh}})).unwrap()
        });
        let mut wiring = Wiring::default();
        wiring.check_providers(&stored.collect::<Vec<_>>(), &istio, &in_use.iter().copied().collect());
        wiring.faults.into_iter().map(|fault| fault.message).collect::<String>()
    };
    assert_eq!(faults(&[("a", right), ("b", "")], &["a"]), "");
    assert_eq!(faults(&[("a", ""), ("", right)], &["a"]), "");
    assert!(
        faults(&[("a", right), ("b", "")], &["a", "b"]).contains("missing from the mesh configuration (root/istio-b)")
    );
    assert!(faults(&[("a", &right.replace("9191", "9192"))], &[]).contains("at port 9191"));
    assert!(faults(&[("a", &right.replace("9191", "9191, failOpen: true"))], &[]).contains("failOpen"));
}
