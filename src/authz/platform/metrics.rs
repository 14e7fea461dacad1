//! The gauge by which `kubectl regogate status` tells whether a pod is protected and current.

use regogate_runtime::policy::LivePolicy;
use regogate_runtime::telemetry::Metrics;

use super::InForce;
use crate::authz::CheckPlan;

pub fn register_enforcement(metrics: &mut Metrics, policy: LivePolicy<CheckPlan>) {
    metrics.on_scrape(move |scrape| {
        let InForce { snapshot, baseline } = InForce::take(&policy);
        let plan = &snapshot.plan;
        let mode = plan.platform.mode();
        let baseline_digest = baseline.and_then(Result::ok).map(|plan| plan.baseline.digest.clone());
        let labels = vec![
            ("state", mode.enforcement(plan.settings.dry_run).name().into()),
            ("mode", mode.name().into()),
            ("revision", snapshot.revision.clone()),
            ("policy_digest", snapshot.policy_digest.clone()),
            ("baseline_digest", baseline_digest.unwrap_or_default()),
            ("config_digest", plan.config_digest.load().to_string()),
        ];
        scrape.gauges("regogate_enforcement_info", "What is in force, and whether it blocks requests.", [(labels, 1)])
    });
}
