//! The shadow's metrics.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use regogate_runtime::telemetry::{Counter, Metrics};

use crate::authz::Change;

pub struct ShadowCounters {
    /// Of the candidate, while one is shadowed.
    revision: ArcSwapOption<String>,
    compared: [Counter; 4],
    pub overload: Counter,
    pub network: Counter,
    pub no_decision: Counter,
}

impl ShadowCounters {
    pub fn register(metrics: &mut Metrics) -> Arc<Self> {
        let compared = metrics.counters(
            "regogate_shadow_decisions",
            "Checks that the candidate policy decided too, by how its decision differs.",
            "change",
            ["none", Change::DenyToAllow.name(), Change::AllowToDeny.name(), Change::OtherResponse.name()],
        );
        let [overload, network, no_decision] = metrics.counters(
            "regogate_shadow_skipped",
            "Sampled Checks that were not compared.",
            "reason",
            ["overload", "network", "no_decision"],
        );
        let counters = Arc::new(Self { revision: ArcSwapOption::empty(), compared, overload, network, no_decision });
        let read = counters.clone();
        metrics.on_scrape(move |scrape| {
            let revision = read.revision.load_full();
            let labels = vec![("revision", revision.as_deref().cloned().unwrap_or_default())];
            let series = [(labels, i64::from(revision.is_some()))];
            scrape.gauges("regogate_shadow_active", "1 while a candidate policy is shadowed.", series)
        });
        counters
    }

    pub fn is_active(&self) -> bool {
        self.revision.load().is_some()
    }

    pub fn set_revision(&self, revision: Option<String>) {
        self.revision.store(revision.map(Arc::new));
    }

    pub fn count(&self, change: Option<Change>) {
        let [none, deny_to_allow, allow_to_deny, other_response] = &self.compared;
        match change {
            None => none.inc(),
            Some(Change::DenyToAllow) => deny_to_allow.inc(),
            Some(Change::AllowToDeny) => allow_to_deny.inc(),
            Some(Change::OtherResponse) => other_response.inc(),
        };
    }
}
