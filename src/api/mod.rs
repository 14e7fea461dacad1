//! The HTTP port. Nothing that it serves can change the policy or its data.

mod body;
mod counters;
mod data;
mod error;
mod explain;
mod health;
mod metrics;
mod queried;
mod state;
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
pub use counters::QueryCounters;
use error::ApiError;
pub use metrics::register_state;
use regogate_runtime::net::ConnectionInfo;
pub use state::Api;

impl Api {
    /// For `--diagnostic-addr`: what tells nothing of the policy's content.
    pub fn diagnostic_router(self: &Arc<Self>) -> Router {
        let not_found = async || ApiError::new(StatusCode::NOT_FOUND, "resource_not_found", "no such path is served");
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
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "invalid_operation",
                "nothing can be written through this API",
            )
        };
        let private = private.method_not_allowed_fallback(read_only);
        let private = private.route_layer(middleware::from_fn_with_state(self.clone(), keep_private));
        self.diagnostic_router().merge(private.with_state(self.clone()))
    }
}

async fn flush(State(api): State<Arc<Api>>, Extension(connection): Extension<ConnectionInfo>) -> Result<(), ApiError> {
    if !connection.local {
        return Err(ApiError::forbidden("this is served only at a loopback or Unix address"));
    }
    api.prompt_delivery.cancel();
    Ok(())
}

async fn keep_private(
    State(api): State<Arc<Api>>,
    Extension(connection): Extension<ConnectionInfo>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if connection.local || api.settings.allow_remote_queries {
        return Ok(next.run(request).await);
    }
    Err(ApiError::forbidden(
        "this is served only at a loopback or Unix address, unless server.allow_remote_queries is set",
    ))
}
