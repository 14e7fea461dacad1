//! `GET /v1/status`: OPA's `labels`, `bundles` and `plugins`, and what is serving.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use regogate_runtime::policy::PolicyStatus;
use serde::Serialize;
use serde_json::{Value, json};

use super::Api;

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    loading: PolicyStatus,
    engine: &'static str,
    path: String,
    dry_run: bool,
    labels: &'a Value,
    plugins: Value,
}

pub async fn show(State(api): State<Arc<Api>>) -> Json<Value> {
    let loading = api.policy.status();
    let plan = &api.policy.snapshot().plan;
    let plugins = api.plugin_states().map(|(name, state)| (name, json!({"state": state}))).collect();
    let path = plan.settings.path.join("/");
    let dry_run = plan.enforcement().is_dry_run();
    Json(json!({"result": Shown { loading, engine: "regorus-rvm", path, dry_run, labels: &api.labels, plugins }}))
}
