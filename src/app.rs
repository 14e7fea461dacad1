//! The sidecar, wired together: typed settings in, bound ports out.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::api::Api;
use crate::authz::{Checker, Planner, Services};
use crate::config::{Config, Origin};
use crate::lifecycle::{Lifecycle, Periods};
use crate::net::{self, Address, Listener, Tls, TlsFiles, TlsVersion};
use crate::policy::{Live, Paths, Sources};
use crate::rego::builtins::HttpCache;
use crate::rego::value::{json, object};
use crate::rego::{Environment, Place, Value};

#[derive(Debug, Clone)]
pub struct Settings {
    pub config: Origin,
    pub paths: Paths,
    pub addresses: Vec<Address>,
    pub diagnostic_addresses: Vec<Address>,
    /// Of the HTTP port's Unix sockets.
    pub socket_mode: Option<u32>,
    /// For the HTTP port.
    pub tls: Option<TlsFiles>,
    pub min_tls_version: TlsVersion,
    pub shutdown: Periods,
}

pub struct App {
    pub grpc_address: Address,
    /// Those of `--addr`, then those of `--diagnostic-addr`.
    pub http_addresses: Vec<Address>,
    services: Arc<Services>,
    lifecycle: Lifecycle,
    shutdown: Periods,
}

impl App {
    /// Loads the policy, on this thread, and only then binds the ports.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let config = settings.config.load()?;
        config.log_warnings();
        let tls = settings.tls.as_ref().map(|files| Tls::from_files(files, settings.min_tls_version)).transpose()?;
        let http_addresses = || settings.addresses.iter().chain(&settings.diagnostic_addresses);
        for address in http_addresses().filter(|address| address.wants_tls(false)) {
            ensure!(tls.is_some(), "https://{address} needs --tls-cert-file and --tls-private-key-file");
        }
        let environment = Arc::new(environment(&config)?);
        let sources = Sources { paths: settings.paths.clone(), ..Sources::default() };
        let policy = Live::start(sources, Planner::new(settings.config.clone(), config.clone())?)?;

        let mut lifecycle = Lifecycle::default();
        let binding = lifecycle.readiness.wait_for("listeners");
        let services = Services::new(Checker::new(policy.clone(), environment.clone()), &config.serving).await?;
        let listener = Listener::bind(&config.serving.address).await?;
        let grpc_address = listener.address().clone();
        lifecycle.spawn_vital("the gRPC listener", services.clone().serve(listener, None, lifecycle.drain.clone()));

        let router = Api { readiness: lifecycle.readiness.clone(), policy, environment }.router();
        let mut bound = Vec::new();
        for address in http_addresses() {
            let listener = Listener::bind(address).await?;
            if let (Address::Unix(path), Some(mode)) = (address, settings.socket_mode) {
                std::fs::set_permissions(path, Permissions::from_mode(mode)).context("--unix-socket-perm")?;
            }
            bound.push(listener.address().clone());
            let tls = tls.clone().filter(|_| address.wants_tls(true));
            let serving = net::serve_http(listener, router.clone(), tls, lifecycle.drain.clone());
            lifecycle.spawn_vital(format!("the HTTP listener on {address}"), serving);
        }
        drop(binding);

        tracing::info!(
            grpc = %grpc_address,
            http = bound.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            path = config.deciding.path.join("/"),
            "dry-run" = config.deciding.dry_run,
            version = env!("CARGO_PKG_VERSION"),
            "Serving."
        );
        Ok(Self { grpc_address, http_addresses: bound, services, lifecycle, shutdown: settings.shutdown })
    }

    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let stop = async {
            stop.await;
            self.services.report_stopping().await;
        };
        self.lifecycle.run_until(stop, self.shutdown).await
    }
}

fn environment(config: &Config) -> anyhow::Result<Environment> {
    let text = |text: std::ffi::OsString| Value::from(&*text.to_string_lossy());
    let runtime = object([
        ("config", json::parse(config.document.to_string().as_bytes())?),
        ("env", object(std::env::vars_os().map(|(name, value)| (text(name), text(value))))),
        ("version", env!("CARGO_PKG_VERSION").into()),
    ]);
    let print = |place: &Place, line: &str| tracing::info!(line = %place, "{line}");
    let http = Arc::new(HttpCache::new(config.http_cache_bytes));
    Ok(Environment { runtime, online: true, http, printer: Some(Arc::new(print)), ..Environment::default() })
}
