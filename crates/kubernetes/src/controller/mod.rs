//! Keeps the baseline's copy and the mode in each labelled namespace, and has kubelets deliver edits at once.
//!
//! Every replica runs it, with no leader, so a replica's death delays nothing. That is safe because a write of a
//! ConfigMap names the version that it replaces, and a pod's annotation carries no policy: it only has to change.

mod metrics;
mod plan;
mod queue;
mod state;
mod survey;
#[cfg(test)]
mod tests;
mod watch;
mod write;

use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use kube::{Client, Config};
use regogate_runtime::lifecycle::Lifecycle;
use regogate_runtime::telemetry::Metrics;
use tokio::sync::Notify;

use self::metrics::ControllerMetrics;
use self::state::State;
use crate::mesh::Installation;

pub struct ControllerSettings {
    /// An empty `namespace` stands for the webhook's own.
    pub installation: Installation,
    pub writes_per_second: NonZero<u32>,
}

struct Controller {
    client: Client,
    installation: Arc<Installation>,
    state: Mutex<State>,
    /// Wakes the writer.
    changed: Notify,
    metrics: ControllerMetrics,
}

impl Controller {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_one();
    }
}

/// Readiness does not wait for it: admission must work while the API server is too busy to be listed.
pub async fn start(settings: ControllerSettings, lifecycle: &mut Lifecycle, page: &mut Metrics) -> anyhow::Result<()> {
    let config = Config::infer().await.context("--controller needs a service account or KUBECONFIG")?;
    let mut installation = settings.installation;
    if installation.namespace.is_empty() {
        installation.namespace = config.default_namespace.clone();
    }
    let installation = Arc::new(installation);
    let controller = Arc::new(Controller {
        client: Client::try_from(config)?,
        state: Mutex::new(State::new(installation.clone())),
        installation,
        changed: Notify::new(),
        metrics: ControllerMetrics::default(),
    });
    metrics::register(controller.clone(), page);
    lifecycle.spawn_vital("the controller's watches", watch::run(controller.clone()));
    lifecycle.spawn_vital("the controller's writer", write::run(controller.clone(), settings.writes_per_second));
    lifecycle.spawn_vital("the controller's survey", survey::run(controller));
    Ok(())
}
