//! `POST /v1/explain`, which `regogate ask --explain` calls with an encoded CheckRequest.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use regogate_rego::Environment;
use regogate_runtime::net::Connection;
use tokio::sync::Semaphore;

use super::{Api, Problem, body};

/// Each explanation compiles the policy again.
static TURN: Semaphore = Semaphore::const_new(1);

pub async fn explain(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Result<String, Problem> {
    // An explanation quotes the policy and its data, and a proxy in the pod may have a route to this port.
    let is_from_proxy =
        |name: &str| name == "forwarded" || name.starts_with("x-forwarded-") || name.starts_with("x-envoy-");
    if !connection.local || headers.keys().any(|name| is_from_proxy(name.as_str())) {
        return Err(Problem::forbidden("an explanation is given only at a loopback or Unix address, and to no proxy"));
    }
    let request = body::read(&headers, body, &api.settings).await?;
    let turn = TURN.acquire().await.map_err(Problem::internal)?;
    let snapshot = api.policy.snapshot().clone();
    let environment = Arc::new(Environment { printer: None, ..Environment::clone(&api.environment) });
    let explain = move || (snapshot.plan.explain(&request, &environment), turn).0;
    tokio::task::spawn_blocking(explain).await.map_err(|_| Problem::internal("the explanation failed"))
}
