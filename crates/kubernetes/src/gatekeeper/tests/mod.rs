mod loading;
mod matching;
mod reviews;
mod suites;

use std::sync::Arc;

use regogate_rego::value::json;
use regogate_rego::{Call, Value};
use regogate_runtime::watch::File;
use serde_json::{Value as Json, json};

use super::{Constraints, Violation};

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
    documents.iter().map(|document| yaml_serde::to_string(document).unwrap()).collect::<Vec<_>>().join("---\n")
}

fn file(text: &str) -> File {
    File { path: "policy.yaml".into(), bytes: text.into() }
}

fn load(documents: &[Json], inventory: &[Json]) -> anyhow::Result<Constraints> {
    let inventory = (!inventory.is_empty()).then(|| file(&yaml(inventory)));
    Constraints::load(&[file(&yaml(documents))], inventory.as_slice(), true)
}

fn value(json: &Json) -> Value {
    json::parse(json.to_string().as_bytes()).unwrap()
}

fn review(constraints: &Constraints, request: &Json, namespace: Option<&Json>) -> Vec<Violation> {
    let request = value(request);
    let namespace = namespace.map(value);
    let environment = Arc::default();
    let violations = constraints.review(&request, namespace.as_ref(), &environment, Call::default());
    regogate_runtime::lifecycle::runtime().unwrap().block_on(violations)
}

fn messages(constraints: &Constraints, request: &Json) -> Vec<String> {
    review(constraints, request, None).into_iter().map(|violation| violation.message).collect()
}
