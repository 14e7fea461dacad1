//! Those who are told of each decision: the logs, the tracer and the shadow.

use std::sync::Arc;

use regogate_rego::Environment;
use regogate_runtime::audit::{DecisionLog, EventFormatter, SecretDetector, Tracer};
use regogate_runtime::config::{Config, DecisionLogs};
use regogate_runtime::lifecycle::Background;
use regogate_runtime::policy::{Gate, LivePolicy, LoadOptions};
use regogate_runtime::telemetry::Metrics;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::SidecarSettings;
use crate::authz::{CheckPlan, Observer, input};
use crate::denials::{BuiltinFailures, DenialLog};
use crate::shadow::{ServingPolicy, Shadow};

/// What the observers are made from.
pub struct Observing<'a> {
    pub settings: &'a SidecarSettings,
    pub config: &'a Config,
    pub decision_logs: watch::Receiver<DecisionLogs>,
    pub policy: &'a LivePolicy<CheckPlan>,
    pub secrets: Arc<SecretDetector>,
    pub environment: &'a Arc<Environment>,
}

/// The logs, the tracer and the shadow, which are told of each decision, and the threads that they run on.
#[derive(Default)]
pub struct Observers {
    pub log: Option<Arc<DecisionLog>>,
    pub tracer: Option<Arc<Tracer>>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub background: Vec<Background>,
}

impl Observers {
    pub fn start(
        observing: Observing,
        prompt_delivery: &CancellationToken,
        metrics: &mut Metrics,
    ) -> anyhow::Result<Self> {
        let Observing { settings, config, decision_logs, policy, secrets, environment } = observing;
        let formatter = Arc::new(EventFormatter::new(&config.labels, secrets.clone(), environment.clone())?);
        let mut started = Self::default();
        started.observers.push(BuiltinFailures::register(secrets.clone(), metrics));
        started.add(Some(DenialLog::start(secrets, environment, metrics)?));
        started.log =
            started.add(Some(DecisionLog::start(decision_logs, formatter.clone(), prompt_delivery, metrics)?));
        started.tracer = started.add(Tracer::start(config.traces.as_ref(), prompt_delivery, metrics)?);
        let gate = Gate::configured(&config.test_gate);
        let paths = &settings.paths;
        let withholdable = input::withholdable(config.source_principal.required);
        let loading = LoadOptions { gate, withholdable, ..LoadOptions::default() };
        started.add(Shadow::start(
            &config.shadow,
            ServingPolicy { policy, loading, paths, environment, formatter },
            metrics,
        )?);
        Ok(started)
    }

    fn add<T: Observer + 'static>(&mut self, started: Option<(Arc<T>, Background)>) -> Option<Arc<T>> {
        let (observer, background) = started?;
        self.observers.push(observer.clone());
        self.background.push(background);
        Some(observer)
    }
}
