//! A candidate policy, asked about live requests off the request path. It never affects an answer.

mod candidate;
mod tally;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use candidate::Candidate;
use regogate_rego::Environment;
use regogate_runtime::audit::Scribe;
use regogate_runtime::config::shadow::Shadow as Settings;
use regogate_runtime::lifecycle::Background;
use regogate_runtime::policy::{Live, Loading, Paths};
use regogate_runtime::telemetry::{Bounds, Metrics, Queue};
use tally::Tally;
use worker::Worker;

use crate::authz::{Checked, Observer, Plan};

const BOUNDS: Bounds = Bounds { items: 2048, bytes: 8 << 20, batch: 256, linger: Duration::from_millis(50) };

/// What the candidate has in common with the policy that serves.
pub struct Serving<'a> {
    pub policy: &'a Live<Plan>,
    pub loading: Loading,
    pub ignore: &'a [String],
    pub environment: &'a Environment,
    pub scribe: Arc<Scribe>,
}

pub struct Shadow {
    sample: f64,
    queue: Queue<Checked>,
    tally: Arc<Tally>,
}

impl Shadow {
    /// `None` if no candidate is configured. It does not wait for the candidate to load.
    pub fn start(
        settings: &Settings,
        serving: Serving,
        metrics: &mut Metrics,
    ) -> io::Result<Option<(Arc<Self>, Background)>> {
        if settings.paths.is_empty() {
            return Ok(None);
        }
        let shadow =
            Arc::new(Self { sample: settings.sample, queue: Queue::new(BOUNDS), tally: Tally::register(metrics) });
        // With a cache of its own, the candidate can neither evict nor plant a response that the serving policy uses.
        let environment = Environment {
            network: settings.allow_network.then(|| regogate_rego_io::network(Arc::default())),
            printer: None,

            ..serving.environment.clone()
        };
        let paths = Paths { paths: settings.paths.clone(), ignore: serving.ignore.to_vec() };
        let policy = serving.policy.clone();
        let loading = serving.loading;
        let worker = Worker { shadow: shadow.clone(), environment: environment.into(), scribe: serving.scribe };
        let background = Background::spawn("shadow", move |stop| async move {
            let work = async { worker.run(Candidate::follow(paths, loading, policy).await?).await };
            if let Some(Err(error)) = stop.run_until_cancelled(work).await {
                tracing::error!(err = %error, "Shadowing has stopped.");
            }
            worker.shadow.tally.set_revision(None);
        })?;
        Ok(Some((shadow, background)))
    }
}

impl Observer for Shadow {
    fn observe(&self, checked: &Checked) {
        if self.tally.is_active() && fastrand::f64() < self.sample {
            let bytes = checked.request.as_ref().map_or(0, |request| request.len());
            if !self.queue.offer(checked.clone(), bytes) {
                self.tally.overload.inc();
            }
        }
    }
}
