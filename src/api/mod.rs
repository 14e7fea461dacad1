//! The HTTP port. Nothing that it serves can change the policy or its data, unless writes are turned on.

mod access;
mod authorize;
mod body;
mod counters;
mod data;
mod durations;
mod error;
mod explain;
mod health;
mod identity;
mod metrics;
mod queried;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod writes;

use std::sync::Arc;

pub use access::{Access, AccessFlags, Authentication};
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post, put};
use axum::{Extension, Router};
pub use counters::QueryCounters;
pub use durations::RequestDurations;
use error::ApiError;
pub use metrics::register_state;
use regogate_runtime::net::ConnectionInfo;
pub use state::Api;

const DATA_PATHS: [&str; 3] = ["/data", "/data/", "/data/{*path}"];

impl Api {
    /// For `--diagnostic-addr`: what tells nothing of the policy's content.
    pub fn diagnostic_router(self: &Arc<Self>) -> Router {
        self.finish(diagnostics())
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let queries = queries().route_layer(from_fn_with_state(self.clone(), access::guard_queries));
        let writes = writes().route_layer(from_fn_with_state(self.clone(), access::guard_writes));
        self.finish(diagnostics().merge(queries).merge(writes))
    }

    fn finish(self: &Arc<Self>, routes: Router<Arc<Self>>) -> Router {
        let not_found = async || ApiError::new(StatusCode::NOT_FOUND, "resource_not_found", "no such path is served");
        let not_allowed = async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "invalid_operation", "this path does not take that method")
        };
        let mut routes = routes.fallback(not_found).method_not_allowed_fallback(not_allowed);
        routes = routes.route_layer(from_fn_with_state(self.durations.clone(), durations::time_handler));
        if self.access.asks_policy() {
            routes = routes.layer(from_fn_with_state(self.clone(), authorize::authorize));
            routes = routes.layer(from_fn_with_state(self.durations.clone(), durations::time_authorized));
        }
        routes.with_state(self.clone())
    }
}

fn diagnostics() -> Router<Arc<Api>> {
    Router::new()
        .route("/health", get(health::ready))
        .route("/health/{*rule}", get(health::by_rule))
        .route("/metrics", get(metrics::page))
}

fn queries() -> Router<Arc<Api>> {
    let mut routes = Router::new()
        .route("/", post(data::default_decision))
        .route("/v1/status", get(status::show))
        .route("/v1/explain", post(explain::explain))
        .route("/v1/flush", post(flush))
        .route("/v1/policies", get(writes::list_policies))
        .route("/v1/policies/{*id}", get(writes::get_policy));
    for path in DATA_PATHS {
        routes = routes.route(&format!("/v0{path}"), post(data::v0));
        routes = routes.route(&format!("/v1{path}"), get(data::v1).post(data::v1));
    }
    routes
}

fn writes() -> Router<Arc<Api>> {
    let policy = put(writes::put_policy).delete(writes::delete_policy);
    let data = put(writes::put_data).patch(writes::patch_data).delete(writes::delete_data);
    let routes = Router::new().route("/v1/policies/{*id}", policy);
    DATA_PATHS.into_iter().fold(routes, |routes, path| routes.route(&format!("/v1{path}"), data.clone()))
}

async fn flush(State(api): State<Arc<Api>>, Extension(connection): Extension<ConnectionInfo>) -> Result<(), ApiError> {
    if !connection.local {
        return Err(ApiError::forbidden("this is served only at a loopback or Unix address"));
    }
    api.prompt_delivery.cancel();
    Ok(())
}
