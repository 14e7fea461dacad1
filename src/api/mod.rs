//! The HTTP port. Nothing that it serves can change the policy or its data.

mod health;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use crate::lifecycle::Readiness;
use crate::policy::Live;
use crate::rego::Environment;

/// What the endpoints share.
pub struct Api<P> {
    pub readiness: Readiness,
    pub policy: Live<P>,
    pub environment: Arc<Environment>,
}

impl<P: Send + Sync + 'static> Api<P> {
    pub fn router(self) -> Router {
        let not_found = json!({"code": "resource_not_found", "message": "regogate does not serve this path"});
        Router::new()
            .route("/health", get(health::ready))
            .route("/health/{*rule}", get(health::by_rule))
            .fallback((StatusCode::NOT_FOUND, Json(not_found)))
            .with_state(Arc::new(self))
    }
}
