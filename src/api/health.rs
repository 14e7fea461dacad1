//! `/health` and `/health/<rule>`, as OPA answers them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::json;

use super::Api;
use crate::config::PLUGIN_NAME;
use crate::rego::value::object;
use crate::rego::{Call, Value};

type Health = (StatusCode, Json<serde_json::Value>);

impl Api {
    pub(super) fn check_ready(&self) -> Result<(), String> {
        self.readiness.check()?;
        if self.policy.is_ready() { Ok(()) } else { Err("not ready: waiting for bundles".into()) }
    }
}

/// OPA's `?plugins` and `?bundles` ask for what is always required here, so the query is not read.
pub async fn ready(State(api): State<Arc<Api>>) -> Health {
    answer(api.check_ready())
}

pub async fn by_rule(State(api): State<Arc<Api>>, Path(rule): Path<String>) -> Health {
    answer(evaluate(&api, &rule).await)
}

async fn evaluate(api: &Api, rule: &str) -> Result<(), String> {
    let segments = ["system", "health"].into_iter().chain(rule.split('/').filter(|segment| !segment.is_empty()));
    let path: Vec<String> = segments.map(String::from).collect();
    let check = format!("health check (data.{})", path.join("."));
    let policy = api.policy.snapshot().policy.clone();
    let entry =
        tokio::task::spawn_blocking(move || policy.document(&path)).await.map_err(|_| format!("{check} failed"))?;

    let state = if api.check_ready().is_ok() { "OK" } else { "NOT_READY" };
    let input = object([("plugins_ready", true.into()), ("plugin_state", object([(PLUGIN_NAME, state.into())]))]);
    match entry.evaluate(&input, &api.environment, Call::default()).await {
        Ok(Some(Value::Bool(true))) => Ok(()),
        Ok(Some(_)) => Err(format!("{check} returned unexpected value")),
        Ok(None) => Err(format!("{check} was undefined")),
        Err(error) => {
            tracing::error!(err = %error, check, "A health check failed.");
            Err(format!("{check} failed"))
        }
    }
}

fn answer(health: Result<(), String>) -> Health {
    match health {
        Ok(()) => (StatusCode::OK, Json(json!({}))),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"error": error}))),
    }
}
