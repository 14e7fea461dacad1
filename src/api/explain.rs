//! `POST /v1/explain`, which `regogate ask --explain` calls with an encoded CheckRequest.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use regogate_rego::Environment;
use regogate_runtime::net::ConnectionInfo;
use tokio::sync::Semaphore;

use super::access::is_from_the_pod;
use super::{Api, ApiError, body};

/// Each explanation compiles the policy again.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

pub async fn explain(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ConnectionInfo>,
    headers: HeaderMap,
    body: Body,
) -> Result<String, ApiError> {
    // An explanation quotes the policy and its data.
    if !is_from_the_pod(&connection, &headers) {
        return Err(ApiError::forbidden("an explanation is given only at a loopback or Unix address, and to no proxy"));
    }
    let request = body::read(&headers, body, api.settings.query_limits).await?;
    let permit = ONE_AT_A_TIME.acquire().await.map_err(ApiError::internal)?;
    let snapshot = api.current_snapshot().await?;
    let environment = Arc::new(Environment { printer: None, ..Environment::clone(&api.environment) });
    let explain = move || {
        // The work goes on if the caller hangs up, so the permit moves here and is held until it ends.
        let _permit = permit;
        snapshot.plan.explain(&request, &environment)
    };
    tokio::task::spawn_blocking(explain).await.map_err(|_| ApiError::internal("the explanation failed"))
}
