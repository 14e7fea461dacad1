//! The sidecar, wired together: typed settings in, bound ports out.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use regogate_rego::value::json;
use regogate_rego::{Environment, EvalLimits};
use regogate_rego_io::HttpCache;
use regogate_runtime::audit::{self, DecisionLog, EventFormatter, SecretDetector, Tracer};
use regogate_runtime::config::{Config, ConfigSource, DecisionLogs};
use regogate_runtime::lifecycle::{Background, Lifecycle, Periods};
use regogate_runtime::net::{self, Address, Listener, ServerTls, TlsFiles, TlsVersion};
use regogate_runtime::policy::{Gate, LivePolicy, LoadOptions, PolicyPaths, PolicySources};
use regogate_runtime::telemetry::Metrics;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::{self, Api, QueryCounters};
use crate::authz::{CheckCounters, CheckHandler, CheckPlan, CheckPlanner, GrpcServices, Observer, input};
use crate::authz::{Platform, PlatformFiles, PlatformFollower, register_enforcement};
use crate::denials::{BuiltinFailures, DenialLog};
use crate::shadow::{ServingPolicy, Shadow};

/// How long logs and spans have to be delivered once the last call has ended.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

/// What the flags of `regogate run` say.
#[derive(Debug, Clone)]
pub struct SidecarSettings {
    /// Where the configuration comes from.
    pub config: ConfigSource,
    /// The policy's files and folders.
    pub paths: PolicyPaths,
    /// What the flags say of bundles. The rest comes from the configuration.
    pub loading: LoadOptions,
    /// The baseline and the mode.
    pub platform: PlatformFiles,
    /// Of the HTTP port.
    pub addresses: Vec<Address>,
    /// These serve only health and metrics.
    pub diagnostic_addresses: Vec<Address>,
    /// Of the HTTP port's Unix sockets.
    pub socket_mode: Option<u32>,
    /// For the HTTP port.
    pub tls: Option<TlsFiles>,
    /// For every port.
    pub min_tls_version: TlsVersion,
    /// How long each stage of shutdown lasts.
    pub shutdown: Periods,
    /// Logs and spans are delivered without delay from the start, and not only once the process is told to stop.
    pub delivers_promptly: bool,
}

/// A sidecar that is serving.
pub struct App {
    /// As it was bound, with the real port in place of 0.
    pub grpc_address: Address,
    /// Those of `--addr`, then those of `--diagnostic-addr`.
    pub http_addresses: Vec<Address>,
    services: Arc<GrpcServices>,
    policy: LivePolicy<CheckPlan>,
    _platform: PlatformFollower,
    lifecycle: Lifecycle,
    background: Vec<Background>,
    prompt_delivery: CancellationToken,
    shutdown: Periods,
}

impl App {
    /// Loads the policy, on this thread, and only then binds the ports. Bundles from services are not waited for.
    pub async fn start(settings: SidecarSettings) -> anyhow::Result<Self> {
        let config = settings.config.load()?;
        config.log_warnings();
        let follow = |files: &TlsFiles| ServerTls::from_files(files, settings.min_tls_version);
        let http_tls = settings.tls.as_ref().map(follow).transpose()?;
        let grpc_tls = config.serving.tls.as_ref().map(follow).transpose()?;
        for address in settings.addresses.iter().chain(&settings.diagnostic_addresses) {
            let has_what_it_needs = http_tls.is_some() || !address.wants_tls(false);
            ensure!(has_what_it_needs, "https://{address} needs --tls-cert-file and --tls-private-key-file");
        }
        let secrets = Arc::new(SecretDetector::new(&config.redaction).context("redaction")?);
        let http_cache = Arc::new(HttpCache::new(config.http_cache_bytes));
        let environment = Arc::new(environment(&config, &secrets, http_cache.clone())?);
        let planner =
            CheckPlanner::new(settings.config.clone(), config.clone())?.under(Platform::new(&settings.platform));
        let decision_logs = planner.decision_logs();
        let policy = load(&settings, &config, planner)?;
        let platform = PlatformFollower::start(&settings.platform, &policy, &config, secrets.clone())?;

        let prompt_delivery = CancellationToken::new();
        if settings.delivers_promptly {
            prompt_delivery.cancel();
        }
        let mut metrics = Metrics::of_process();
        let observing = Observing {
            settings: &settings,
            config: &config,
            decision_logs,
            policy: &policy,
            secrets,
            environment: &environment,
        };
        let Observers { log, tracer, observers, background } =
            Observers::start(observing, &prompt_delivery, &mut metrics)?;
        api::register_state(&mut metrics, policy.clone(), http_cache);
        register_enforcement(&mut metrics, policy.clone());
        let counters = CheckCounters::register(&mut metrics, &config.serving.duration_buckets);
        let handler = CheckHandler::new(policy.clone(), environment.clone(), counters, observers);
        let services = GrpcServices::new(handler, tracer.clone(), &config).await?;

        let mut lifecycle = Lifecycle::default();
        let binding = lifecycle.readiness.wait_for("listeners");
        let listener = Listener::bind(&config.serving.address).await?.limited(config.limits.listener);
        let grpc_address = listener.address().clone();
        lifecycle.spawn_vital("the gRPC listener", services.clone().serve(listener, grpc_tls, lifecycle.drain.clone()));
        let api = Arc::new(Api {
            settings: config.server,
            labels: config.labels.clone(),
            plugins: config.plugins(),
            readiness: lifecycle.readiness.clone(),
            policy: policy.clone(),
            queries: QueryCounters::register(&mut metrics),
            environment,
            metrics,
            log,
            tracer,
            prompt_delivery: prompt_delivery.clone(),
        });
        let http_addresses = serve_http(&settings, &config, &api, http_tls, &mut lifecycle).await?;
        services.report_serving(policy.is_ready()).await;
        drop(binding);

        tracing::info!(
            grpc = %grpc_address,
            http = http_addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            path = config.deciding.path.join("/"),
            "dry-run" = policy.snapshot().plan.enforcement().is_dry_run(),
            version = env!("CARGO_PKG_VERSION"),
            "Serving."
        );
        Ok(Self {
            grpc_address,
            http_addresses,
            services,
            policy,
            _platform: platform,
            lifecycle,
            background,
            prompt_delivery,
            shutdown: settings.shutdown,
        })
    }

    /// Serves until `stop` resolves or a listener fails, then shuts down and delivers the last logs and spans.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let become_ready = async {
            self.policy.ready().await;
            self.services.report_serving(true).await;
            std::future::pending().await
        };
        let stop = async {
            tokio::select! {
                () = stop => self.services.report_serving(false).await,
                () = become_ready => {}
            }
            // A proxy that stops beside this process takes the network with it, perhaps within the wait period.
            self.prompt_delivery.cancel();
        };
        let served = self.lifecycle.run_until(stop, self.shutdown).await;
        join_all(self.background.into_iter().map(|work| work.finish(FLUSH_LIMIT))).await;
        served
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

fn load(settings: &SidecarSettings, config: &Config, planner: CheckPlanner) -> anyhow::Result<LivePolicy<CheckPlan>> {
    let sources = PolicySources { paths: settings.paths.clone(), ..PolicySources::default() };
    let gate = Gate::configured(&config.test_gate);
    let bundles = config.bundles.sources.clone();
    let withholdable = input::withholdable(config.source_principal.required);
    let expects_baseline = settings.platform.baseline.is_some();
    let loading = LoadOptions { gate, bundles, withholdable, expects_baseline, ..settings.loading.clone() };
    let policy = LivePolicy::start_with(sources, loading, planner)?;
    if let Some(reports) = config.bundles.reports.clone() {
        tokio::spawn(policy.report(reports, config.labels.clone()));
    }
    Ok(policy)
}

/// What the observers are made from.
struct Observing<'a> {
    settings: &'a SidecarSettings,
    config: &'a Config,
    decision_logs: watch::Receiver<DecisionLogs>,
    policy: &'a LivePolicy<CheckPlan>,
    secrets: Arc<SecretDetector>,
    environment: &'a Arc<Environment>,
}

/// The logs, the tracer and the shadow, which are told of each decision, and the threads that they run on.
#[derive(Default)]
struct Observers {
    log: Option<Arc<DecisionLog>>,
    tracer: Option<Arc<Tracer>>,
    observers: Vec<Arc<dyn Observer>>,
    background: Vec<Background>,
}

impl Observers {
    fn start(observing: Observing, prompt_delivery: &CancellationToken, metrics: &mut Metrics) -> anyhow::Result<Self> {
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

async fn serve_http(
    settings: &SidecarSettings,
    config: &Config,
    api: &Arc<Api>,
    tls: Option<ServerTls>,
    lifecycle: &mut Lifecycle,
) -> anyhow::Result<Vec<Address>> {
    let full = settings.addresses.iter().map(|address| (address, api.router()));
    let diagnostic = settings.diagnostic_addresses.iter().map(|address| (address, api.diagnostic_router()));
    let mut bound = Vec::new();
    for (address, router) in full.chain(diagnostic) {
        let listener = Listener::bind(address).await?.limited(config.limits.listener);
        if let (Address::Unix(path), Some(mode)) = (address, settings.socket_mode) {
            std::fs::set_permissions(path, Permissions::from_mode(mode)).context("--unix-socket-perm")?;
        }
        bound.push(listener.address().clone());
        let tls = tls.clone().filter(|_| address.wants_tls(true));
        let serving = net::serve_http(listener, router, tls, lifecycle.drain.clone());
        lifecycle.spawn_vital(format!("the HTTP listener on {address}"), serving);
    }
    Ok(bound)
}
