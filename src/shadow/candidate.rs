//! The candidate's files, followed like the serving policy's, and planned with the serving policy's settings.

use std::sync::Arc;
use std::time::SystemTime;

use regogate_rego::Policy;
use regogate_runtime::audit::LogRules;
use regogate_runtime::config::DecisionSettings;
use regogate_runtime::policy::{LivePolicy, LoadOptions, PolicyPaths, PolicySources};
use tokio::task::spawn_blocking;

use super::counters::ShadowCounters;
use crate::authz::CheckPlan;

pub struct CandidatePolicy {
    files: LivePolicy<()>,
    serving: LivePolicy<CheckPlan>,
    /// What `planned` was made from: a revision, the time of a failure to load, and the settings.
    seen: Option<(String, Option<SystemTime>, DecisionSettings)>,
    planned: Option<Arc<Planned>>,
    /// Of the last baseline that `files` was given.
    baseline_digest: String,
}

pub struct Planned {
    pub plan: CheckPlan,
    pub revision: String,
}

impl CandidatePolicy {
    pub async fn follow(
        paths: PolicyPaths,
        loading: LoadOptions,
        serving: LivePolicy<CheckPlan>,
    ) -> anyhow::Result<Self> {
        let sources = PolicySources { paths, ..PolicySources::default() };
        let loading = LoadOptions { is_candidate: true, ..loading };
        let files = spawn_blocking(|| LivePolicy::start_with(sources, loading, |_: &Policy| Ok(()))).await??;
        Ok(Self { files, serving, seen: None, planned: None, baseline_digest: String::new() })
    }

    /// The candidate calls the same version of the baseline as the serving policy does.
    async fn follow_baseline(&mut self) {
        let baseline = self.serving.snapshot().baseline.clone();
        let Some(baseline) = baseline.filter(|baseline| baseline.digest != self.baseline_digest) else { return };
        self.baseline_digest.clone_from(&baseline.digest);
        let files = self.files.clone();
        // A failure shows in the candidate's status.
        _ = spawn_blocking(move || files.take_baseline(baseline)).await;
    }

    /// `None` while the files do not load: counts against an earlier candidate would mislead.
    pub async fn current(&mut self, counters: &ShadowCounters) -> Option<Arc<Planned>> {
        self.follow_baseline().await;
        let failure = self.files.status().last_error;
        let files = Arc::clone(&self.files.snapshot());
        let serving = Arc::clone(&self.serving.snapshot());
        let revision = files.revision.clone();
        let state = Some((revision.clone(), failure.as_ref().map(|failure| failure.at), serving.plan.settings.clone()));
        if state == self.seen {
            return self.planned.clone();
        }
        let path = serving.plan.settings.path.join("/");
        let planned = match failure {
            Some(failure) => Err(failure.message),
            None => spawn_blocking(move || serving.plan.for_policy(&files.policy).ok())
                .await
                .map_err(|error| error.to_string()),
        };
        match &planned {
            Ok(Some(_)) => tracing::info!(revision, "Shadowing a candidate policy."),
            Ok(None) => tracing::warn!(path, "Nothing is shadowed: no candidate policy defines the decision."),
            Err(err) => tracing::error!(err, "Nothing is shadowed: the candidate policy did not load."),
        }
        // The log rules are the serving policy's, and would keep this version of it in memory.
        let keep = |plan| Arc::new(Planned { plan: CheckPlan { log_rules: LogRules::default(), ..plan }, revision });
        self.seen = state;
        self.planned = planned.ok().flatten().map(keep);
        counters.set_revision(self.planned.as_ref().map(|planned| planned.revision.clone()));
        self.planned.clone()
    }
}
