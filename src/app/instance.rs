//! All that one configuration makes: the policy, the observers, and what answers on each port.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use axum::Router;
use regogate_rego::value::json;
use regogate_rego::{Environment, EvalLimits};
use regogate_rego_io::HttpCache;
use regogate_runtime::audit::{self, SecretDetector};
use regogate_runtime::config::{Config, ConfigSource, DecisionLogs};
use regogate_runtime::lifecycle::Background;
use regogate_runtime::policy::{Gate, LivePolicy, LoadOptions, Management, PolicySources};
use regogate_runtime::telemetry::Metrics;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::observers::{Observers, Observing};
use super::shared::{RequestMetrics, Shared};
use crate::api::{self, Access, Api};
use crate::authz::{
    CheckHandler, CheckPlan, CheckPlanner, GrpcServices, Platform, PlatformFollower, input, register_enforcement,
};

const NO_SOURCE: &str = "there is no policy: give its files or a bundle or, if OPAL, kube-mgmt or another client \
    writes it through the API, add --set=server.allow_writes=true";

/// The policy of a configuration, whose bundles may be yet to come.
pub struct Loaded {
    pub policy: LivePolicy<CheckPlan>,
    config: Config,
    awaits_discovery: bool,
    access: Access,
    secrets: Arc<SecretDetector>,
    http_cache: Arc<HttpCache>,
    metrics: RequestMetrics,
    decision_logs: watch::Receiver<DecisionLogs>,
    platform: PlatformFollower,
}

impl Loaded {
    /// Compiles on this thread. `config` is what `origin` holds, and `former` is what it is to replace.
    pub fn new(
        shared: &Shared,
        origin: ConfigSource,
        config: Config,
        former: Option<&Instance>,
    ) -> anyhow::Result<Self> {
        let settings = &shared.settings;
        let access = Access::new(settings.access, &config.server)?;
        let secrets = Arc::new(SecretDetector::new(&config.redaction).context("redaction")?);
        let awaits_discovery = config.discovery.is_some() && origin.discovered.is_none();
        let planner = CheckPlanner::new(origin, config.clone())?
            .under(Platform::new(&settings.platform))
            .expecting_writes(access.takes_writes());
        let decision_logs = planner.decision_logs();

        let sources = PolicySources { paths: settings.paths.clone(), ..PolicySources::default() };
        let loading = LoadOptions {
            gate: Gate::configured(&config.test_gate),
            bundles: if awaits_discovery { Vec::new() } else { config.bundles.sources.clone() },
            withholdable: input::withholdable(config.source_principal.required),
            expects_baseline: settings.platform.baseline.is_some(),
            ..settings.loading.clone()
        };
        let management = Management {
            awaits_discovery,
            takes_writes: access.takes_writes(),
            protected_packages: config.server.protected_packages.clone(),
            authorization: access.asks_policy().then(|| config.server.authorization_decision.clone()),
        };
        let inheritance = former.filter(|former| former.policy.is_ready()).map(|former| former.policy.inheritance());
        let has_no_source =
            settings.paths.paths.is_empty() && !config.expects_remote_policy() && !access.takes_writes();
        let policy = match LivePolicy::start_managed(sources, loading, planner, management, inheritance) {
            Err(error) if has_no_source => Err(error).context(NO_SOURCE)?,
            started => started?,
        };
        let platform = PlatformFollower::start(&settings.platform, &policy, &config, secrets.clone())?;

        let http_cache = match former.filter(|former| former.config.http_cache_bytes == config.http_cache_bytes) {
            Some(former) => former.http_cache.clone(),
            None => Arc::new(HttpCache::new(config.http_cache_bytes)),
        };
        let metrics = match former.filter(|former| RequestMetrics::suit_both(&former.config, &config)) {
            Some(former) => former.metrics.clone(),
            None => RequestMetrics::new(&config),
        };
        Ok(Self { policy, config, awaits_discovery, access, secrets, http_cache, metrics, decision_logs, platform })
    }
}

pub struct Instance {
    pub config: Config,
    /// It has only the local configuration, and denies every request.
    pub awaits_discovery: bool,
    pub policy: LivePolicy<CheckPlan>,
    pub services: Arc<GrpcServices>,
    pub api: Arc<Api>,
    pub router: Router,
    pub diagnostic_router: Router,
    http_cache: Arc<HttpCache>,
    metrics: RequestMetrics,
    background: Mutex<Vec<Background>>,
    /// Dropping it stops the status reports.
    _tasks: JoinSet<()>,
    _platform: PlatformFollower,
}

impl Instance {
    pub async fn start(shared: &Shared, loaded: Loaded) -> anyhow::Result<Self> {
        let Loaded { policy, config, awaits_discovery, access, secrets, http_cache, metrics, decision_logs, platform } =
            loaded;
        access.log_warnings();
        let environment = Arc::new(environment(&config, &secrets, http_cache.clone())?);
        let mut own_metrics = Metrics::default();
        let observing = Observing {
            settings: &shared.settings,
            config: &config,
            decision_logs,
            policy: &policy,
            secrets,
            environment: &environment,
        };
        let Observers { log, tracer, observers, background } =
            Observers::start(observing, &shared.prompt_delivery, &mut own_metrics)?;
        api::register_state(&mut own_metrics, policy.clone(), http_cache.clone());
        register_enforcement(&mut own_metrics, policy.clone());
        let handler = CheckHandler::new(policy.clone(), environment.clone(), metrics.checks.clone(), observers);
        let services = GrpcServices::new(handler, tracer.clone(), &config).await?;
        services.report_serving(policy.is_ready()).await;
        let api = Arc::new(Api {
            settings: config.server.clone(),
            access,
            labels: config.labels.clone(),
            plugins: config.plugins(),
            awaits_discovery,
            readiness: shared.readiness.clone(),
            policy: policy.clone(),
            environment,
            metrics: vec![metrics.page.clone(), own_metrics.into()],
            queries: metrics.queries.clone(),
            durations: metrics.durations.clone(),
            log,
            tracer,
            prompt_delivery: shared.prompt_delivery.clone(),
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(serve_once_ready(policy.clone(), services.clone(), shared));
        if let Some(reports) = config.bundles.reports.clone() {
            tasks.spawn(policy.report(reports, config.labels.clone()));
        }
        Ok(Self {
            router: api.router(),
            diagnostic_router: api.diagnostic_router(),
            background: background.into(),
            _tasks: tasks,
            _platform: platform,
            config,
            awaits_discovery,
            policy,
            services,
            api,
            http_cache,
            metrics,
        })
    }

    pub fn is_dry_run(&self) -> bool {
        self.policy.snapshot().plan.enforcement().is_dry_run()
    }

    /// The threads that deliver its logs and spans, for whoever is to see them finish.
    pub fn take_background(&self) -> Vec<Background> {
        std::mem::take(&mut self.background.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn serve_once_ready(
    policy: LivePolicy<CheckPlan>,
    services: Arc<GrpcServices>,
    shared: &Shared,
) -> impl Future<Output = ()> + use<> {
    let stopping = shared.stopping.clone();
    async move {
        if stopping.run_until_cancelled(policy.ready()).await.is_some() {
            services.report_serving(true).await;
        }
    }
}

fn environment(
    config: &Config,
    secrets: &Arc<SecretDetector>,
    http_cache: Arc<HttpCache>,
) -> anyhow::Result<Environment> {
    let document = json::parse(config.document.to_string().as_bytes())?;
    let trusted = regogate_rego_io::trusted_environment(Some(document), Arc::new(|_, _| {}));
    let limits = EvalLimits {
        time: config.limits.evaluation_time.unwrap_or(trusted.limits.time),
        memory: config.limits.evaluation_memory.unwrap_or(trusted.limits.memory),
    };
    let printer = Some(audit::printer(secrets.clone(), trusted.runtime.clone()));
    Ok(Environment { limits, printer, network: Some(regogate_rego_io::network(http_cache)), ..trusted })
}
