//! A candidate policy, asked about live requests off the request path. It never affects an answer.

mod candidate;
mod counters;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use candidate::CandidatePolicy;
use counters::ShadowCounters;
use regogate_rego::Environment;
use regogate_runtime::audit::EventFormatter;
use regogate_runtime::config::ShadowSettings;
use regogate_runtime::lifecycle::Background;
use regogate_runtime::policy::{LivePolicy, LoadOptions, PolicyPaths};
use regogate_runtime::telemetry::{Bounds, Metrics, Queue};
use worker::Worker;

use crate::authz::{CheckPlan, CheckRecord, Observer};

const BOUNDS: Bounds = Bounds { items: 2048, bytes: 8 << 20, batch: 256, linger: Duration::from_millis(50) };

/// What the candidate has in common with the policy that serves.
pub struct ServingPolicy<'a> {
    pub policy: &'a LivePolicy<CheckPlan>,
    pub loading: LoadOptions,
    /// The candidate's files are read in the same way as these.
    pub paths: &'a PolicyPaths,
    pub environment: &'a Environment,
    pub formatter: Arc<EventFormatter>,
}

pub struct Shadow {
    sample: f64,
    queue: Arc<Queue<CheckRecord>>,
    counters: Arc<ShadowCounters>,
}

impl Shadow {
    /// `None` if no candidate is configured. It does not wait for the candidate to load.
    pub fn start(
        settings: &ShadowSettings,
        serving: ServingPolicy,
        metrics: &mut Metrics,
    ) -> io::Result<Option<(Arc<Self>, Background)>> {
        if settings.paths.is_empty() {
            return Ok(None);
        }
        let shadow = Arc::new(Self {
            sample: settings.sample,
            queue: Arc::new(Queue::new(BOUNDS)),
            counters: ShadowCounters::register(metrics),
        });
        // With a cache of its own, the candidate can neither evict nor plant a response that the serving policy uses.
        let environment = Environment {
            network: settings.allow_network.then(|| regogate_rego_io::network(Arc::default())),
            printer: None,
            ..serving.environment.clone()
        };
        let paths = PolicyPaths { paths: settings.paths.clone(), ..serving.paths.clone() };
        let policy = serving.policy.clone();
        let expects_baseline = policy.snapshot().plan.platform.expects_baseline();
        let loading = LoadOptions { expects_baseline, ..serving.loading };
        let worker = Worker {
            queue: shadow.queue.clone(),
            counters: shadow.counters.clone(),
            environment: environment.into(),
            formatter: serving.formatter,
        };
        let background = Background::spawn("shadow", move |stop| async move {
            let work = async { worker.run(CandidatePolicy::follow(paths, loading, policy).await?).await };
            if let Some(Err(error)) = stop.run_until_cancelled(work).await {
                tracing::error!(err = %error, "Shadowing has stopped.");
            }
            worker.counters.set_revision(None);
        })?;
        Ok(Some((shadow, background)))
    }
}

impl Observer for Shadow {
    fn observe(&self, record: &CheckRecord) {
        if self.counters.is_active() && fastrand::f64() < self.sample {
            let bytes = record.request.as_ref().map_or(0, |request| request.len());
            if !self.queue.offer(record.without_replies(), bytes) {
                self.counters.overload.inc();
            }
        }
    }
}
