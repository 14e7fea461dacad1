//! `/health` and `/health/<rule>`, as OPA answers them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use regogate_rego::value::object;
use regogate_rego::{Call, Value};
use regogate_runtime::config::{BUNDLE_PLUGIN, PLUGIN_NAME};
use serde_json::json;

use super::Api;

type Health = (StatusCode, Json<serde_json::Value>);

impl Api {
    fn check_configured(&self) -> Result<(), String> {
        self.readiness.status()?;
        if self.awaits_discovery { Err("not ready: waiting for discovery".into()) } else { Ok(()) }
    }

    pub(super) fn check_ready(&self) -> Result<(), String> {
        self.check_configured()?;
        if self.policy.snapshot().plan.platform.lacks_baseline() {
            return Err("not ready: waiting for the baseline".into());
        }
        if self.policy.is_ready() { Ok(()) } else { Err("not ready: waiting for bundles".into()) }
    }

    pub(super) fn plugin_states(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.plugins.iter().map(|name| {
            let is_ready = match *name {
                BUNDLE_PLUGIN => self.policy.is_ready(),
                PLUGIN_NAME => self.readiness.status().is_ok(),
                "discovery" => !self.awaits_discovery,
                _ => true,
            };
            (*name, if is_ready { "OK" } else { "NOT_READY" })
        })
    }
}

/// Bundles are waited for unless the probe leaves them out. OPA waits only if it asks for them.
pub async fn ready(State(api): State<Arc<Api>>, RawQuery(query): RawQuery) -> Health {
    let pairs = || form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes());
    let excludes_plugin = pairs().any(|(name, value)| name == "exclude-plugin" && value == BUNDLE_PLUGIN);
    let asks_for_bundles = pairs().any(|(name, value)| matches!(&*name, "bundles" | "bundle") && value != "false");
    let excludes_bundles = excludes_plugin && !asks_for_bundles;
    answer(if excludes_bundles { api.check_configured() } else { api.check_ready() })
}

pub async fn by_rule(State(api): State<Arc<Api>>, Path(rule): Path<String>) -> Health {
    answer(evaluate(&api, &rule).await)
}

async fn evaluate(api: &Api, rule: &str) -> Result<(), String> {
    if rule == "ready" {
        api.check_ready()?;
    }
    let segments = ["system", "health"].into_iter().chain(rule.split('/').filter(|segment| !segment.is_empty()));
    let path: Vec<String> = segments.map(String::from).collect();
    let check = format!("health check (data.{})", path.join("."));
    let policy = api.policy.snapshot().policy.clone();
    let entry =
        tokio::task::spawn_blocking(move || policy.document(&path)).await.map_err(|_| format!("{check} failed"))?;

    // No rule exists until every bundle has loaded, and a restart would not bring them sooner.
    if rule == "live" && !entry.exists() {
        return Ok(());
    }
    let states = object(api.plugin_states().map(|(name, state)| (name, state.into())));
    let input = object([("plugins_ready", api.policy.is_ready().into()), ("plugin_state", states)]);
    match regogate_rego_io::evaluate(&entry, &input, &api.environment, Call::default()).await {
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
