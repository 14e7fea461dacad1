//! `regogate-webhook run`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use regogate_rego::{Environment, EvalLimits, Printer};
use regogate_runtime::lifecycle::{self, Periods, Signals};
use regogate_runtime::net::Address;
use regogate_runtime::opa_flags::{Compatibility, Needless, ProcessFlags, Unsupported, as_in_opa};
use regogate_runtime::telemetry::{self, LogFormat, LogLevel};

use super::access::{CertificateArgs, CredentialArgs};
use super::controller::ControllerArgs;
use super::policies::PolicyFlags;
use crate::webhook::{self, WebhookSettings};

/// Half of the API server's default timeout. An object is far larger than a request, and is asked about far less often.
const EVALUATION_TIME: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(args_override_self = true, mut_args = as_in_opa)]
pub struct WebhookArgs {
    /// Where to serve reviews, /health and /metrics
    #[arg(short, long, default_value = ":8443", value_delimiter = ',')]
    addr: Vec<Address>,
    /// Where to serve /health and /metrics alone
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    diagnostic_addr: Vec<Address>,
    /// The same, but over plain HTTP whatever the certificate, for Prometheus
    #[arg(long, value_name = "ADDR")]
    metrics_addr: Option<Address>,
    /// The least severe lines to log
    #[arg(short, long, value_enum, default_value_t, ignore_case = true, value_name = "LEVEL")]
    log_level: LogLevel,
    /// How to write the log
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "FORMAT")]
    log_format: LogFormat,
    /// How long to keep serving after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    shutdown_wait_period: u64,
    /// How long reviews in flight then have to finish
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    shutdown_grace_period: u64,
    #[arg(short, long, hide = true)]
    server: bool,
    /// OPA's `basic` guards its whole API by a policy, which only the sidecar does.
    #[arg(long, hide = true)]
    authorization: Option<String>,
    #[command(flatten)]
    compatibility: Compatibility,
    #[command(flatten)]
    policies: PolicyFlags,
    #[command(flatten)]
    controller: ControllerArgs,
    #[command(flatten)]
    certificate: CertificateArgs,
    #[command(flatten)]
    credentials: CredentialArgs,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    needless: Needless,
    #[command(flatten)]
    unsupported: Unsupported,
}

fn plain(address: Address) -> Address {
    match address {
        Address::Tcp { host, port, .. } => Address::Tcp { host, port, tls: Some(false) },
        socket => socket,
    }
}

impl WebhookArgs {
    fn settings(self) -> WebhookSettings {
        let printer: Printer = Arc::new(|place, line| tracing::info!(line = %place, "{line}"));
        let trusted = regogate_rego_io::trusted_environment(None, printer);
        let limits = EvalLimits { time: EVALUATION_TIME, ..trusted.limits };
        let installation = self.controller.installation(self.policies.baseline_configmap());
        WebhookSettings {
            controller: self.controller.settings(&installation),
            installation,
            addresses: self.addr,
            diagnostic_addresses: self.diagnostic_addr.into_iter().chain(self.metrics_addr.map(plain)).collect(),
            min_tls_version: self.certificate.min_tls_version,
            identity: self.certificate.identity(),
            callers: self.credentials.callers(),
            webhooks: self.policies.webhooks(self.compatibility.rego_version()),
            environment: Environment { limits, ..trusted },
        }
    }

    /// Call it on a large stack.
    pub fn serve(self) -> anyhow::Result<()> {
        let mut unsupported: Vec<_> = self.unsupported.given().collect();
        if self.authorization.as_deref().is_some_and(|scheme| scheme != "off") {
            unsupported.push("--authorization (leave it out, and name the callers' credentials instead)");
        }
        ensure!(unsupported.is_empty(), "not supported: {}", unsupported.join(", "));
        let _log = telemetry::init_logs(self.log_level, self.log_format)?;
        self.process.clone().apply();
        let periods = Periods {
            wait: Duration::from_secs(self.shutdown_wait_period),
            grace: Duration::from_secs(self.shutdown_grace_period),
        };
        let runtime = lifecycle::runtime()?;
        let served = runtime.block_on(async {
            let mut signals = Signals::new()?;
            webhook::start(self.settings()).await?.run_until(signals.next(), periods).await
        });
        runtime.shutdown_background();
        served
    }
}
