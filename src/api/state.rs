//! What the endpoints share.

use std::sync::Arc;

use regogate_rego::Environment;
use regogate_runtime::audit::{DecisionLog, Tracer};
use regogate_runtime::config::HttpSettings;
use regogate_runtime::lifecycle::Readiness;
use regogate_runtime::policy::LivePolicy;
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;

use super::QueryCounters;
use crate::authz::CheckPlan;

pub struct Api {
    pub settings: HttpSettings,
    pub labels: serde_json::Value,
    pub plugins: Vec<&'static str>,
    pub readiness: Readiness,
    pub policy: LivePolicy<CheckPlan>,
    pub environment: Arc<Environment>,
    pub metrics: Metrics,
    pub queries: QueryCounters,
    pub log: Option<Arc<DecisionLog>>,
    pub tracer: Option<Arc<Tracer>>,
    /// Cancelling it has logs and spans delivered without delay from then on.
    pub prompt_delivery: CancellationToken,
}
