mod loading;
mod matching;
mod reviews;
mod suites;

use std::sync::Arc;

use regogate_rego::value::json;
use regogate_rego::{Call, Value};
use regogate_runtime::watch::LoadedFile;
use serde_json::{Value as Json, json};

use super::{ConstraintSet, Violation};

const ALWAYS: &str = r#"violation[{"msg": "no"}] { true }"#;

fn template_with(kind: &str, schema: Json, mut target: Json) -> Json {
    target["target"] = "admission.k8s.gatekeeper.sh".into();
    json!({
        "apiVersion": "templates.gatekeeper.sh/v1",
        "kind": "ConstraintTemplate",
        "metadata": {"name": kind.to_lowercase()},
        "spec": {
            "crd": {"spec": {"names": {"kind": kind}, "validation": {"openAPIV3Schema": schema}}},
            "targets": [target],
        },
    })
}

fn rego(rules: &str) -> Json {
    json!({"rego": format!("package p\n{rules}")})
}

fn template(kind: &str, rules: &str) -> Json {
    template_with(kind, Json::Null, rego(rules))
}

fn constraint(kind: &str, spec: Json) -> Json {
    let name = kind.to_lowercase();
    json!({"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn object(api_version: &str, kind: &str, metadata: Json) -> Json {
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn pod() -> Json {
    object("v1", "Pod", json!({"name": "web-1", "namespace": "shop", "labels": {"tier": "gold"}}))
}

fn creating(object: Json) -> Json {
    json!({"operation": "CREATE", "object": object})
}

fn yaml(documents: &[Json]) -> String {
    // Each top-level key is on a line of its own, with its value in JSON, which is YAML too.
    let block = |document: &Json| -> String {
        document.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
    };
    documents.iter().map(block).collect::<Vec<_>>().join("---\n")
}

fn file(text: &str) -> LoadedFile {
    LoadedFile { path: "policy.yaml".into(), bytes: text.into() }
}

fn load(documents: &[Json], inventory: &[Json]) -> anyhow::Result<ConstraintSet> {
    let inventory = (!inventory.is_empty()).then(|| file(&yaml(inventory)));
    ConstraintSet::load(&[file(&yaml(documents))], inventory.as_slice(), true)
}

fn value(json: &Json) -> Value {
    json::parse(json.to_string().as_bytes()).unwrap()
}

fn review(constraints: &ConstraintSet, request: &Json, namespace: Option<&Json>) -> Vec<Violation> {
    let request = value(request);
    let namespace = namespace.map(value);
    let environment = Arc::default();
    let violations = constraints.review(&request, namespace.as_ref(), &environment, Call::default());
    regogate_runtime::lifecycle::runtime().unwrap().block_on(violations)
}

fn messages(constraints: &ConstraintSet, request: &Json) -> Vec<String> {
    review(constraints, request, None).into_iter().map(|violation| violation.message).collect()
}
