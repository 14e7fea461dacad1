//! What the endpoints share.

use std::sync::Arc;

use regogate_rego::Environment;
use regogate_runtime::audit::{DecisionLog, Tracer};
use regogate_runtime::config::HttpSettings;
use regogate_runtime::lifecycle::Readiness;
use regogate_runtime::policy::{LivePolicy, Snapshot};
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;

use super::{Access, ApiError, QueryCounters, RequestDurations};
use crate::authz::CheckPlan;

pub struct Api {
    pub settings: HttpSettings,
    pub access: Access,
    pub labels: serde_json::Value,
    pub plugins: Vec<&'static str>,
    pub awaits_discovery: bool,
    pub readiness: Readiness,
    pub policy: LivePolicy<CheckPlan>,
    pub environment: Arc<Environment>,
    /// The parts of the page.
    pub metrics: Vec<Arc<Metrics>>,
    pub durations: RequestDurations,
    pub queries: QueryCounters,
    pub log: Option<Arc<DecisionLog>>,
    pub tracer: Option<Arc<Tracer>>,
    /// Cancelling it has logs and spans delivered without delay from then on.
    pub prompt_delivery: CancellationToken,
}

impl Api {
    /// It has every write that has been answered.
    pub(super) async fn current_snapshot(&self) -> Result<Arc<Snapshot<CheckPlan>>, ApiError> {
        if self.policy.is_behind_writes() && !self.policy.catch_up(None).await {
            return Err(ApiError::internal("the latest writes could not be compiled"));
        }
        Ok(self.policy.snapshot().clone())
    }
}
