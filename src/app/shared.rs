//! What every configuration of one process has in common.

use std::sync::Arc;

use regogate_runtime::config::Config;
use regogate_runtime::lifecycle::{Lifecycle, Readiness};
use regogate_runtime::telemetry::Metrics;
use tokio_util::sync::CancellationToken;

use super::SidecarSettings;
use crate::api::{QueryCounters, RequestDurations};
use crate::authz::CheckCounters;

pub struct Shared {
    pub settings: SidecarSettings,
    pub readiness: Readiness,
    /// Cancelled once logs and spans are to be delivered without delay.
    pub prompt_delivery: CancellationToken,
    /// Cancelled once the process has been told to stop.
    pub stopping: CancellationToken,
}

impl Shared {
    pub fn new(settings: SidecarSettings, lifecycle: &Lifecycle) -> Self {
        let prompt_delivery = CancellationToken::new();
        if settings.delivers_promptly {
            prompt_delivery.cancel();
        }
        Self { settings, readiness: lifecycle.readiness.clone(), prompt_delivery, stopping: CancellationToken::new() }
    }
}

/// The metrics of the process and its requests. A new configuration goes on with them, unless it has other buckets.
#[derive(Clone)]
pub struct RequestMetrics {
    pub page: Arc<Metrics>,
    pub checks: CheckCounters,
    pub queries: QueryCounters,
    pub durations: RequestDurations,
}

impl RequestMetrics {
    pub fn new(config: &Config) -> Self {
        let mut page = Metrics::of_process();
        let checks = CheckCounters::register(&mut page, &config.serving.duration_buckets);
        let queries = QueryCounters::register(&mut page);
        let durations = RequestDurations::register(&mut page, &config.server.duration_buckets);
        Self { page: page.into(), checks, queries, durations }
    }

    pub fn suit_both(one: &Config, other: &Config) -> bool {
        one.serving.duration_buckets == other.serving.duration_buckets
            && one.server.duration_buckets == other.server.duration_buckets
    }
}
