//! The HTTP port. Nothing that it serves can change the policy or its data.

mod body;
mod data;
mod explain;
mod health;
mod metrics;
mod problem;
mod queried;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
pub use metrics::{QueryCounts, register_state};
use problem::Problem;
use regogate_rego::Environment;
use regogate_runtime::audit::{DecisionLog, Tracer};
use regogate_runtime::config::limits::Server;
use regogate_runtime::lifecycle::Readiness;
use regogate_runtime::net::Connection;
use regogate_runtime::policy::Live;
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;

use crate::authz::Plan;

/// What the endpoints share.
pub struct Api {
    pub settings: Server,
    pub labels: serde_json::Value,
    pub plugins: Vec<&'static str>,
    pub readiness: Readiness,
    pub policy: Live<Plan>,
    pub environment: Arc<Environment>,
    pub metrics: Metrics,
    pub queries: QueryCounts,
    pub log: Option<Arc<DecisionLog>>,
    pub tracer: Option<Arc<Tracer>>,
    /// Cancelling it has logs and spans delivered without delay from then on.
    pub prompt_delivery: CancellationToken,
}

impl Api {
    /// For `--diagnostic-addr`: what tells nothing of the policy's content.
    pub fn diagnostic_router(self: &Arc<Self>) -> Router {
        let not_found = async || Problem::new(StatusCode::NOT_FOUND, "resource_not_found", "no such path is served");
        Router::new()
            .route("/health", get(health::ready))
            .route("/health/{*rule}", get(health::by_rule))
            .route("/metrics", get(metrics::page))
            .fallback(not_found)
            .with_state(self.clone())
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let mut private = Router::new()
            .route("/v1/status", get(status::show))
            .route("/v1/explain", post(explain::explain))
            .route("/v1/flush", post(flush));
        for rest in ["", "/", "/{*path}"] {
            private = private.route(&format!("/v0/data{rest}"), post(data::v0));
            private = private.route(&format!("/v1/data{rest}"), get(data::v1).post(data::v1));
        }
        let read_only = async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_operation", "nothing can be written through this API")
        };
        let private = private.method_not_allowed_fallback(read_only);
        let private = private.route_layer(middleware::from_fn_with_state(self.clone(), keep_private));
        self.diagnostic_router().merge(private.with_state(self.clone()))
    }
}

async fn flush(State(api): State<Arc<Api>>, Extension(connection): Extension<Connection>) -> Result<(), Problem> {
    if !connection.local {
        return Err(Problem::forbidden("this is served only at a loopback or Unix address"));
    }
    api.prompt_delivery.cancel();
    Ok(())
}

async fn keep_private(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if connection.local || api.settings.allow_remote_queries {
        return Ok(next.run(request).await);
    }
    Err(Problem::forbidden(
        "this is served only at a loopback or Unix address, unless server.allow_remote_queries is set",
    ))
}
