//! `POST /v1/explain`, which `regogate ask --explain` calls with an encoded CheckRequest.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use regogate_rego::Environment;
use regogate_runtime::net::ConnectionInfo;
use tokio::sync::Semaphore;

use super::{Api, ApiError, body};

/// Each explanation compiles the policy again.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

pub async fn explain(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ConnectionInfo>,
    headers: HeaderMap,
    body: Body,
) -> Result<String, ApiError> {
    // An explanation quotes the policy and its data, and a proxy in the pod may have a route to this port.
    let is_from_proxy =
        |name: &str| name == "forwarded" || name.starts_with("x-forwarded-") || name.starts_with("x-envoy-");
    if !connection.local || headers.keys().any(|name| is_from_proxy(name.as_str())) {
        return Err(ApiError::forbidden("an explanation is given only at a loopback or Unix address, and to no proxy"));
    }
    let request = body::read(&headers, body, &api.settings).await?;
    let permit = ONE_AT_A_TIME.acquire().await.map_err(ApiError::internal)?;
    let snapshot = api.policy.snapshot().clone();
    let environment = Arc::new(Environment { printer: None, ..Environment::clone(&api.environment) });
    let explain = move || {
        // The work goes on if the caller hangs up, so the permit moves here and is held until it ends.
        let _permit = permit;
        snapshot.plan.explain(&request, &environment)
    };
    tokio::task::spawn_blocking(explain).await.map_err(|_| ApiError::internal("the explanation failed"))
}
